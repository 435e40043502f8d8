"""Damage to a run's journal or model gives a clear error, or the right answer."""

import json
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from collab_core.base.errors import InputError
from coordinator.predict.predictor import Predictor
from coordinator.study.journal import Journal
from tests.support import PERSONALIZED, ROOT, frame, here, learn, table_player

STORED = ROOT / "tests/stored"


def with_one_bit_changed(whole):
    rng = np.random.default_rng(1)
    for place in range(len(whole)):
        changed = bytearray(whole)
        changed[place] ^= 1 << rng.integers(8)
        yield changed


def test_any_change_to_a_journal_is_noticed(tmp_path):
    header, *lines = map(json.loads, (STORED / "format-2/journal.jsonl").read_text().splitlines())
    del header["format"]
    journal, path = Journal.create(tmp_path, header), tmp_path / "journal.jsonl"
    for line in lines:
        journal._append(line)
    whole, errors = path.read_bytes(), []
    assert Journal.open(tmp_path).all_spends() == journal.all_spends() != []
    for changed in with_one_bit_changed(whole[:-1]):
        path.write_bytes(changed + b"\n")
        try:
            assert Journal.open(tmp_path)._lines == journal._lines
        except InputError as error:
            errors.append(str(error))
    assert len(errors) > 0.99 * len(whole)
    assert all("journal.jsonl" in error for error in errors)


@pytest.mark.parametrize("key", ["connection", "settings", "algorithm", "trained_in", "stream_id"])
def test_a_damaged_journal_of_0_3_is_named(tmp_path, key):
    text = (STORED / "format-2/journal.jsonl").read_text()
    (tmp_path / "journal.jsonl").write_text(text.replace(f'"{key}"', '"other"'))
    done = here("collab-pac run --resume .", tmp_path)
    assert (done.returncode, "journal.jsonl is damaged" in done.stderr) == (2, True)


def test_a_damaged_model_is_refused_or_is_the_same_model(tmp_path):
    right = Predictor.load(STORED / "format-2").sha256
    for changed in with_one_bit_changed((STORED / "format-2/model.json").read_bytes()):
        (tmp_path / "model.json").write_bytes(changed)
        with suppress(InputError):
            assert Predictor.load(tmp_path).sha256 == right


@pytest.fixture(scope="module")
def trained():
    sites = [table_player(name, frame(1_500, seed)) for seed, name in enumerate(["Ash", "Elm"])]
    predictor = learn(sites, mode=PERSONALIZED).predictor
    assert all([predictor.readings, predictor.calibrations, predictor.certified_at])
    assert predictor.by_site["Ash"].case.is_ignored
    return predictor


def loaded(folder, content):
    (folder / "model.json").write_bytes(content)
    return Predictor.load(folder).to_json()


@pytest.mark.parametrize("lacking", [{}, {"readings": {}, "calibrations": {}}], ids=["3", "2"])
def test_a_change_of_case_or_digit_in_a_model_of_this_release_is_noticed(
    trained, tmp_path, lacking
):
    whole = replace(trained, **lacking).to_json().encode()
    right = loaded(tmp_path, whole)
    for word in re.finditer(rb"(?<![\w.])\w", whole):
        changed = bytearray(whole)
        changed[word.start()] ^= 1 if word[0].isdigit() else 32
        with suppress(InputError):
            assert loaded(tmp_path, changed) == right


def test_a_model_of_this_release_cannot_pass_for_an_older_one(trained, tmp_path):
    saved = json.loads(trained.to_json())
    del saved["content_sha256"]
    for found in (2, 3):
        with pytest.raises(InputError, match="does not match its hash"):
            loaded(tmp_path, json.dumps(saved | {"format": found}).encode())


def test_a_reformatted_model_is_the_same_model(trained, tmp_path):
    text = json.dumps(json.loads(trained.to_json()), indent="\t", sort_keys=True)
    assert ".0,\n" in text
    text = text.replace(".0,\n", ",\n").replace("\n", "\r\n")
    right = loaded(tmp_path, trained.to_json().encode())
    assert json.loads(loaded(tmp_path, text.encode("utf-8-sig"))) == json.loads(right)
