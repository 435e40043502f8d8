"""Damage to a run's journal or model gives a clear error, or the right answer."""

import json
from contextlib import suppress

import numpy as np
import pytest

from collab_core.base.errors import InputError
from coordinator.results.predictor import Predictor
from coordinator.run.journal import Journal
from tests.support import ROOT, here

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
