"""What `demo`, `simulate` and `run` do, once their options are read. Each gives an exit status."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from collab_core._modes import Mode
from collab_core._recipes import Recipe
from collab_core._terminal import say, warn
from collab_core._wire.channels import Address
from coordinator import _folder, _simulation
from coordinator._demos import Demo
from coordinator._grpc_network import GrpcNetwork
from coordinator._listener import Listener
from coordinator._progress import showing_progress
from coordinator._result import Result
from coordinator._run import conduct, new_run_id
from coordinator._settings import AlgorithmName, Settings, Transport
from coordinator._summary import print_summary

_Work = Callable[[str, Listener], Result]  # given a run id and a listener


def run(addresses: Sequence[Address], settings: Settings, timeout: float, out: Path | None) -> int:
    def work(run_id: str, listener: Listener) -> Result:
        with GrpcNetwork(addresses, timeout, warn) as network:
            return conduct(settings, network, run_id, listener)

    return _finish(*_perform(work, out))


def simulate(
    recipe: Recipe, settings: Settings, transport: Transport, timeout: float, out: Path | None
) -> int:
    def work(run_id: str, listener: Listener) -> Result:
        return _simulation.simulate(recipe, settings, transport, run_id, listener, timeout)

    return _finish(*_perform(work, out))


def demo(task: Demo, seed: int, out: Path | None) -> int:
    recipe = Recipe(task.source, seed, holdout=task.holdout)
    settings = Settings(task.epsilon, seed, mode=task.mode, learner=task.learner)

    def work(run_id: str, listener: Listener) -> Result:
        say(f"{task.story}\nEach site is a gRPC node on this machine. Target: {task.epsilon:.0%}.")
        return _simulation.simulate(recipe, settings, Transport.GRPC, run_id, listener)

    result, folder = _perform(work, out)
    if result.failure:
        return _finish(result, folder)
    say("For comparison, each site now learns from its own rows alone.")
    by_itself = replace(settings, mode=Mode.PERSONALIZED, algorithm=AlgorithmName.ALONE)
    with showing_progress() as listener:
        alone = _simulation.simulate(recipe, by_itself, Transport.MEMORY, "alone", listener)
    return _finish(result, folder, alone)


def _perform(work: _Work, out: Path | None) -> tuple[Result, Path]:
    run_id = new_run_id()
    folder = out or Path("runs", run_id)
    with _folder.claimed(folder):
        with showing_progress() as listener:
            result = work(run_id, listener)
        _folder.save(result, folder)
    return result, folder


def _finish(result: Result, folder: Path, alone: Result | None = None) -> int:
    print_summary(result, alone)
    print(f"Saved in {folder} (seed {result.settings.seed}).")
    if result.failure:
        say(f"Error: {result.failure}")
    return result.exit_status
