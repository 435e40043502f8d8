"""CPU time and memory of whole commands, as ratios from one run: `python -m tests.benchmarks.cpu`.

With a data folder, it sets runs beside one plain fit. Without, it scales a synthetic study tenfold.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tests.benchmarks.runs import print_heading, print_row

COMMAND = Path(sys.executable).parent / "collab-pac"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
PLAIN_FIT = """
import sys, pandas
from sklearn.ensemble import HistGradientBoostingClassifier
table = pandas.read_csv(sys.argv[1]).sample(frac=2 / 3, random_state=0)
inputs = pandas.get_dummies(table.drop(columns=["site", "label"]))
HistGradientBoostingClassifier().fit(inputs, table["label"])
"""
RUNS = [
    ("air", "--epsilon 0.17"),
    ("air", "--epsilon 0.17 --mode personalized"),
    ("air", "--positive 1 --max-miss-rate 0.2 --max-false-alarm-rate 0.2"),
    ("air", "--positive 1 --max-miss-rate 0.2 --max-false-alarm-rate 0.2 --mode personalized"),
    ("juice", "--epsilon 0.3 --mode personalized"),
]
USUAL = {"rows": 10_000, "columns": 12, "sites": 4}
LEVELS = ["rows", "summaries", "trees", "trees --exact-sums"]


def used_by(command):
    """CPU seconds and peak bytes."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | ONE_THREAD, **quiet) as process:
        _, status, used = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 3), command
    return np.array([used.ru_utime + used.ru_stime, used.ru_maxrss * 1024])


def simulated(table, options, seed):
    line = f"--site-column site --label label --transport memory --seed {seed} {options}"
    with tempfile.TemporaryDirectory() as out:
        return used_by([COMMAND, "simulate", table, *line.split(), "--out", out])


def beside_a_plain_fit(data, seeds):
    print_heading("table", "options", "CPU, in plain fits", "peak memory")
    plain = [sys.executable, "-c", PLAIN_FIT, data / "air.csv.gz"]
    for table, options in RUNS:
        path = data / f"{table}.csv.gz"
        ours, theirs = np.median([(simulated(path, options, s), used_by(plain)) for s in seeds], 0)
        print_row(table, f"`{options}`", f"{ours[0] / theirs[0]:.1f}", f"{ours[1] / 1e6:.0f} MB")


def write_study(path, rows, columns, sites):
    """Only the first four columns matter, so that a wider table is no harder in itself."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows * sites, columns)).round(2)
    label = (x[:, :4].sum(axis=1) + 0.3 * rng.standard_normal(len(x)) > 0) * 1
    site = [f"s{i}" for i in np.arange(len(x)) % sites]
    cells = {f"x{i}": x[:, i] for i in range(columns)}
    pl.DataFrame(cells | {"site": site, "label": label}).write_csv(path)
    return path


def tenfold(seeds):
    print_heading("`--share`", "usual memory", *(f"ten times the {name}" for name in USUAL))
    with tempfile.TemporaryDirectory() as scratch:
        shapes = [USUAL, *(USUAL | {name: 10 * size} for name, size in USUAL.items())]
        tables = [write_study(Path(scratch, f"{i}.csv"), **its) for i, its in enumerate(shapes)]
        for level in LEVELS:
            options = f"--epsilon 0.2 --share {level}"
            usual, *larger = np.median(
                [[simulated(table, options, seed) for table in tables] for seed in seeds], axis=0
            )
            ratios = ("{:.1f}; {:.1f}".format(*its / usual) for its in larger)
            print_row(f"`{level}`", f"{usual[1] / 1e6:.0f} MB", *ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.data:
        beside_a_plain_fit(arguments.data, range(1, arguments.seeds + 1))
    else:
        tenfold(range(1, arguments.seeds + 1))
