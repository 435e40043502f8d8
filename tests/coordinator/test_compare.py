import json
import signal
import time

import polars as pl
import pytest

from collab_core.certify.certifier import Finding
from collab_core.outcomes.metrics import ERROR, Confusion
from coordinator.compare import tables, trials
from coordinator.results.result import RunResult, SiteResult, Status
from tests.support import ROOT, command, frame, here, on_synthetic, settings_for

SWEEP = (
    "collab-pac compare --synthetic shifted --players 2,3 --dimension 3 --epsilon 0.1,0.2 --seeds 2"
)
OUTPUTS = ("trials.csv", "sites.csv", "summary.csv")


def outputs(folder):
    return [(folder / name).read_text() for name in OUTPUTS]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    done = command(f"{SWEEP} --jobs 1 --out .", folder)
    assert done.returncode == 0
    return folder, done.stdout


def test_it_reports_every_measure_for_every_algorithm_and_task(reference):
    folder, printed = reference
    runs, summary = pl.read_csv(folder / "trials.csv"), pl.read_csv(folder / "summary.csv")
    assert (len(runs), len(summary)) == (2 * 2 * 4 * 2, 2 * 2 * 4)
    task = {"players": 3, "epsilon": 0.1}
    adaptive, one = (runs.filter(algorithm=name, **task) for name in ("adaptive", "one site"))
    row = summary.filter(algorithm="adaptive", **task).row(0, named=True)
    assert row["total"] == adaptive["total"].median()
    assert row["overhead"] == round(row["total"] / one["total"].median(), 2)
    assert row["per_node"] == pytest.approx(row["total"] / 3, abs=0.5)
    assert (row["certified"], row["false_certificate"]) == (1, 0)
    assert pl.read_csv(folder / "sites.csv")["total"].sum() == runs["total"].sum()
    for word in ("3 site(s), epsilon 0.1", "uniform", "alone", "overhead", "false certificate"):
        assert word in printed
    for plot in ("samples.png", "nodes.png"):
        assert (folder / plot).read_bytes().startswith(b"\x89PNG")


def test_a_trial_is_the_run_that_simulate_makes(reference):
    runs = pl.read_csv(reference[0] / "trials.csv")
    row = runs.filter(players=3, epsilon=0.1, algorithm="adaptive", seed=2).row(0, named=True)
    result = on_synthetic("shifted", 3, 3, 0.1, seed=2)
    assert (row["total"], row["model_sha256"]) == (result.bill.total, result.predictor.sha256)


@pytest.mark.slow
def test_an_interrupted_sweep_keeps_its_trials_and_goes_on(reference, spawn, tmp_path):
    sweep = spawn(
        f"{SWEEP} --jobs 2 --out sweep",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not sweep.stderr.readline().startswith("3/"):
        assert sweep.poll() is None
    sweep.send_signal(signal.SIGINT)
    _, stderr = sweep.communicate(timeout=60)  # the workers share this pipe, so they have ended too
    assert (sweep.returncode, "repeat the command" in stderr) == (130, True)
    kept = len(pl.read_csv(tmp_path / "sweep/trials.csv"))
    assert 3 <= kept < 32
    with (tmp_path / "sweep/sweep.jsonl").open("a") as journal:
        journal.write('\n{"players": 2, "cut short')

    other = command(f"{SWEEP} --delta 0.2 --out sweep", tmp_path)
    assert (other.returncode, "differs in delta" in other.stderr) == (2, True)
    assert f"{kept} are already" in command(f"{SWEEP} --jobs 2 --out sweep", tmp_path).stderr
    assert outputs(tmp_path / "sweep") == outputs(reference[0])


@pytest.mark.slow
def test_a_dask_cluster_gives_identical_results(reference, spawn, tmp_path):
    quiet = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    spawn(f"dask scheduler {quiet} --port 0 --scheduler-file scheduler.json")
    for _ in range(600):
        time.sleep(0.1)
        if (file := tmp_path / "scheduler.json").exists() and file.read_text().endswith("}"):
            break
    address = json.loads(file.read_text())["address"]
    for threads in (1, 2):
        spawn(f"dask worker {address} {quiet} --no-nanny --nthreads {threads} --local-directory .")
    assert command(f"{SWEEP} --scheduler {address} --out sweep", tmp_path).returncode == 0
    assert outputs(tmp_path / "sweep") == outputs(reference[0])


@pytest.mark.parametrize(
    ("then", "now", "said"),
    [
        ({}, "", "Add --exact-sums"),
        ({}, "--exact-sums", "2 are already"),
        ({"dp_epsilon": 8.0}, "--dp-epsilon 8", "noise was of another kind"),
        ({"dp_epsilon": 8.0}, "--exact-sums", "noise was of another kind"),
        ({"exact_sums": False}, "", "2 are already"),
        ({"exact_sums": False}, "--exact-sums", "differs in exact_sums"),
        ({"exact_sums": False}, "--spend 0.5 --min-honest 1", "differs in spend, min_honest"),
    ],
    ids=str,
)
def test_a_stored_sweep_never_mixes_trials_with_other_noise(tmp_path, monkeypatch, then, now, said):
    monkeypatch.setattr("coordinator.compare.command.save_plots", lambda *_: None)
    header, records = (ROOT / "tests/stored/release-0.3.0/sweep.jsonl").read_text().split("\n", 1)
    header = json.loads(header) | {"share": "summaries"} | then
    (path := tmp_path / "sweep.jsonl").write_text(stored := f"{json.dumps(header)}\n{records}")
    line = "--synthetic shifted --players 2 --dimension 3 --epsilon 0.3 --algorithm adaptive"
    line += f" --seeds 1 --jobs 1 --share summaries {now} --out ."
    done = here(f"collab-pac compare {line}", tmp_path)
    assert (done.returncode, said in done.stderr) == (0 if "already" in said else 2, True)
    assert path.read_text() == stored


def test_tables_are_checked_against_their_holdout(tmp_path):
    site = pl.when(pl.int_range(4_000) < 15).then(1).otherwise(pl.int_range(4_000) % 2 * 2)
    frame(4_000).with_columns(site=site).write_csv(tmp_path / "t.csv")  # site 1 is tiny
    line = "collab-pac compare t.csv --site-column site --label label --epsilon 0.2 --seeds 1"
    line += " --algorithm adaptive,paper --mode centralized,personalized --learner linear --jobs 1"
    assert "--holdout" in here(f"{line} --out blind", tmp_path).stdout
    here(f"{line} --holdout 0.3 --out checked", tmp_path)
    blind, checked = (pl.read_csv(tmp_path / name / "trials.csv") for name in ("blind", "checked"))
    assert blind["false_certificate"].null_count() == len(blind) == 5
    assert checked["false_certificate"].to_list() == [False] * 5


@pytest.mark.parametrize(
    ("status", "bound", "expected"),
    [
        (Status.CERTIFIED, 0.1, (True, True)),
        (Status.NOT_CERTIFIED, 0.11, (False, True)),
        (Status.NOT_CERTIFIED, 0.2, (False, False)),
    ],
)
def test_a_false_claim_is_counted(monkeypatch, status, bound, expected):
    site = SiteResult(
        "a",
        status,
        finding=Finding(Confusion(), {ERROR: bound}),
        true_rates={ERROR: 0.12},
    )
    settings = settings_for(0.1, 0)
    monkeypatch.setattr(trials, "simulate", lambda *_, **__: RunResult("r", settings, [site]))
    records = [trials.run_trial(trials.Trial(1, "adaptive", None, settings), None)]
    summary = tables.summary_table(tables.trial_table(records), tables.site_table(records))
    assert summary.select("false_certificate", "false_bound").row(0) == expected


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--algorithm fastest", "--algorithm"),
        ("--epsilon 2", "between 0 and 1"),
        ("--constants proof", "needs --algorithm paper"),
        ("--algorithm paper --constants proof --learner linear --jobs 1", "VC dimension"),
        ("--learner halfspace --noise 0.3 --jobs 1", "not realizable"),
        ("--scheduler nonsense://x:1", "tcp://HOST:PORT"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(tmp_path, options, complaint):
    done = here(f"{SWEEP} {options}", tmp_path)
    assert (done.returncode, complaint in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
