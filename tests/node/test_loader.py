import polars as pl
import pytest

from collab_core._errors import InputError
from collab_core._streams import TableStream
from collab_core._tables.reader import Table
from player_node._loader import load_rows
from tests.support import frame


@pytest.mark.parametrize("columns", [["age", "spare"], ["ward"], ["age", "ward", "unrecorded"]])
def test_a_node_holds_exactly_what_the_reader_read(tmp_path, columns):
    table = frame(50).with_columns(unrecorded=pl.lit("NA")).select(*columns, "label")
    table.write_csv(path := tmp_path / "t.csv")
    both = (load_rows(path, "label"), Table.read(path, print).rows("label"))
    assert len({TableStream(rows, "label", 0).stream_id for rows in both}) == 1


def test_the_readers_errors_and_warnings_reach_the_owner(tmp_path, capfd):
    (path := tmp_path / "t.csv").write_text("a,label\n1,x\n2,\n")
    with pytest.raises(InputError, match="no column 'outcome'"):
        load_rows(path, "outcome")
    assert len(load_rows(path, "label")) == 1
    assert "1 row(s) have no label" in capfd.readouterr().err
