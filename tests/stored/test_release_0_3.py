"""One whole study as 0.3.0 stored it. Never regenerate these files.

Its table is synthetic, and its keys were made for this test and protect nothing.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import collab_pac
from tests.releases.same_results import differences
from tests.support import command, here, saved


@pytest.fixture(autouse=True)
def study(tmp_path):
    shutil.copytree(Path(__file__).parent / "release-0.3.0", tmp_path, dirs_exist_ok=True)
    for key in tmp_path.glob("*/*key.pem"):
        key.chmod(0o600)  # git does not keep this
    (tmp_path / "north-state").mkdir()
    with closing(sqlite3.connect(tmp_path / "north-state/ledger.sqlite")) as database:
        database.executescript((tmp_path / "ledger.sql").read_text())


def test_its_model_predicts_as_it_did(tmp_path):
    done = here("collab-pac predict run north.csv", tmp_path)
    assert (done.stdout, done.stderr) == ((tmp_path / "predictions.csv").read_text(), "")
    assert collab_pac.load(tmp_path / "run").sha256 == saved(tmp_path / "run")["model_sha256"]
    assert "already finished" in here("collab-pac run --resume run", tmp_path).stdout


def test_its_audit_is_still_what_its_ledger_says(tmp_path):
    now = json.loads(here("collab-node audit --state north-state --json", tmp_path).stdout)
    assert differences(json.loads((tmp_path / "audit.json").read_text()), now) == []


def test_its_keys_study_file_and_ledger_serve_a_sign_off(serve, tmp_path):
    node = serve("north", options="--credentials north-keys")
    study = tmp_path / "study.toml"
    study.write_text(study.read_text().replace("127.0.0.1:29871", node.address))
    done = here("collab-pac certify run --study study.toml --out again", tmp_path)
    assert done.returncode == 0, done.stderr
    then, now = saved(tmp_path / "run"), saved(tmp_path / "again")
    assert (now["trained_in"], now["freshness"]) == (then["run_id"], "counted")
    assert now["sites"][0]["rows"] == 600 - then["samples"]["total"]
    assert now.keys() >= then.keys()
    assert now["sites"][0].keys() >= then["sites"][0].keys()
    columns = [pl.read_csv(tmp_path / run / "samples.csv").columns for run in ("run", "again")]
    assert columns[0] == columns[1]
    node.terminate()
    assert "released of at most 300" in node.communicate()[1]


def test_its_authority_remembers_and_signs(tmp_path):
    assert "site 'gone': revoked" in here("collab-pac ca list authority", tmp_path).stdout
    line = "collab-pac ca sign authority north-keys/request.pem --site north --out renewed"
    assert here(line, tmp_path).returncode == 0
    assert (tmp_path / "renewed/ca.pem").read_text() == (tmp_path / "hub-keys/ca.pem").read_text()


def test_its_sweep_keeps_its_trials(tmp_path):
    line = "--synthetic shifted --players 2 --dimension 3 --epsilon 0.3 --algorithm adaptive"
    done = command(f"collab-pac compare {line} --seeds 1 --out .", tmp_path)
    assert "2 trials, of which 2 are already" in done.stderr
