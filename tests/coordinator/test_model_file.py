import json

import numpy as np
import pytest

from collab_core._errors import InputError
from collab_core._learners.linear import fit_linear
from collab_core._learners.trees import fit_trees
from coordinator._predictor import Predictor
from tests.support import PERSONALIZED, as_rows, frame

ROWS = as_rows(frame(150))
PREDICTOR = Predictor(PERSONALIZED, {"a": fit_linear(ROWS), "b": fit_trees(ROWS)})


def load(tmp_path, text):
    (tmp_path / "model.json").write_text(text)
    return Predictor.load(tmp_path)


def test_a_saved_model_is_the_same_model(tmp_path):
    back = load(tmp_path, PREDICTOR.to_json())
    assert back.sha256 == PREDICTOR.sha256
    for site, model in PREDICTOR.by_site.items():
        assert np.array_equal(back.by_site[site].mistakes(ROWS), model.mistakes(ROWS))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda saved: saved.update(format=2), "Upgrade"),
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
    saved = json.loads(PREDICTOR.to_json())
    damage(saved)
    with pytest.raises(InputError, match=complaint):
        load(tmp_path, json.dumps(saved))


@pytest.mark.parametrize("text", ["", "[]", "{", "[" * 100_000], ids=len)
def test_a_file_that_is_no_model_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="malformed"):
        load(tmp_path, text)
