import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collab_core.base.errors import InputError
from collab_core.learners.logistic.design import Curve
from collab_core.learners.logistic.learner import Logistic
from collab_core.learners.logistic.linear import fit_linear
from collab_core.learners.trees.from_rows import fit_trees
from coordinator.predict.predictor import Predictor
from tests.support import PERSONALIZED, as_rows, frame, ignoring_case

ROWS = as_rows(frame(150))
PREDICTOR = Predictor(PERSONALIZED, {"a": fit_linear(ROWS), "b": fit_trees(ROWS)})


def load(tmp_path, text):
    (tmp_path / "model.json").write_text(text)
    return Predictor.load(tmp_path)


def as_0_3_wrote(predictor):
    saved = json.loads(predictor.to_json())
    del saved["content_sha256"]
    return saved


def test_a_saved_model_is_the_same_model(tmp_path):
    back = load(tmp_path, PREDICTOR.to_json())
    assert back.sha256 == PREDICTOR.sha256
    for site, model in PREDICTOR.by_site.items():
        assert np.array_equal(back.by_site[site].failures(ROWS), model.failures(ROWS))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda saved: saved.update(format=5), "Upgrade"),
        (lambda saved: saved.update(sites={"a": 1, "b": 0}), "does not match its hash"),
        (lambda saved: saved["models"][0]["linear"].update(bias=[0, 1]), "does not match its hash"),
        (lambda saved: saved["models"][1]["trees"]["left"].__setitem__(0, 0), "cycle"),
        (lambda saved: saved["models"][0].update(code="print()"), "malformed"),
        (lambda saved: saved.update(mode="centralized"), "malformed"),
        (lambda saved: saved.update(sites={}), "malformed"),
        (lambda saved: saved.update(sites={"a": 7}), "malformed"),
        (lambda saved: saved.update(models=[3]), "malformed"),
        (lambda saved: saved.pop("models"), "malformed"),
    ],
)
def test_an_altered_model_is_refused(tmp_path, damage, complaint):
    saved = as_0_3_wrote(PREDICTOR)
    damage(saved)
    with pytest.raises(InputError, match=complaint):
        load(tmp_path, json.dumps(saved))


def test_letter_case_is_outside_the_hash_only_if_the_model_ignores_it(tmp_path):
    caseless = Predictor(PERSONALIZED, {"a": ignoring_case(Logistic(Curve.SPLINE)(ROWS))})
    text = json.dumps(as_0_3_wrote(caseless))
    assert (json.loads(text)["format"], json.loads(PREDICTOR.to_json())["format"]) == (2, 1)
    assert load(tmp_path, text.replace("east", "East")).sha256 == caseless.sha256
    for altered in (
        caseless.to_json().replace("east", "East"),
        json.dumps(as_0_3_wrote(PREDICTOR)).replace("east", "East"),
        text.replace('"caseless": true', '"caseless": false'),
        text.replace('"knot": ', '"knot": 1', 1),
    ):
        with pytest.raises(InputError, match="does not match its hash"):
            load(tmp_path, altered)


SAVED = json.dumps(as_0_3_wrote(PREDICTOR))  # a digest would keep edits from the parser
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(max_examples=150)
@given(st.lists(st.integers(0, 99), min_size=1, max_size=6), values)
def test_any_edit_gives_the_same_model_or_a_clear_error(tmp_path_factory, path, value):
    saved = inner = json.loads(SAVED)
    for step in path:
        if not (isinstance(inner, dict | list) and inner):
            break
        outer, keys = inner, list(inner) if isinstance(inner, dict) else range(len(inner))
        inner = outer[key := keys[step % len(keys)]]
    outer[key] = value
    with contextlib.suppress(InputError):
        assert load(tmp_path_factory.getbasetemp(), json.dumps(saved)).sha256 == PREDICTOR.sha256


@pytest.mark.parametrize("text", ["", "[]", "{", "[" * 100_000], ids=len)
def test_a_file_that_is_no_model_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="malformed"):
        load(tmp_path, text)
