"""A model, codebook or worklist, changed once: it is refused by its name, or it can be used."""

import json
import tomllib
from datetime import UTC, date, datetime, time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit

from collab_core.base.errors import InputError
from collab_core.data.formats import ColumnFormat
from collab_core.data.worklist_form import IMPOSSIBLE, Form, id_key
from collab_core.tables.codebook.codebook import read_codebook
from collab_core.tables.worklist import read_answers
from coordinator.predict.predictor import Predictor
from tests.fuzz.mutations import mutate_bytes, mutate_tree
from tests.fuzz.runs import honest
from tests.support import ROOT

_CODEBOOK = """
format = 1
drafted = false
decimal = "comma"
dates = "dmy"
missing = ["-99", 999]
id = "person"
[label]
name = "label"
spellings = ["outcome"]
classes = { ill = ["1", true], well = "0" }
[columns]
age = { kind = "number", unit = "years", range = [0, 120], decimal = "point", missing = 0 }
seen = { kind = "date", range = [2020-01-01, 2029-12-31], dates = "mdy" }
hour = { kind = "time", range = [0, 24.0] }
ward = { categories = ["east", "west", 3], spellings = ["unit"] }
notes = { kind = "unused" }
"""
_TOML_VALUES = [date.min, date.max, datetime.max.replace(tzinfo=UTC), time(), [1, 0], {"a": {}}]
_TOML_VALUES += ["date", "category", "unused", "false", "\u200b"]


def _read(reader, content):
    """None if it is refused."""
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "file").write_bytes(content)
        try:
            return reader(path)
        except InputError as error:
            if str(path) not in str(error):
                raise
    return None


@cache
def _model_files():
    stored = [ROOT / f"tests/stored/{name}/model.json" for name in ("format-1", "format-2")]
    return [honest("counts")[0].predictor.to_json().encode(), *map(Path.read_bytes, stored)]


def a_model_file(rng, log):
    """One from 0.3 has the same models. One from this release is the same in every respect."""
    content = rng.choice(_model_files())
    mutate_tree(saved := json.loads(content), rng, [None, [[]], {"a": 0}])
    changed = rng.choice([json.dumps(saved).encode(), mutate_bytes(content, rng)])
    log(f"{changed!r:.300}")
    if found := _read(Predictor.load, changed):
        right = _read(Predictor.load, content)
        assert found.sha256 == right.sha256
        assert found.to_json() == right.to_json() or not right.readings


def a_codebook(rng, log):
    """What it states can go into a description or a model, and come back."""
    mutate_tree(book := tomllib.loads(_CODEBOOK), rng, _TOML_VALUES)
    changed = rng.choice([tomlkit.dumps(book).encode(), mutate_bytes(_CODEBOOK.encode(), rng)])
    log(repr(changed))
    if found := _read(read_codebook, changed):
        for stated in found.formats.values():
            assert ColumnFormat.from_json(json.loads(json.dumps(stated.to_json()))) == stated
            assert all(stated.categories), "a category has no name"


def a_worklist(rng, log):
    """Whatever is typed, only classes of ids that were asked about are taken from it."""
    form = Form("id", "label", {"ill": ["1"], "well": []}, ["007", "008", "a-9"])
    typed = rng.choice([",", ";", "\t"]).join(["id", "label\n007", "ILL\n8", "?\nA-9", "well\n"])
    changed = mutate_bytes(typed.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])), rng)
    log(repr(changed))
    asked = set(map(id_key, form.ids))
    answers = _read(lambda path: read_answers(path, form, asked), changed)
    assert answers.labels.keys() <= asked
    assert set(answers.labels.values()) <= {*form.classes, IMPOSSIBLE}
