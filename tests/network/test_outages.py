"""Late, cut and killed: the same model and bill, or a stop that can be resumed."""

import json
import os
import shutil
import signal
import threading
import time
from contextlib import contextmanager

import pytest

from collab_core.learners.logistic import linear
from coordinator.study.journal import Journal
from tests.network.kills import STUDIES, kill_at_random
from tests.network.relays import relay
from tests.support import frame, free_address, here, saved

EASY = {"size": 20_000, "noise": 0}
RUN = "collab-pac run --epsilon 0.15 --learner linear --seed 1"


class Crash(BaseException):
    """Nothing in the product catches it, so it stands for a kill."""


def outcome(folder):
    result = saved(folder)
    assert all(site["samples"] == site["node_samples"] for site in result["sites"])
    return result["model_sha256"], result["claims"], (folder / "samples.csv").read_text()


def calm_on_twins(serve, folder):
    twins = [serve(name, options=serve.twin(name, f"{name}-twin")) for name in "ab"]
    nodes = " ".join(f"--node {twin.address}" for twin in twins)
    assert here(f"{RUN} {nodes} --out calm", folder).returncode == 0


def crash(line, folder):
    with pytest.raises(Crash):
        here(line, folder)


def crash_before_wave(monkeypatch, is_the_one):
    """Just after it is journalled."""
    journal = Journal.before_sending

    def before_sending(self, wave, round_, spends, sent):
        journal(self, wave, round_, spends, sent)
        if is_the_one(wave, spends):
            monkeypatch.setattr(Journal, "before_sending", journal)
            raise Crash

    monkeypatch.setattr(Journal, "before_sending", before_sending)


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
def test_random_kills_change_neither_model_nor_bill(tmp_path, study):
    assert kill_at_random(tmp_path, study, count=3, seed=1, kills_a_run=3).total() == 3


@pytest.mark.slow
def test_a_site_that_stays_away_stops_the_run_until_it_is_resumed(serve, tmp_path, monkeypatch):
    hub = free_address()
    north, south = (
        serve("a", frame(**EASY)),
        serve("b", frame(seed=1, **EASY), options=f"--connect {hub}"),
    )
    line = f"{RUN} --node {north.address} --listen {hub} --expect b"
    calm_on_twins(serve, tmp_path)

    journal = Journal.before_sending

    def freeze_at_the_first_test(self, wave, round_, spends, sent):
        journal(self, wave, round_, spends, sent)
        if spends:
            south.send_signal(signal.SIGSTOP)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "before_sending", freeze_at_the_first_test)
        stopped = here(f"{line} --out rough --timeout 4", tmp_path)
    assert (stopped.returncode, "from b (dials in)" in stopped.stderr) == (4, True)
    assert "run --resume rough" in stopped.stderr
    bill = saved(tmp_path / "rough")["samples"]
    assert [claim["claim"] for claim in saved(tmp_path / "rough")["claims"]] == ["together"]
    assert "--resume rough" in here(f"{line} --out rough", tmp_path).stderr
    assert (
        "--epsilon cannot change"
        in here("collab-pac run --resume rough --epsilon 0.3", tmp_path).stderr
    )
    assert here("collab-pac run --resume rough --timeout 0.3", tmp_path).returncode == 4
    assert saved(tmp_path / "rough")["samples"] == bill

    south.send_signal(signal.SIGCONT)
    assert here("collab-pac run --resume rough --timeout 30", tmp_path).returncode == 0
    assert outcome(tmp_path / "rough") == outcome(tmp_path / "calm")
    assert not (tmp_path / "rough/journal.jsonl").exists()
    assert "already finished" in here("collab-pac run --resume rough", tmp_path).stdout


@pytest.mark.slow
def test_a_kill_at_any_write_can_be_resumed(serve, tmp_path, monkeypatch):
    serve("a", frame(2_000, noise=0))

    @contextmanager
    def run_on_a_twin(out):
        twin = serve("a", options=serve.twin("a", f"{out}-state"))
        yield f"{RUN} --epsilon 0.3 --node {twin.address} --out {out}"
        twin.kill()

    sync, writes = os.fsync, {"left": -1}

    def fsync(descriptor):
        writes["left"] -= 1
        if not writes["left"]:
            if os.path.isfile(f"/dev/fd/{descriptor}"):  # noqa: PTH113
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - 3)
            raise Crash
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    with run_on_a_twin("calm") as line:
        here(line, tmp_path)
    count = -1 - writes["left"]
    assert count > 10
    for write in range(1, count + 1):
        writes["left"], out = write, f"run-{write}"
        with run_on_a_twin(out) as line:
            crash(line, tmp_path)
            if "simply be started" in here(f"collab-pac run --resume {out}", tmp_path).stderr:
                here(line, tmp_path)
        assert outcome(tmp_path / out) == outcome(tmp_path / "calm")


def test_a_replay_that_differs_pays_anew_on_new_rows(serve, tmp_path, monkeypatch):
    line = f"{RUN} --node {serve('a', frame(**EASY)).address} --out run"
    tests = []
    crash_before_wave(
        monkeypatch, lambda wave, spends: spends and not tests.append(wave) and len(tests) == 1
    )
    crash(line, tmp_path)
    ((_, first_test),) = tests[0]
    monkeypatch.setattr(linear, "FIRST_PENALTY", 1.01)  # as an upgrade might
    crash_before_wave(monkeypatch, lambda _, spends: len(spends) == 2)
    crash("collab-pac run --resume run", tmp_path)
    assert here("collab-pac run --resume run", tmp_path).returncode == 0

    result = saved(tmp_path / "run")
    alphas = [claim["alpha"] for claim in result["claims"]]
    assert alphas[:2] == pytest.approx([0.04, 0.008])
    assert result["sites"][0]["samples"] == result["sites"][0]["node_samples"]
    audit = here(f"collab-node audit --state a-state --run {result['run_id']} --json", tmp_path)
    starts = [r["start"] for r in json.loads(audit.stdout)["requests"] if r["action"] == "certify"]
    assert min(starts) >= first_test.span.stop


@pytest.mark.slow
def test_a_run_is_not_resumed_on_another_table(serve, tmp_path, monkeypatch):
    node = serve("a", frame(**EASY))
    crash_before_wave(monkeypatch, lambda _, spends: spends)
    crash(f"{RUN} --node {node.address} --out run", tmp_path)
    node.terminate()
    node.wait()
    shutil.copy(tmp_path / "a.csv", tmp_path / "first.csv")
    node = serve("a", frame(500, seed=9), options="--new-people")
    done = here(f"collab-pac run --resume run --node {node.address}", tmp_path)
    assert (done.returncode, "Put back what it had" in done.stderr) == (2, True)
    assert (tmp_path / "run/journal.jsonl").exists()


@pytest.mark.slow
def test_a_late_node_and_slow_fits_across_relays_that_cut_idle_links(serve, tmp_path, monkeypatch):
    hub, north = free_address(), free_address()
    with relay(hub, idle_seconds=0.3) as to_hub, relay(north, idle_seconds=0.3) as to_north:
        serve("b", frame(seed=1, **EASY), options=f"--connect {to_hub.address}")
        (first := serve("a", frame(**EASY))).terminate()
        first.wait()
        calm_on_twins(serve, tmp_path)
        threading.Timer(0.5, serve, ["a"], {"listen": north}).start()
        line = f"{RUN} --node {to_north.address} --listen {hub} --expect b"
        fit, slow_fits = linear.fit_linear, iter([0.6, 0, 0, 0, 0, 0, 0, 0, 0.6])
        monkeypatch.setattr(
            linear, "fit_linear", lambda *given: time.sleep(next(slow_fits, 0)) or fit(*given)
        )
        cuts = len(to_north.cuts), len(to_hub.cuts)
        assert here(f"{line} --out rough", tmp_path).returncode == 0
        assert len(to_north.cuts) > cuts[0]
        assert len(to_hub.cuts) > cuts[1]
    assert outcome(tmp_path / "rough") == outcome(tmp_path / "calm")


def test_a_resumed_run_names_the_site_that_is_down_and_keeps_its_bill(serve, tmp_path, monkeypatch):
    north, south = serve("north", frame(**EASY)), serve("south", frame(seed=1, **EASY))
    crash_before_wave(monkeypatch, lambda _, spends: spends)
    crash(f"{RUN} --node {north.address} --node {south.address} --out run", tmp_path)
    south.terminate()
    south.wait()
    done = here("collab-pac run --resume run --timeout 2", tmp_path)
    assert (done.returncode, "still needs south." in done.stderr) == (4, True)
    assert [s["status"] for s in saved(tmp_path / "run")["sites"]] == [
        "not_certified",
        "unreachable",
    ]
    charges = [line.split(",") for line in (tmp_path / "run/samples.csv").read_text().split()]
    assert {site for _, site, _, _, size in charges[1:] if int(size)} == {"north", "south"}
