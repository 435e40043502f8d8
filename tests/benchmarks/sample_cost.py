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

HOLDOUT = ("--holdout", "0.25")
TASKS = [
    ("air", 0.2, "centralized", HOLDOUT),
    ("air", 0.2, "personalized", HOLDOUT),
    ("thyroid", 0.1, "centralized", HOLDOUT),
    ("thyroid", 0.1, "personalized", HOLDOUT),
    ("stroke", 0.15, "centralized", ()),
]


def run(table, epsilon, mode, options, seed):
    with tempfile.TemporaryDirectory() as out:
        line = f"--site-column site --label label --epsilon {epsilon} --mode {mode} --seed {seed}"
        program = Path(sys.executable).with_name("collab-pac")
        command = [program, "simulate", table, *line.split(), *options, "--out", out]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode not in (0, 3):
            sys.exit(done.stderr)
        return json.loads(Path(out, "result.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print("| table | epsilon | mode | certified | samples | released | worst holdout error |")
    print("|---|---|---|---|---|---|---|")
    for name, epsilon, mode, options in TASKS:
        task = partial(run, arguments.data / f"{name}.csv.gz", epsilon, mode, options)
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(task, range(1, arguments.seeds + 1)))
        sites = [site for result in results for site in result["sites"]]
        assert all(site["samples"] == site["node_samples"] for site in sites)
        errors = [site["holdout_error"] for site in sites if site["holdout_error"] is not None]
        cells = [
            name,
            epsilon,
            mode,
            f"{sum(result['certified'] for result in results)} of {len(results)}",
            *(f"{median(r['samples'][k] for r in results):,.0f}" for k in ("total", "released")),
            f"{max(errors):.3f}" if errors else "",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
