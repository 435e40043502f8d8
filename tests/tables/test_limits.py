"""Large and wide tables: refusals come early, and shortcuts change nothing."""

import gzip
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_core.base.errors import InputError
from collab_core.tables.cells.findings import ColumnFindings, Findings
from collab_core.tables.labelled import labelled
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources import delimited, unpacking
from player_node.state.loader import load_table
from tests.support import empty_state, frame, read_table

_CELLS = [
    "1",
    "2.5",
    "-3",
    "007",
    "1.250",
    "<5",
    "",
    ".",
    "NA",
    " 4",
    "e\u0301",
    "x",
    "a",
    '"q"',
    "1,5",
]


def test_a_compressed_file_is_measured_before_it_is_kept(tmp_path, monkeypatch):
    (path := tmp_path / "t.gz").write_bytes(gzip.compress(content := b"1,x\n" * 2**23, 1))
    monkeypatch.setattr(unpacking, "_KEPT_UNMEASURED", 2**10)
    monkeypatch.setattr(unpacking, "_BYTES_AT_ONCE", 2**10)
    assert unpacking.read_unpacked(path) == content
    monkeypatch.setattr(unpacking, "MAX_BYTES", len(content) - 1)
    tracemalloc.start()
    with pytest.raises(InputError, match="holds over"):
        unpacking.read_unpacked(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(content) / 8


def test_a_line_of_too_many_cells_is_refused_wherever_it_is(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,label\n1,x\n" + "1," * 20_000 + "x\n")
    with pytest.raises(InputError, match="line 3 has 20,001 columns"):
        read_table(path)


def test_options_of_any_length_reach_the_reading_process(tmp_path):
    table = frame(30).rename(lambda name: name if name == "label" else name * 15_000)
    table.write_csv(path := tmp_path / "t.csv")
    options = ReadOptions(columns=tuple(table.columns[:3]))
    loaded = load_table(path, "label", options, empty_state(tmp_path))
    assert set(loaded.rows.features.kinds()) == set(options.columns)


def outcome(path):
    try:
        table, warnings = read_table(path)
        reading = labelled(table, "label")
    except InputError as error:
        return str(error)
    features = reading.rows.features
    texts = {name: column.texts() for name, column in features.categorical.items()}
    return warnings, [*table.sheet.lines], reading.traits.to_json(), repr(features.numbers), texts


@given(st.data(), st.sampled_from(",;\t"))
def test_the_shortcuts_read_as_the_full_checks_do(tmp_path_factory, data, separator):
    kinds = [data.draw(st.lists(st.sampled_from(_CELLS), min_size=1, max_size=3)) for _ in "abl"]
    rows = data.draw(st.lists(st.tuples(*map(st.sampled_from, kinds)), min_size=1, max_size=8))
    odd = data.draw(st.sampled_from([[], [], [], [()], [("a", "b", "label")], [("1", "2")]]))
    path = tmp_path_factory.getbasetemp() / "shortcuts.csv"
    lines = [("a", "b", "label"), *rows[:2], *odd, *rows[2:]]
    path.write_text("".join(separator.join(line) + "\n" for line in lines))
    with (
        mock.patch.object(delimited, "plain_rows", return_value=None),
        mock.patch.object(ColumnFindings, "of", return_value=Findings(False, True, False)),
    ):
        in_full = outcome(path)
    assert outcome(path) == in_full
