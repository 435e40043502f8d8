"""Whether a change alters any result: `python -m tests.releases.same_results BEFORE`.

BEFORE is the `bin` folder of another install, with the same numpy, SciPy and scikit-learn. Seeded
runs of every algorithm, learner, mode and share level are made with both, and their model hashes,
bills and findings are compared. It is no test, since a better learner rightly changes them.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
TABLE = "visits.csv --site-column hospital --label outcome"
CLASSES = "--positive ill --max-miss-rate 0.25 --max-false-alarm-rate 0.2"
SHIFTED = "--synthetic shifted --players 4 --dimension 4 --epsilon 0.1"
CONFLICTING = "--synthetic conflicting --players 6 --dimension 6 --epsilon 0.1"
BOXES = "--synthetic boxes --players 3 --dimension 2 --epsilon 0.2"
HARD = "--synthetic lower-bound --players 4 --epsilon 0.1"
MODES = ("centralized", "personalized")

SIMULATIONS = [
    *(
        f"{TABLE} {targets} --mode {mode} --learner {learner} --share {share} --holdout 0.2"
        for targets in ("--epsilon 0.1", CLASSES)
        for mode in MODES
        for learner, share in [
            ("trees", "rows"),
            ("linear", "rows"),
            ("spline", "rows"),
            ("linear", "summaries"),
            ("spline", "summaries"),
        ]
    ),
    *(
        f"{SHIFTED} --algorithm {algorithm} --mode {mode} --share {share}"
        for algorithm in ("uniform", "paper", "boosting", "naive")
        for mode in MODES
        for share in ("rows", "summaries --exact-sums")
    ),
    *(
        f"{BOXES} --algorithm {algorithm} --mode {mode} --constants proof"
        for algorithm, mode in [
            ("paper", "personalized"),
            ("paper", "centralized"),
            ("boosting", "centralized"),
            ("naive", "centralized"),
        ]
    ),
    *(
        f"{CONFLICTING} --mode {mode} --share {share}"
        for mode in MODES
        for share in ("rows", "summaries")
    ),
    f"{SHIFTED} --algorithm alone --mode personalized",
    f"{TABLE} --epsilon 0.15 --algorithm alone --mode personalized --share summaries",
    f"{SHIFTED} --learner halfspace",
    f"{SHIFTED} --learner halfspace --noise 0.05",
    f"{SHIFTED} --learner halfspace-erm --noise 0.02 --algorithm naive --constants proof",
    f"{BOXES} --learner box",
    f"{BOXES} --learner box-erm --noise 0.02",
    f"{HARD} --learner finite --algorithm paper --mode personalized --constants proof",
    f"{HARD} --learner finite-erm --noise 0.01",
    "--synthetic uniform-convergence --players 3 --dimension 4 --epsilon 0.1 --learner worst-case",
    "--synthetic outliers --players 16 --dimension 16 --epsilon 0.1",
    "--synthetic hospitals --epsilon 0.12 --share summaries --transport grpc",
    "--synthetic branches --epsilon 0.12 --mode personalized --transport grpc",
    "--synthetic rare --players 2 --dimension 3 --positive 1 --max-miss-rate 0.3 --epsilon 0.1",
    # Runs that fall short, for want of a model, of budget and of rows.
    f"{TABLE} --epsilon 0.02 --learner linear",
    f"{TABLE} --epsilon 0.02 --learner linear --mode personalized --match-case",
    f"{TABLE} --epsilon 0.02 --learner linear --algorithm paper",
    f"{TABLE} --epsilon 0.07 --learner linear --budget 900",
    f"{TABLE} --positive ill --max-miss-rate 0.1 --epsilon 0.2 --learner linear --holdout 0.97",
]
SHARES = {"north": "rows --max-released 900", "south": "summaries", "west": "counts"}
ON_NODES = [
    "run --epsilon 0.1 --seed 1",
    "run --epsilon 0.1 --seed 1 --learner trees --mode personalized",
    f"run {CLASSES} --seed 1 --learner spline --fresh",
    "certify run-0 --epsilon 0.1",
    f"certify run-2 {CLASSES}",
    "certify run-0 --positive ill --budget 900",
]
NOT_RESULTS = ("version", "run_id", "trained_in")


def outcome(commands, line, folder, out):
    done = subprocess.run(
        [commands / "collab-pac", *line.split(), "--out", out], cwd=folder, capture_output=True
    )
    result = json.loads((folder / out / "result.json").read_text())
    found = {key: value for key, value in result.items() if key not in NOT_RESULTS}
    return found | {"exit": done.returncode, "bill": (folder / out / "samples.csv").read_text()}


@contextmanager
def node(commands, name, folder):
    line = f"serve {name}.csv --label outcome --share {SHARES[name]} --state {name}"
    with subprocess.Popen(
        [commands / "collab-node", *line.split(), "--listen", "127.0.0.1:0"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def prepare(before, folder):
    """Tables, and a state folder for each node, so that both installs get the same shuffles."""
    subprocess.run([sys.executable, ROOT / "deploy/synthetic_tables.py", folder], check=True)
    for name in SHARES:
        with node(before, name, folder):
            pass


def outcomes(commands, prepared):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = shutil.copytree(prepared, Path(scratch, "work"))
        for seed, line in enumerate(SIMULATIONS, 1):
            arguments = f"simulate --transport memory {line} --seed {seed}"
            yield arguments, outcome(commands, arguments, folder, f"simulation-{seed}")
        nodes = " ".join(f"--node {stack.enter_context(node(commands, n, folder))}" for n in SHARES)
        for i, line in enumerate(ON_NODES):
            yield line, outcome(commands, f"{line} {nodes}", folder, f"run-{i}")


def differences(before, now, path=""):
    """Where `now` lacks or changes what `before` has. It may have more fields."""
    if isinstance(before, dict) and isinstance(now, dict):
        return [
            d for key in before for d in differences(before[key], now.get(key), f"{path}.{key}")
        ]
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        return [d for pair in zip(before, now, strict=True) for d in differences(*pair, path)]
    return [] if before == now else [path]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path)
    before, now = parser.parse_args().before.absolute(), Path(sys.executable).parent
    changed = 0
    with tempfile.TemporaryDirectory() as prepared:
        prepare(before, Path(prepared))
        pairs = zip(outcomes(before, prepared), outcomes(now, prepared), strict=True)
        for (line, old), (_, new) in pairs:
            fields = sorted(set(differences(old, new)))
            changed += bool(fields)
            print(f"DIFFERS in {' '.join(fields)}:" if fields else "same:", line, flush=True)
    print(f"{changed} of {len(SIMULATIONS) + len(ON_NODES)} runs differ.")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
