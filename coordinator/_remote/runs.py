"""Starting and resuming a run on real nodes, with its journal in its folder."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from collab_core._errors import InputError, NotRealizableError
from coordinator import _folder
from coordinator._journal import Journal
from coordinator._listener import Listener
from coordinator._predictor import Predictor
from coordinator._preparation import Method
from coordinator._remote.connection import Connection
from coordinator._remote.network import GrpcNetwork
from coordinator._result import Result
from coordinator._run import conduct
from coordinator._settings import CERTIFY, CUSTOM, Settings


def start(
    connection: Connection,
    settings: Settings,
    method: Method,
    run_id: str,
    folder: Path,
    listener: Listener,
) -> Result:
    with _folder.claimed(folder):
        header = {
            "run_id": run_id,
            "settings": asdict(settings),
            "connection": connection.as_options(),
            "trained_in": method.trained_in,
        }
        if method.under_test:
            _folder.save_model(replace(method.under_test, certified_at=()), folder)
        journal = Journal.create(folder, header)
        try:
            return _carry_on(connection, settings, method, journal, folder, listener)
        except Exception:
            if journal.is_empty:  # no row was touched, so there is nothing to go on with
                journal.discard()
                _folder.discard_model(folder)
            raise


def resume(folder: Path, given: Mapping[str, Any], listener: Listener) -> Result:
    """`given` may say anew how to reach the nodes."""
    if not Journal.exists(folder):
        raise InputError(
            f"{folder} holds no unfinished run. Either it finished, or it stopped before it "
            "touched a row and can simply be started again."
        )
    with _folder.claimed(folder, resuming=True):
        journal = Journal.open(folder)
        stored = journal.header["connection"]
        if given.keys() & {"node", "sites", "expect"}:
            stored = {**stored, "node": None, "sites": None}
        connection = Connection.from_options({**stored, **given})
        saved = journal.header["settings"]
        if saved["algorithm"] == CUSTOM:
            raise InputError("A run with your own algorithm cannot be resumed. Start a new one.")
        settings = Settings.from_options(saved, algorithm=saved["algorithm"])
        under_test = Predictor.load(folder) if settings.algorithm == CERTIFY else None
        method = Method(under_test=under_test, trained_in=journal.header["trained_in"])
        return _carry_on(connection, settings, method, journal, folder, listener)


def _carry_on(
    connection: Connection,
    settings: Settings,
    method: Method,
    journal: Journal,
    folder: Path,
    listener: Listener,
) -> Result:
    with GrpcNetwork(connection, listener) as network:
        result = conduct(settings, network, journal.header["run_id"], listener, method, journal)
    resumable = result.failure is not None and not isinstance(result.failure, NotRealizableError)
    result = replace(result, resumable=resumable, authenticated=bool(connection.credentials))
    _folder.save(result, folder)
    if not resumable:
        journal.discard()
    return result
