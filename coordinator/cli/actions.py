"""What the commands that make a run do, once their options are read. Each gives an exit status."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from collab_core.algorithms.modes import Mode
from collab_core.cli.output import say, show
from collab_core.simulation.spec import SimulationSpec
from coordinator.cli.demos import Demo
from coordinator.cli.progress import showing_progress
from coordinator.options.connection import Connection
from coordinator.options.settings import (
    CERTIFY,
    DEFAULT_TIMEOUT,
    AlgorithmName,
    Settings,
    Transport,
)
from coordinator.results import folder as run_folder
from coordinator.results import result as _result
from coordinator.results.result import Result
from coordinator.results.summary import print_summary
from coordinator.run import on_nodes
from coordinator.run.conduct import new_run_id
from coordinator.run.journal import Journal
from coordinator.run.preparation import Overrides
from coordinator.simulation import simulate as simulation


def run(connection: Connection, settings: Settings, overrides: Overrides, out: Path | None) -> int:
    run_id = new_run_id()
    folder = out or Path("runs", run_id)
    with showing_progress() as listener:
        if out is None:
            listener.announce(f"The run's folder is {folder}.")
        result = on_nodes.start(connection, settings, overrides, run_id, folder, listener)
    return _finish(result, folder)


def resume(folder: Path, given: Mapping[str, Any]) -> int:
    if not Journal.exists(folder) and (status := _finished_status(folder)) is not None:
        show(f"The run in {folder} has already finished.")
        return status
    with showing_progress() as listener:
        result = on_nodes.resume(folder, given, listener)
    return _finish(result, folder)


def simulate(
    spec: SimulationSpec, settings: Settings, transport: Transport, timeout: float, out: Path | None
) -> int:
    return _finish(*_simulated(spec, settings, transport, timeout, out))


def demo(task: Demo, seed: int, out: Path | None) -> int:
    spec = SimulationSpec(task.source, seed, holdout=task.holdout)
    settings = Settings(task.epsilon, seed, mode=task.mode, learner=task.learner)
    say(f"{task.story}\nEach site is a gRPC node on this machine. Target: {task.epsilon:.0%}.")
    result, folder = _simulated(spec, settings, Transport.GRPC, DEFAULT_TIMEOUT, out)
    if result.failure:
        return _finish(result, folder)
    say("For comparison, each site now learns from its own rows alone.")
    by_itself = replace(settings, mode=Mode.PERSONALIZED, algorithm=AlgorithmName.ALONE)
    with showing_progress() as listener:
        alone = simulation.simulate(spec, by_itself, Transport.MEMORY, "alone", listener)
    return _finish(result, folder, alone)


def _simulated(
    spec: SimulationSpec, settings: Settings, transport: Transport, timeout: float, out: Path | None
) -> tuple[Result, Path]:
    run_id = new_run_id()
    folder = out or Path("runs", run_id)
    with run_folder.claimed(folder):
        with showing_progress() as listener:
            result = simulation.simulate(spec, settings, transport, run_id, listener, timeout)
        run_folder.save(result, folder)
    return result, folder


def _finished_status(folder: Path) -> int | None:
    try:
        saved = json.loads((folder / _result.FILE).read_bytes())
        return None if saved["model_sha256"] is None else 0 if saved["certified"] else 3
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _finish(result: Result, folder: Path, alone: Result | None = None) -> int:
    print_summary(result, alone)
    seed = "" if result.settings.algorithm == CERTIFY else f" (seed {result.settings.seed})"
    show(f"Saved in {folder}{seed}. Open report.html there for more.")
    if result.failure:
        say(f"Error: {result.failure}")
    if result.resumable:
        say(f"To go on: collab-pac run --resume {shlex.quote(str(folder))}")
    return result.exit_status
