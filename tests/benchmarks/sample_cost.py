"""Sample cost on real tables: `python tests/benchmarks/sample_cost.py DATA_FOLDER`.

The folder holds NAME.csv.gz for each table below, with a `site` and a `label` column.
Each run is the installed command, over gRPC. Prints the table in docs/cost.md.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

PER_CLASS = "--positive 1 --max-miss-rate 0.2 --max-false-alarm-rate 0.2"
TASKS = [
    ("air", "--epsilon 0.2"),
    ("air", "--epsilon 0.2 --learner linear"),
    ("air", "--epsilon 0.2 --learner linear --share summaries"),
    ("air", "--epsilon 0.2 --learner spline --share summaries"),
    ("air", PER_CLASS),
    ("air", f"{PER_CLASS} --mode personalized"),
    ("thyroid", "--epsilon 0.1"),
    ("stroke", "--epsilon 0.15"),
]


def run(table, options, seed):
    with tempfile.TemporaryDirectory() as out:
        line = f"--site-column site --label label --holdout 0.25 --seed {seed} {options}"
        program = Path(sys.executable).with_name("collab-pac")
        command = [program, "simulate", table, *line.split(), "--out", out]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode not in (0, 3):
            sys.exit(done.stderr)
        return json.loads(Path(out, "result.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    print("| table | options | certified | samples | released | worst holdout rate |")
    print("|---|---|---|---|---|---|")
    for name, options in TASKS:
        task = partial(run, arguments.data / f"{name}.csv.gz", options)
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(task, range(1, arguments.seeds + 1)))
        sites = [site for result in results for site in result["sites"]]
        assert all(site["samples"] == site["node_samples"] for site in sites)
        cells = [
            name,
            f"`{options}`",
            f"{sum(result['certified'] for result in results)} of {len(results)}",
            *(f"{median(r['samples'][k] for r in results):,.0f}" for k in ("total", "released")),
            f"{max(target['holdout'] for site in sites for target in site['targets']):.3f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
