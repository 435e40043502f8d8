"""Starting and resuming a run on real nodes, with its journal in its folder."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from collab_core.base.errors import InputError, NotRealizableError, PeerError, UnreachableError
from collab_core.base.options import Given
from collab_core.protocol.usage import Finish
from collab_core.run.listener import Listener
from coordinator.network.driver import Network
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection
from coordinator.options.settings import CERTIFY, CUSTOM, Settings
from coordinator.predict.origin import Origin
from coordinator.predict.predictor import Predictor
from coordinator.results.result import RunResult
from coordinator.study import folder as run_folder
from coordinator.study.conduct import conduct
from coordinator.study.journal import Journal, damaged
from coordinator.study.preparation import Overrides


def start(
    connection: Connection,
    settings: Settings,
    overrides: Overrides,
    run_id: str,
    folder: Path,
    listener: Listener,
) -> RunResult:
    replaced = settings.replaces
    with run_folder.claimed(folder):
        header = {
            "run_id": run_id,
            "settings": asdict(settings)
            | {"replaces": replaced and str(Path(replaced).absolute())},
            "connection": connection.as_options(),
            "trained_in": overrides.origin.trained_in,
            "origin": overrides.origin.as_result(),
            "command": overrides.command,
        }
        if overrides.under_test:
            run_folder.save_model(replace(overrides.under_test, certified_at=()), folder)
        journal = Journal.create(folder, header)
        try:
            return _carry_on(connection, settings, overrides, journal, folder, listener)
        except Exception:
            if journal.is_empty:  # no row was touched, so there is nothing to go on with
                journal.discard()
                run_folder.discard_model(folder)
            raise


def resume(folder: Path, given: Given, listener: Listener) -> RunResult:
    """`given` may say anew how to reach the nodes."""
    if not Journal.exists(folder):
        raise InputError(
            f"{folder} holds no unfinished run. Either it finished, or it stopped before it "
            "touched a row and can simply be started again."
        )
    with run_folder.claimed(folder, resuming=True):
        journal = Journal.open(folder)
        stored = journal.header["connection"]
        if given.keys() & {"node", "sites", "expect"}:
            stored = {**stored, "node": None, "sites": None}
        connection = Connection.from_options({**stored, **given})
        saved = journal.header["settings"]
        if saved["algorithm"] == CUSTOM:
            raise InputError("A run with your own algorithm cannot be resumed. Start a new one.")
        try:
            settings = Settings.from_options(
                saved,
                algorithm=saved["algorithm"],
                recalibrate=bool(saved.get("recalibrate")),
                unseen=bool(saved.get("unseen", saved["algorithm"] == CERTIFY)),  # 0.4 assumed it
            )
            trained_in = journal.header["trained_in"]
            origin = Origin(None, trained_in, trained_in)
            if "origin" in journal.header:
                origin = Origin.from_result(journal.header["origin"])
        except (ValueError, LookupError, TypeError):
            raise damaged(folder) from None
        under_test = Predictor.load(folder) if settings.algorithm == CERTIFY else None
        overrides = Overrides(
            under_test=under_test, origin=origin, command=str(journal.header.get("command", ""))
        )
        return _carry_on(connection, settings, overrides, journal, folder, listener)


def _carry_on(
    connection: Connection,
    settings: Settings,
    overrides: Overrides,
    journal: Journal,
    folder: Path,
    listener: Listener,
) -> RunResult:
    with GrpcNetwork(connection, listener) as network:
        result = conduct(settings, network, journal.header["run_id"], listener, overrides, journal)
        resumable = bool(result.failure) and not isinstance(result.failure, NotRealizableError)
        result = replace(result, resumable=resumable, authenticated=bool(connection.credentials))
        run_folder.save(result, folder)
        if not resumable:
            journal.discard()
            finish(result, network)
    return result


def finish(result: RunResult, network: Network) -> None:
    """Let the nodes delete a run's stored replies. Only once nothing can ask for them again."""
    # A node that misses this only keeps more than it needs.
    with suppress(PeerError, UnreachableError):
        network.exchange([(s.name, Finish(result.run_id)) for s in result.sites if s.usage])
