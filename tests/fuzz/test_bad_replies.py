"""Each check on a reply refuses something, in a message that names the site."""

import math
import re

import numpy as np
import pytest

from collab_core.base.errors import PeerError
from collab_core.protocol.statistics.statistic import COUNT
from tests.fuzz.codecs import SIZE, asking
from tests.fuzz.runs import LIAR, STUDIES, run
from tests.fuzz.wire import tapped


def put(path, value):
    """Sets a field, given as in "columns.0.name". A function is given the old value."""

    def change(message):
        *steps, last = path.split(".")
        for step in steps:
            message = message[int(step)] if step.isdigit() else getattr(message, step)
        old = message[int(last)] if last.isdigit() else getattr(message, last)
        new = value(old) if callable(value) else value
        if last.isdigit():
            message[int(last)] = new
        elif isinstance(new, list):
            old[:] = new
        else:
            setattr(message, last, new)

    return change


def doubles(change):
    return lambda data: change(np.frombuffer(data, "<f8")).tobytes()


def shifted(shifts):
    """Adds to some cells, by their places."""

    def changed(data):
        cells = np.frombuffer(data, "<i8").copy()
        cells[list(shifts)] += list(shifts.values())
        return cells.tobytes()

    return put("data", changed)


def every_cell(value):
    return put("data", lambda data: np.full(len(data) // 8, value, "<i8").tobytes())


LIES = [
    ("Describe", put("rows", 2**64 - 1), "more than 1,000,000,000 rows"),
    ("Describe", put("stream_id", ""), "no stream"),
    ("Describe", put("stock.untouched", SIZE + 1), "more rows left than its table"),
    ("Describe", put("supply.scope.spare", 5), "spare rows"),
    ("Describe", put("supply.scope.claim_cohort", 1), "cohort that it lacks"),
    ("Describe", put("classes.0", "well"), "'well' twice"),
    ("Describe", put("columns.0.name", "dose"), "'dose' twice"),
    ("Describe", put("limits.max_message_bytes", 1), "accepts no message"),
    ("Describe", put("privacy.rho", 1e-200), "none that an owner can set"),
    ("Describe", put("privacy.dp_epsilon", math.nan), "none that an owner can set"),
    ("Describe", put("privacy.rho_left", 100), "none that an owner can set"),
    ("Describe", put("privacy.spent_rows", SIZE + 1), "more spent rows than rows"),
    ("Describe", put("share", 1), "noise or masks, and shares rows"),
    ("Describe", put("peering.min_honest", 4), "none that an owner can list"),
    ("Describe", lambda m: m.peering.keys.pop("a"), "none that an owner can list"),
    ("Describe", put("columns.0.range", [1, 0]), "range is empty or endless"),
    ("Describe", put("columns.0.range", [0, math.inf]), "range is empty or endless"),
    ("Describe", put("columns.3.levels", ["east", "east"]), "'east' twice"),
    ("Usage", put("privacy.spent", math.nan), "account of privacy"),
    ("Usage", put("privacy.share_left", 2), "account of privacy"),
    ("Usage", put("released", 1), "none that a ledger can have"),
    ("Usage", put("test", 2**64 - 1), "none that a ledger can have"),
    ("Sample", put("labels.levels.0", "other"), "class 'other'"),
    ("Sample", put("numeric_columns.0", "other"), "column 'other'"),
    ("Sample", put("numeric_columns.0", "dose"), "'dose' twice"),
    ("Sample", lambda m: m.ClearField("categorical_columns"), "lack the column 'ward'"),
    ("Sample", put("numbers", doubles(lambda cells: cells * 1e200)), "a number beyond"),
    ("Sample", lambda m: m.Clear(), "no rows"),
]
# A test's cells here: four kinds of row in all, five in each of three groups, and two classes.
EXACT_LIES = [
    ("mistakes", put("data", lambda data: data[8:]), "do not fit the request"),
    ("mistakes", shifted({0: -1}), "further from its rows"),
    ("mistakes", shifted({2: SIZE}), "further from its rows"),
    ("mistakes", shifted({1: 1}), "add up"),
    ("mistakes", shifted({4: 1}), "add up"),
    ("mistakes", shifted({4: -1, 6: 1}), "add up"),
    ("mistakes", shifted({-1: 1}), "add up"),
    ("margins", shifted({0: COUNT}), "add up"),
    ("histograms", shifted({1: -COUNT, -1: COUNT}), "add up"),
    ("gradient", every_cell(-(2**63)), "further from its rows"),
    ("curvature", every_cell(2**50), "further from its rows"),
    ("curvature", every_cell(-1), "no sum of squares"),
    ("residuals", shifted({0: -1}), "further from its rows"),
    ("residuals", every_cell(SIZE * 2**19), "add up"),
]
NOISY_LIES = [
    ("mistakes", shifted({0: -3_000}), "further from its rows"),
    ("margins", every_cell(SIZE * COUNT), "add up"),
    ("histograms", every_cell(0), "add up"),
    ("gradient", every_cell(2**62), "further from its rows"),
    ("residuals", every_cell(-(2**26)), "add up"),
]
ALL_LIES = [("exact", *lie) for lie in EXACT_LIES] + [("noisy", *lie) for lie in LIES + NOISY_LIES]


@pytest.mark.parametrize(
    ("release", "kind", "lie", "complaint"),
    ALL_LIES,
    ids=[f"{release} {kind} {complaint}" for release, kind, _, complaint in ALL_LIES],
)
def test_a_bad_reply_is_refused(release, kind, lie, complaint):
    player, request = asking(kind, release)
    with (
        tapped([player], lambda found, message: lie(message) if found == kind else None) as sites,
        pytest.raises(PeerError, match=rf"^a \(in memory\) sent a bad reply.*{complaint}"),
    ):
        sites.describe() and sites.exchange([("a", request)])


@pytest.mark.parametrize(
    ("kind", "lie", "complaint"),
    [
        ("gradient", every_cell(0), f"masked replies of {LIAR}, Elm.* no possible total"),
        ("Join", put("signature", b"other"), f"Elm.*a key that '{LIAR}' did not sign"),
        ("Join", put("public_key", b""), f"{LIAR}.*its own key"),
    ],
    ids=["cells", "signature", "key"],
)
def test_a_lie_under_masks_ends_the_run_with_its_bill(kind, lie, complaint):
    result = run(STUDIES["masked summaries"], lambda found, m: lie(m) if found == kind else None)
    assert re.search(complaint, str(result.failure))
    assert result.charges
