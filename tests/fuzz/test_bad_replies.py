"""Each check on a reply refuses something, in a message that names the site."""

import math
from dataclasses import replace

import numpy as np
import pytest

from collab_core.base.errors import PeerError
from collab_core.protocol.usage import Usage
from collab_core.protocol.v1 import model_pb2
from tests.fuzz.codecs import SIZE, asking, queries
from tests.fuzz.runs import LIAR, STUDIES, run
from tests.fuzz.wire import tapped, withhold


def put(path, value):
    """Sets a field, given as in "classes.0.rows". A function is given the old value."""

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


def in_shapes(change):
    def changed(data):
        change(trees := model_pb2.Trees.FromString(data))
        return trees.SerializeToString()

    return put("shapes.trees", changed)


LIES = [
    ("Describe", put("rows", 2**64 - 1), "more than 1,000,000,000 rows"),
    ("Describe", put("fresh.rows", SIZE + 1), "more than its table"),
    ("Describe", put("classes.0", "well"), "'well' twice"),
    ("Describe", put("columns.0.name", "dose"), "'dose' twice"),
    ("Describe", put("limits.max_message_bytes", 1), "accepts no message"),
    ("Describe", put("privacy.rho", 1e-200), "none that an owner can set"),
    ("Describe", put("privacy.dp_epsilon", math.nan), "none that an owner can set"),
    ("Describe", put("revision", 1), "share level or revision"),
    ("Describe", put("columns.0.format.range", []), "no range or categories for 'age'"),
    ("Usage", put("released", 1), "none that a ledger can have"),
    ("Usage", put("test", 2**64 - 1), "none that a ledger can have"),
    ("Sample", put("labels.levels.0", "other"), "class 'other'"),
    ("Sample", put("numeric_columns.0", "other"), "column 'other'"),
    ("Sample", put("numeric_columns.0", "dose"), "'dose' twice"),
    ("Sample", lambda m: m.ClearField("categorical_columns"), "lack the column 'ward'"),
    ("Sample", put("numbers", doubles(lambda cells: cells * 1e200)), "a number beyond"),
    ("Sample", lambda m: m.Clear(), "no rows"),
    ("Score", put("classes.0.label", "other"), "class 'other'"),
    ("Score", put("classes.0.rows", 2**64 - 1), "asked about 600"),
    ("Score", put("classes.0.mistakes", SIZE), "more mistakes than rows"),
    ("Score", put("false_alarms", lambda n: n + 1), "more false alarms"),
    ("Score", lambda m: m.ClearField("groups"), "not those asked for"),
    ("Score", put("groups.0.counts.0", SIZE), "more than its whole test"),
    ("Score", put("groups.0.counts.1", 0), "do not fit each other"),
    ("moments", put("coverage.rows", SIZE + 1), "asked about 600"),
    ("moments", put("coverage.next_stop", 2**64 - 1), "beyond any table"),
    ("moments", put("moments.classes.0.level", "other"), "class 'other'"),
    ("moments", lambda m: m.moments.classes.add(level="other"), "class that has no rows"),
    ("moments", put("moments.numeric.0.total", 1e300), "none that cells can have"),
    ("moments", put("moments.numeric.0.squares", math.nan), "none that cells can have"),
    ("moments", put("moments.summed", 1), "do not fit its rows"),
    ("moments", lambda m: m.moments.suppressed.append("other"), "did not declare"),
    ("derivatives", put("derivatives.rows", 1), "over 1 rows"),
    ("derivatives", put("derivatives.hessian", doubles(np.negative)), "no sum of squares"),
    ("derivatives", put("derivatives.hessian", doubles(lambda h: 2 * h)), "matrix does not fit"),
    ("derivatives", put("derivatives.loss", -1), "loss or gradient"),
    ("derivatives", put("derivatives.gradient.0", math.nan), "gradient does not fit"),
    ("derivatives", put("derivatives.curvature.0", SIZE / 2), "curvature"),
    ("held_out", put("held_out.counts.0", SIZE - 1), "other rows"),
    ("held_out", put("held_out.counts.1", 0), "do not fit each other"),
    ("held_out", put("held_out.counts", lambda c: [*c[-5:], *c[5:]]), "as their scores rise"),
    ("thresholds", put("thresholds.fitted_mistakes", SIZE), "more than its rows"),
    ("shapes", in_shapes(put("left.0", 0)), "not trees"),
    ("shapes", in_shapes(put("value.0", 0.123)), "not on the grid"),
    ("shapes", in_shapes(put("bias.0", 1)), "hold values"),
    ("leaf_sums", put("leaf_sums.gradients.0", math.nan), "does not fit its rows"),
    ("leaf_sums", put("leaf_sums.gradients", lambda g: [SIZE] * len(g)), "hold more"),
    ("noisy_score", withhold, "sums 0 rows"),
    ("noisy_score", put("noisy_score.cells.0", -3_000), "further from its rows"),
    ("noisy_leaf_sums", put("noisy_leaf_sums.cells", lambda c: [-(10**6)] * len(c)), "add up"),
    ("noisy_margins", put("noisy_margins.cells", lambda c: [SIZE] * len(c)), "add up"),
    ("validation", put("coverage.rows", SIZE - 1), "sums 599 rows"),
    ("validation", put("validation.auc", math.nan), "between 0 and 1"),
    ("validation", put("validation.auc_variance", 5e-324), "smaller than its rows allow"),
]


def ask(kind, lie, query=None):
    player, request = asking(query or queries().get(kind, queries()["noisy_score"]))
    with tapped([player], lambda found, message: lie(message) if found == kind else None) as sites:
        sites.describe()
        sites.exchange([("a", Usage("run") if kind == "Usage" else request)])


@pytest.mark.parametrize(("kind", "lie", "complaint"), LIES, ids=[f"{k} {c}" for k, _, c in LIES])
def test_a_bad_reply_is_refused(kind, lie, complaint):
    with pytest.raises(PeerError, match=rf"^a \(in memory\) sent a bad reply.*{complaint}"):
        ask(kind, lie)


def test_a_column_keeps_its_declared_kind():
    def swap(summary):
        summary.moments.numeric[0].column, summary.moments.categories[0].column = "ward", "age"

    with pytest.raises(PeerError, match="'age' is categorical in it, and was declared numeric"):
        ask("moments", swap)


def test_a_class_that_the_model_lacks_is_always_a_mistake():
    score = queries()["Score"]
    unaware = replace(score, model=replace(score.model, classes=("other", "well")))
    with pytest.raises(PeerError, match="never predicts"):
        ask("Score", put("classes.0.mistakes", 0), unaware)


def test_a_shape_is_no_deeper_than_was_asked():
    deeper = queries()["leaf_sums"].shapes.encoded
    with pytest.raises(PeerError, match="too deep"):
        ask("shapes", put("shapes.trees", deeper), replace(queries()["shapes"], depth=2))


def test_a_site_that_stops_summing_ends_the_run_with_its_bill():
    result = run(STUDIES["paper"], lambda kind, m: withhold(m) if kind == "held_out" else None)
    assert f"{LIAR} no longer sums rows" in str(result.failure)
    assert result.charges
