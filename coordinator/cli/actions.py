"""What the commands that make a run do, once their options are read. Each gives an exit status."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from collab_core.algorithms.registry import AlgorithmName
from collab_core.base.errors import WaitingError
from collab_core.base.options import Given
from collab_core.cli.output import say, show
from collab_core.simulation.spec import SimulationSpec
from coordinator.cli.demos import Demo
from coordinator.cli.progress import showing_progress
from coordinator.options.connection import DEFAULT_TIMEOUT, Connection
from coordinator.options.settings import CERTIFY, Mode, Settings
from coordinator.options.sites import Transport
from coordinator.results.result import RESULT_FILE, RunResult, Status
from coordinator.results.summary import print_summary
from coordinator.study import folder as run_folder
from coordinator.study import on_nodes
from coordinator.study import simulate as simulation
from coordinator.study.conduct import new_run_id
from coordinator.study.journal import Journal
from coordinator.study.preparation import NO_OVERRIDES, Overrides


def run(
    connection: Connection,
    settings: Settings,
    out: Path | None,
    overrides: Overrides = NO_OVERRIDES,
) -> int:
    run_id = new_run_id()
    folder = out or Path("runs", run_id)
    with showing_progress() as listener:
        if out is None:
            listener.announce(f"The run's folder is {folder}.")
        result = on_nodes.start(
            connection, settings, _as_typed(overrides), run_id, folder, listener
        )
    return _finish(result, folder)


def certify(sites: Connection | SimulationSpec, saved: Path, given: Given, out: Path | None) -> int:
    model, origin = run_folder.open_model(saved)
    overrides = Overrides(under_test=model, origin=origin)
    settings = overrides.settings_to_certify(given)
    if isinstance(sites, Connection):
        return run(sites, settings, out, overrides)
    # No model is trained, so nodes in processes of their own would show nothing more.
    return _finish(*_simulated(sites, settings, Transport.MEMORY, DEFAULT_TIMEOUT, out, overrides))


def resume(folder: Path, given: Given) -> int:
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


def demo(chosen: Demo, seed: int, out: Path | None) -> int:
    spec, settings = replace(chosen.spec, seed=seed), replace(chosen.settings, seed=seed)
    limit = settings.targets[0].limit
    say(f"{chosen.story}\nEach site is a gRPC node on this machine. Target: {limit:.0%}.")
    result, folder = _simulated(spec, settings, Transport.GRPC, DEFAULT_TIMEOUT, out)
    if result.failure or settings.best:  # whose own table compares it with going alone
        return _finish(result, folder)
    say("For comparison, each site now learns from its own rows alone.")
    by_itself = replace(settings, mode=Mode.PERSONALIZED, algorithm=AlgorithmName.ALONE)
    with showing_progress() as listener:
        alone = simulation.simulate(spec, by_itself, Transport.MEMORY, "alone", listener)
    return _finish(result, folder, alone)


def _simulated(
    spec: SimulationSpec,
    settings: Settings,
    transport: Transport,
    timeout: float,
    out: Path | None,
    overrides: Overrides = NO_OVERRIDES,
) -> tuple[RunResult, Path]:
    run_id = new_run_id()
    folder = out or Path("runs", run_id)
    with run_folder.claimed(folder):
        with showing_progress() as listener:
            result = simulation.simulate(
                spec, settings, transport, run_id, listener, timeout, _as_typed(overrides)
            )
        run_folder.save(result, folder)
    return result, folder


def _as_typed(overrides: Overrides) -> Overrides:
    return replace(overrides, command=shlex.join(["collab-pac", *sys.argv[1:]]))


def _finished_status(folder: Path) -> int | None:
    try:
        saved = json.loads((folder / RESULT_FILE).read_bytes())
        went_well = all(Status(site["status"]).is_success for site in saved["sites"])
        return None if saved["model_sha256"] is None else 0 if went_well else 3
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _finish(result: RunResult, folder: Path, alone: RunResult | None = None) -> int:
    print_summary(result, alone)
    seed = "" if result.settings.algorithm == CERTIFY else f" (seed {result.settings.seed})"
    show(f"Saved in {folder}{seed}. Open report.html there for more.")
    if result.failure:
        say(f"{'' if isinstance(result.failure, WaitingError) else 'Error: '}{result.failure}")
    if result.resumable:
        say(f"To go on: collab-pac run --resume {shlex.quote(str(folder))}")
    return result.exit_status
