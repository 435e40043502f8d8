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
    *(
        f"{TABLE} {aim} --mode {mode} --share {share}"
        for aim in ("--epsilon 0.15", "--best", "--epsilon 0.2 --subgroup smoker")
        for mode in MODES
        for share in ("rows --learner linear", "trees", "summaries --exact-sums")
    ),
    *(
        f"{TABLE} {aim} --label-on-demand --learner linear --share {share}"
        for aim in ("--epsilon 0.1", "--epsilon 0.04", f"{CLASSES} --mode personalized")
        for share in ("rows", "summaries")
    ),
    f"{TABLE} --best --positive ill --epsilon 0.12 --budget 3000",
    f"{TABLE} --best --share trees --exact-sums --learner trees --budget 1500",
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
# A node's noise cannot be seeded.
SHARES = {
    "north": "rows --max-released 900",
    "south": "summaries --exact-sums",
    "west": "counts --exact-sums",
}
ON_NODES = [
    "run --epsilon 0.1 --seed 1",
    "run --epsilon 0.1 --seed 1 --learner trees --mode personalized",
    f"run {CLASSES} --seed 1 --learner spline --fresh",
    "certify run-0 --epsilon 0.1",
    f"certify run-2 {CLASSES}",
    "certify run-0 --positive ill --budget 900",
    f"certify run-0 {CLASSES} --recalibrate --budget 3000",
    "certify run-0 --epsilon 0.25 --subgroup smoker",
]
NOT_RESULTS = ("version", "run_id", "trained_in")

# One process makes all of an install's runs, since loading the libraries takes longer than most.
RUNNER = """
import json, sys
from coordinator.cli.main import main
statuses = []
for line in json.load(sys.stdin):
    sys.argv = ["collab-pac", *line.split()]
    try:
        main()
    except SystemExit as ended:
        statuses.append(ended.code)
open("statuses.json", "w").write(json.dumps(statuses))
"""


def outcome(folder, status):
    if not (folder / "result.json").exists():
        return {"exit": status}
    result = json.loads((folder / "result.json").read_text())
    found = {key: value for key, value in result.items() if key not in NOT_RESULTS}
    return found | {"exit": status, "bill": (folder / "samples.csv").read_text()}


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
    """By command line."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = shutil.copytree(prepared, Path(scratch, "work"))
        nodes = " ".join(f"--node {stack.enter_context(node(commands, n, folder))}" for n in SHARES)
        lines = {f"run-{i}": f"{line} {nodes}" for i, line in enumerate(ON_NODES)}
        for seed, line in enumerate(SIMULATIONS, 1):
            lines[f"simulation-{seed}"] = f"simulate --transport memory {line} --seed {seed}"
        given = json.dumps([f"{line} --out {out}" for out, line in lines.items()]).encode()
        done = subprocess.run(
            [commands / "python", "-P", "-c", RUNNER], cwd=folder, input=given, capture_output=True
        )
        if done.returncode:
            sys.exit(done.stderr.decode()[-3_000:])
        statuses = json.loads((folder / "statuses.json").read_text())
        return {
            line.replace(nodes, ""): outcome(folder / out, status)
            for (out, line), status in zip(lines.items(), statuses, strict=True)
        }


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
    parser.add_argument("--keep", type=Path, help="a folder for BEFORE's results, to use again")
    arguments = parser.parse_args()
    before, now = arguments.before.absolute(), Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute()
        if not (kept := folder / "before.json").exists():
            folder.mkdir(exist_ok=True)
            prepare(before, folder)
            kept.write_text(json.dumps(outcomes(before, folder)))
        old, new = json.loads(kept.read_text()), outcomes(now, folder)
    changed = {line: sorted(set(differences(old[line], new[line]))) for line in old}
    for line, fields in changed.items():
        print(f"DIFFERS in {' '.join(fields)}:" if fields else "same:", line)
    print(f"{sum(map(bool, changed.values()))} of {len(changed)} runs differ.")
    sys.exit(any(changed.values()))


if __name__ == "__main__":
    main()
