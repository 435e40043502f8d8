"""Who asked a node for what, when, and what left it, from its ledger."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from collab_core.base.errors import InputError, listing
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.rows import Ints
from collab_core.protocol.policy import LEAST_USEFUL
from collab_core.protocol.promises import ONLY_SINCE
from collab_core.protocol.scope import Stock
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.release.budget import PrivacyBudget
from collab_core.site.roll import Roll
from collab_core.site.selection import Selector
from player_node.state.adoption import doubt_in_force, ledger_of
from player_node.state.label_log import Asked
from player_node.state.restoring import VOUCHED
from player_node.state.store import NodeState, state_to_read

_FORMAT = 1
_REFUSALS_SHOWN = 10
_WHAT_LEFT = {
    Action.SAMPLE: "rows",
    Action.SUM: "sums",
    Action.SCORE: "counts",
    Action.CERTIFY: "counts",
    Action.WATCH: "counts",
    Action.LABEL: "counts of labels",
    Action.CHOOSE: "nothing",
    Action.WEIGH: "counts",
}


def audit(state: Path, run_id: str | None) -> dict[str, Any]:
    """`samples` covers one run if it is named, else the node's whole life."""
    with state_to_read(state) as stored:
        history, refusals, tables = stored.history(), stored.log("refusals"), stored.log("tables")
        budgets, asked, answers = (
            stored.log("privacy"),
            stored.labels.asked(),
            stored.labels.answers(),
        )
        layouts, (ledger, roll) = stored.log("layouts"), _ledger_and_roll(stored)
    by_run: defaultdict[str, list[tuple[str, Entry]]] = defaultdict(list)
    for time, entry in history:
        if entry.action in _WHAT_LEFT:
            by_run[entry.run_id].append((time, entry))
    for its in asked:  # a run that still waits for its first labels has made no other entry
        by_run.setdefault(its.run_id, [])
    runs = {
        name: {
            "run_id": name,
            "started": requests[0][0] if requests else "waiting",
            "who": sorted({entry.who or "not recorded" for _, entry in requests}),
            "queries": sum(entry.queries for _, entry in requests),
            "labels": _labels([its for its in asked if its.run_id == name]),
            "samples": ledger.usage(name).bill.as_dict(),
        }
        for name, requests in by_run.items()
    }
    own = ledger if run_id is None else Ledger(ledger.entries_of(run_id))
    privacy = None
    if budgets:
        rows = np.arange(tables[-1]["rows"]) if roll is None else np.flatnonzero(roll.is_usable)
        privacy = _privacy(budgets[-1], ledger, own, rows)
    left = None if roll is None else Selector(roll, ledger, None).stock()
    if run_id is None:
        lifetime = {"samples": ledger.lifetime.as_dict(), "queries": ledger.queries}
        changes = [
            {"id": a.id, "label": a.label or None, "source": a.source or None}
            for a in answers
            if a.changes_used
        ]
        logs = {
            "left": left and left.to_json(),
            "cohorts": left and [cohort._asdict() for cohort in left.cohorts],
            "labels": _labels(asked),
            "changed_labels": changes,
            "runs": [*runs.values()],
            "refusals": refusals,
            "tables": tables,
            "restorations": [
                {"time": time, "vouched": entry == VOUCHED}
                for time, entry in history
                if entry.action is Action.RESTORE
            ],
            "layouts": [_layout(**stored) for stored in layouts],
        }
        return {"format": _FORMAT, **lifetime, "privacy": privacy, **logs}
    if run_id not in runs:
        raise InputError(
            f"No run {run_id!r} has touched this node's rows. Leave out --run to list those that "
            "have."
        )
    run, requests = runs[run_id], [_request(*request) for request in by_run[run_id]]
    totals = {name: run[name] for name in ("samples", "queries", "labels")}
    return {"format": _FORMAT, **totals, "privacy": privacy, "runs": [run], "requests": requests}


def audit_text(report: dict[str, Any]) -> str:
    events = [
        *(
            "{time}  a table of {rows:,} usable rows, {new_rows:,} of them new".format(**table)
            for table in report.get("tables", [])
        ),
        *(
            f"{its['time']}  restored from a backup, "
            + ("which the owner vouched for" if its["vouched"] else "and written off")
            for its in report.get("restorations", [])
        ),
        *(f"{layout['time']}  the layout was fixed" for layout in report.get("layouts", [])),
        *(
            f"{run['started']}  {run['run_id']}  {', '.join(run['who'])}  {_bill(run)}"
            for run in report["runs"]
        ),
        *(
            "{time}  refused {method} to {who}: {reason}".format(**refusal)
            for refusal in report.get("refusals", [])[-_REFUSALS_SHOWN:]
        ),
    ]
    requests = (
        "{time}    {action} rows {start:,} to {stop:,}: {left} left".format(**request)
        + (f", in {request['queries']:,} queries" if request["queries"] > 1 else "")
        for request in report.get("requests", [])
    )
    events.sort(key=lambda line: line.split()[0])
    totals = [f"Distinct rows in all: {_bill(report)}"]
    if left := report.get("left"):
        totals.append(f"Left: {Stock(**left)}.")
    if changes := report.get("changed_labels"):
        totals.append(
            f"Labels changed after a run had used them: {listing((c['id'] for c in changes), 20)}"
        )
    if privacy := report["privacy"]:
        totals += _privacy_text(privacy)
    return "\n".join([*events, *requests, *totals])


def _ledger_and_roll(state: NodeState) -> tuple[Ledger, Roll | None]:
    """A ledger from an earlier release gets its roll when its node starts."""
    entries = state.entries()
    if not state.log("reserves"):
        return Ledger(entries), None
    known = state.stored_rows()
    doubt = doubt_in_force(state.doubt(entries, known), entries, known)
    return ledger_of(entries, known, doubt), known.roll(state.reserve)


def _labels(asked: list[Asked]) -> dict[str, int] | None:
    return {"total": len(asked), "rounds": len({its.worklist for its in asked})} if asked else None


def _layout(time: str, reading: str) -> dict[str, Any]:
    fixed = FixedReading.from_json(reading)
    return {"time": time, "classes": fixed.classes, **asdict(fixed.layout)}


def _privacy(given: dict[str, Any], whole: Ledger, counted: Ledger, rows: Ints) -> dict[str, Any]:
    """What the `counted` entries have spent, and what the `whole` ledger has left."""
    budget = given["dp_epsilon"], given["dp_delta"]
    told, used = (
        PrivacyBudget(*budget, whole).privacy(rows),
        PrivacyBudget(*budget, counted).used(rows),
    )
    return {
        "dp_epsilon": told.dp_epsilon,
        "dp_delta": told.dp_delta,
        "spent": used.spent,
        "dp_epsilon_if_peers_collude": used.if_peers_collude,
        "share_left": told.rho_left / told.rho,
        "spent_rows": told.spent_rows,
        "covers_whole_ledger": not told.partial,
    }


def _privacy_text(privacy: dict[str, Any]) -> Iterator[str]:
    yield "The most that a row has used is {spent:.4g} of dp-epsilon {dp_epsilon:g}.".format(
        **privacy
    )
    if (colluding := privacy["dp_epsilon_if_peers_collude"]) > privacy["spent"]:
        yield f"If all its peers colluded with the coordinator, that would be {colluding:.4g}."
    share = math.floor(100 * privacy["share_left"])
    left = "all their budget left" if share == 100 else f"at least {share}% of their budget left"
    if spent := privacy["spent_rows"]:
        others = f" The others have {left}." if share >= 100 * LEAST_USEFUL else ""
        yield f"{spent:,} rows are spent, and runs leave them out.{others}"
    else:
        yield f"All rows have {left}. (Dp-epsilon grows more slowly than the budget is used.)"
    if not privacy["covers_whole_ledger"]:
        yield f"But {ONLY_SINCE}"


def _request(time: str, entry: Entry) -> dict[str, Any]:
    return {
        "time": time,
        "who": entry.who or None,
        "action": entry.action,
        "start": entry.span.start,
        "stop": entry.span.stop,
        "left": ("noisy " if "cost" in entry.note else "") + _WHAT_LEFT[entry.action],
        "model_sha256": entry.model_sha256 or None,
        "queries": entry.queries,
    }


def _bill(totals: dict[str, Any]) -> str:
    form = "{total:,} touched ({train:,} train, {test:,} test), {released:,} released"
    queries = "1 query" if totals["queries"] == 1 else f"{totals['queries']:,} queries"
    labels = (
        "; {total:,} labels asked for, in {rounds} worklist(s)".format(**totals["labels"])
        if totals["labels"]
        else ""
    )
    return f"{form.format(**totals['samples'])}, in {queries}{labels}"
