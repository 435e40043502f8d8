"""`simulate`'s node processes: the same result as in memory, and always cleaned up."""

import gc
import signal
import threading
import time

import numpy as np
import polars as pl
import psutil
import pytest

from collab_core.learners.registry import LearnerName
from collab_core.simulation.spec import SimulationSpec, Synthetic, Tables
from coordinator.options.settings import Mode, Settings
from coordinator.options.sites import Transport
from coordinator.study.simulate import simulate
from tests.support import frame, saved


def both_ways(spec, settings):
    over_grpc, in_memory = (simulate(spec, settings, way, "run") for way in Transport)
    assert over_grpc.as_json() == in_memory.as_json()
    assert over_grpc.charges == in_memory.charges
    assert all(site.bill == site.usage.bill for site in over_grpc.sites)
    return over_grpc


def test_trees_on_a_table_are_identical_on_both_transports(tmp_path):
    table = frame(6_000).with_columns(site=pl.int_range(6_000) % 2)
    table.write_parquet(tmp_path / "all.parquet")
    source = Tables([str(tmp_path / "all.parquet")], "label", "site")
    result = both_ways(SimulationSpec(source, seed=1, holdout=0.3), Settings(epsilon=0.2, seed=1))
    assert result.certified
    assert all(site.rows == 2_100 and site.holdout_error < 0.2 for site in result.sites)


def test_personalized_synthetic_sites_are_identical_on_both_transports():
    settings = Settings(epsilon=0.1, seed=1, mode=Mode.PERSONALIZED, learner=LearnerName.LINEAR)
    assert both_ways(SimulationSpec(Synthetic("conflicting", 10, 4), seed=1), settings).certified


def test_repeated_runs_leak_no_thread_or_descriptor():
    def after_a_run():
        settings = Settings(epsilon=0.3, seed=1, learner=LearnerName.LINEAR)
        simulate(
            SimulationSpec(Synthetic("shifted", 1, 2), seed=1), settings, Transport.GRPC, "run"
        )
        return counts()

    def counts():
        gc.collect()
        return np.array([threading.active_count(), psutil.Process().num_fds()])

    first = after_a_run()
    for _ in range(3):
        after_a_run()
    deadline = time.monotonic() + 20  # gRPC winds down by itself, a moment after its last channel
    while (counts() > first).any() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (counts() <= first).all()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_no_node_outlives_an_interrupted_simulation(spawn, tmp_path, ending):
    run = spawn(
        "collab-pac simulate --synthetic shifted --players 2 --dimension 100 --epsilon 0.001 "
        "--out run",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert run.stderr.readline().startswith("Round 1")
    nodes = psutil.Process(run.pid).children()
    assert len(nodes) == 2
    run.send_signal(ending)
    # The nodes share this pipe, so it closes only when they have all ended.
    _, stderr = run.communicate(timeout=60)
    assert "Traceback" not in stderr
    if ending != signal.SIGKILL:
        assert run.returncode == 130
        assert not any(node.is_running() for node in nodes)
        assert saved(tmp_path / "run")["samples"]["released"] > 0
