"""All that 0.4.0 stored, made by that release. Never regenerate these files.

Its table is synthetic. Each folder holds one run and, if it was on a node, that node's ledger.
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest

import collab_pac
from tests.releases.same_results import differences
from tests.support import here, saved

SERVED = {
    "rows": ("rows", ""),
    "summaries": ("summaries", ""),
    "trees": ("trees", ""),
    "counts": ("counts", ""),
    "noise": ("trees", "--codebook codebook.toml"),
}
PREDICTED = {
    **dict.fromkeys(SERVED, "new.csv --probabilities"),
    "linear": "new.csv",
    "personalized": "new.csv --site-column smoker",
    "vote": "vote/new.csv",
}


@pytest.fixture(autouse=True)
def study(tmp_path):
    shutil.copytree(Path(__file__).parent / "release-0.4.0", tmp_path, dirs_exist_ok=True)
    for packed in tmp_path.glob("*/*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))


@pytest.fixture
def serve_ledger_of(serve, tmp_path):
    def start(run, share, options=""):
        (tmp_path / "north-state").mkdir()
        shutil.move(tmp_path / run / "ledger.sqlite", tmp_path / "north-state")
        return serve("north", share=share, options=f"--id-column id {options}")

    return start


def audit(tmp_path, state):
    return json.loads(here(f"collab-node audit --state {state} --json", tmp_path).stdout)


@pytest.mark.parametrize("run", PREDICTED)
def test_its_models_predict_as_they_did(run, tmp_path):
    done = here(f"collab-pac predict {run} {PREDICTED[run]}", tmp_path)
    assert done.stdout == (tmp_path / run / "predictions.csv").read_text()
    assert collab_pac.load(tmp_path / run).sha256 == saved(tmp_path / run)["model_sha256"]


@pytest.mark.parametrize("run", SERVED)
def test_its_audits_are_still_what_its_ledgers_say(run, tmp_path):
    then, now = json.loads((tmp_path / run / "audit.json").read_text()), audit(tmp_path, run)
    if then["privacy"]:
        assert now["privacy"]["spent"] == pytest.approx(then["privacy"].pop("spent"), rel=1e-5)
    assert differences(then, now) == []


@pytest.mark.parametrize("run", SERVED)
def test_its_ledgers_serve_a_sign_off_on_the_rows_that_are_left(run, serve_ledger_of, tmp_path):
    node = serve_ledger_of(run, *SERVED[run])
    options = "--epsilon 0.3" + " --unseen" * (run == "counts")  # which joined later
    done = here(f"collab-pac certify {run} --node {node.address} {options} --out again", tmp_path)
    assert done.returncode == 0, done.stderr
    then, now = saved(tmp_path / run), saved(tmp_path / "again")
    assert now["sites"][0]["rows"] == 1_500 - then["samples"]["total"]
    assert now.keys() >= then.keys()
    assert now["sites"][0].keys() >= then["sites"][0].keys()


def test_its_unfinished_run_goes_on(serve_ledger_of, tmp_path):
    node = serve_ledger_of("unfinished", "trees")
    done = here(f"collab-pac run --resume unfinished --node {node.address} --timeout 30", tmp_path)
    assert done.returncode == 0, done.stderr
    (site,) = saved(tmp_path / "unfinished")["sites"]
    assert site["samples"] == site["node_samples"]
