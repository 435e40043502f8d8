"""What a node was asked and what left it, from its ledger."""

from pathlib import Path
from typing import Any

from collab_core._errors import InputError
from collab_core._ledger import Ledger
from player_node._state import read_history

_FORMAT = 1


def audit(state: Path, run_id: str | None) -> dict[str, Any]:
    """`samples` covers one run if it is named, else the node's whole life."""
    history = read_history(state)
    ledger = Ledger(entry for _, entry in history)
    runs: dict[str, dict[str, Any]] = {}
    for time, entry in history:
        if entry.run_id not in runs:
            samples = ledger.usage(entry.run_id).bill.as_dict()
            runs[entry.run_id] = {"run_id": entry.run_id, "started": time, "samples": samples}
    if run_id is None:
        return {"format": _FORMAT, "samples": ledger.lifetime.as_dict(), "runs": [*runs.values()]}
    if run_id not in runs:
        raise InputError(
            f"No run {run_id!r} has touched this node's rows. Leave out --run to list those that "
            "have."
        )
    requests = [
        {"time": time, "action": entry.action, "start": entry.span.start, "stop": entry.span.stop}
        for time, entry in history
        if entry.run_id == run_id
    ]
    run = runs[run_id]
    return {"format": _FORMAT, "samples": run["samples"], "runs": [run], "requests": requests}


def audit_text(report: dict[str, Any]) -> str:
    lines = [
        f"{run['started']}  {run['run_id']}  {_bill(run['samples'])}" for run in report["runs"]
    ]
    lines += [
        "{time}    {action} rows {start:,} to {stop:,}".format(**request)
        for request in report.get("requests", [])
    ]
    return "\n".join([*lines, f"Distinct rows in all: {_bill(report['samples'])}"])


def _bill(samples: dict[str, int]) -> str:
    return "{total:,} touched ({train:,} train, {test:,} test), {released:,} released".format(
        **samples
    )
