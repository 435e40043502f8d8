"""When a ledger can no longer vouch for its untouched rows.

A test is valid only if its rows are a fair sample of the site's people. The untouched rows are
one, as long as the ledger knows which rows were touched, and chance alone decided that. Some
exports break this. The ledger is then in doubt: it counts every row as touched, so nothing can be
certified on untouched rows, and it tells the owner what would end the doubt.

A doubt is stored, and lasts through restarts and later exports until the owner declares a table
of new people. `doubt_after` has the rules.
"""

from dataclasses import dataclass
from enum import IntEnum

_LOOK_ALIKES = "So many rows are alike that the ledger cannot tell a new person from a touched row."
_SERVE_OTHER_PEOPLE = "Serve a table of other people, with --new-people."


class Doubt(IntEnum):
    """Ledgers store these numbers, so they must never change."""

    NONE = 0
    LOOK_ALIKES_KEPT_MATCHED = 1
    LOOK_ALIKES_TAKEN_AS_NEW = 2
    VISITS = 3
    LABELLED_FIRST = 4
    CELLS_CHANGED = 5  # never stored, since it ends when those rows are no longer served

    @property
    def explanation(self) -> str:
        cause, remedy = _CAUSES_AND_REMEDIES[self]
        return f"{cause} All count as touched, so nothing can be certified. {remedy}"


_CAUSES_AND_REMEDIES = {
    Doubt.LOOK_ALIKES_KEPT_MATCHED: (_LOOK_ALIKES, _SERVE_OTHER_PEOPLE),
    Doubt.LOOK_ALIKES_TAKEN_AS_NEW: (
        _LOOK_ALIKES,
        "If nobody here was in an earlier table, add --new-people.",
    ),
    Doubt.VISITS: (
        "Earlier runs touched single rows of what are now people with several, so the people who "
        "are left have fewer rows than most.",
        _SERVE_OTHER_PEOPLE,
    ),
    Doubt.LABELLED_FIRST: (
        "Earlier runs touched only rows that had labels, so those that are left are unlike most.",
        _SERVE_OTHER_PEOPLE,
    ),
    Doubt.CELLS_CHANGED: (
        "Over one row in 200 is gone, and the new rows may be those people with other cells. The "
        "rows that did not change are then no fair sample.",
        "If they are other people, start once more on this export, with --new-people. If not, "
        "serve the earlier export again. To take up corrections, serve it once with --id-column, "
        "and then this one with it.",
    ),
}


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What a node found when it compared an export with its ledger."""

    declared_new: bool  # the owner's word that nobody here was in an earlier table counts
    has_look_alikes: bool  # new people may equal touched rows whose own people have left
    has_budgets: bool  # rows have privacy budgets, so a doubtful match is kept, to be safe
    rows_were_visits: bool  # ids now show that touched rows were some people's many visits
    adds_unlabelled_rows: bool  # to a table that earlier runs saw only the labelled rows of


def doubt_after(before: Doubt, found: Findings) -> Doubt:
    """The first case that applies decides."""
    cases = [
        (found.adds_unlabelled_rows and not found.declared_new, Doubt.LABELLED_FIRST),
        (found.rows_were_visits, Doubt.VISITS),
        (found.declared_new, Doubt.NONE),
        (found.has_look_alikes and found.has_budgets, Doubt.LOOK_ALIKES_KEPT_MATCHED),
        (found.has_look_alikes, Doubt.LOOK_ALIKES_TAKEN_AS_NEW),
    ]
    return next((doubt for applies, doubt in cases if applies), before)
