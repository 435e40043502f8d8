"""Archives, JSON and spreadsheets are read, and any other file is refused by what it is."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import polars as pl
import pytest
import xlsxwriter
import xlwt

from collab_core.base.errors import InputError
from collab_core.tables.cells.notation import parse_times
from collab_core.tables.sources import unpacking
from collab_core.tables.sources.sources import open_source
from tests.support import frame, here
from tests.tables.forms import cells

CSV = b"a,label\n1.5,x\n,y\n"
CELLS = {"a": ["1.5", None], "label": ["x", "y"]}
OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


@pytest.fixture
def read(tmp_path):
    def table(content):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return cells(tmp_path / "t")

    return table


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, inside in files.items():
            archive.writestr(name, inside)
    return content.getvalue()


def tarred():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))
    return content.getvalue()


def locked():
    content = bytearray(zipped({"t.csv": CSV}))
    content[content.index(b"PK\x01\x02") + 8] |= 1
    return bytes(content)


def xls(rows=(("a", "label"), (1.5, "x"), (None, "y")), number_format="General"):
    page = (book := xlwt.Workbook()).add_sheet("visits")
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            page.write(i, j, cell, xlwt.easyxf(num_format_str=number_format))
    book.save(content := io.BytesIO())
    return content.getvalue()


def xlsx(rows=(("a", "label"), (1.5, "x"), (None, "y")), number_format="General"):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        page, style = book.add_worksheet(), book.add_format({"num_format": number_format})
        for i, row in enumerate(rows):
            page.write_row(i, 0, row, style)
    return content.getvalue()


READ = {
    "bz2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zip": zipped({"t.csv": CSV}),
    "zip from a Mac": zipped({"d/": "", "d/t": CSV, "d/.DS_Store": "", "__MACOSX/d/._t": ""}),
    "zip of a gzip": zipped({"t.csv.gz": gzip.compress(CSV)}),
    "zip of a workbook": zipped({"t.xlsx": xlsx()}),
    "xls": xls(),
    "json": '\ufeff [\n {"a": 1.5, "label": "x"},\n {"label": "y", "a": null}]',
    "json lines": '{"a": 1.5, "label": "x"}\r\n\r\n{"label": "y"}\r\n',
    "json in utf-16": '[{"a": 1.5, "label": "x"}, {"label": "y"}]'.encode("utf-16"),
}
REFUSED = {
    "zip of 2 files: 'a.csv', 'b.csv'": zipped({"a.csv": CSV, "b.csv": CSV}),
    "empty zip": zipped({}),
    "zip that is locked": locked(),
    "Word or PowerPoint": zipped({"[Content_Types].xml": "", "word/document.xml": ""}),
    "packed over 3 times": gzip.compress(bz2.compress(gzip.compress(lzma.compress(CSV)))),
    "damaged bzip2": bz2.compress(CSV)[:-9],
    "damaged xz": lzma.compress(CSV)[:-20],
    "tar archive": tarred(),
    "cannot be read": xls()[:-200],
    "Office document": OFFICE + "WordDocument".encode("utf-16-le"),
    "locked with a password": OFFICE + "EncryptedPackage".encode("utf-16-le"),
    "Arrow or Feather": pl.DataFrame(CELLS).write_ipc(None).getvalue(),
    "Python pickle": pickle.dumps(CELLS),
    "PDF": b"%PDF-1.7\n",
    "XML or HTML": "<html><table><tr><td>a</td></tr></table></html>",
    "nested JSON: 'a' holds": '[{"a": {"b": 1}, "label": "x"}]',
    "nested JSON: 'data' holds": '{"data": [{"a": 1}]}',
    "is nested JSON. Export": "[" * 100_000,
    "JSON, but not records": "[[1, 2], [3, 4]]",
    "not records with named values": '["a", "label"]\n[1, "x"]\n',
    "line 2: the JSON is broken": '{"a": 1}\n{"a": ',
    "has 'a' twice": '{"a": 1, "a": 2}',
    "no character": '{"a": "\\ud800"}',
    "has no rows": "[]",
}


@pytest.mark.parametrize("form", READ)
def test_it_reads_as_the_csv_does(read, form):
    assert read(READ[form]) == read(CSV) == CELLS


@pytest.mark.parametrize("complaint", REFUSED)
def test_it_is_refused_by_what_it_is(read, complaint):
    with pytest.raises(InputError, match=complaint):
        read(REFUSED[complaint])


@pytest.mark.parametrize("name", ["[age]", "[2024]", "{a}", "BZh1", "ORCID", "<5", "RDX2"])
def test_a_header_that_starts_like_another_format_is_still_a_header(read, name):
    assert read(f"{name},label\n1,x\n") == {name: ["1"], "label": ["x"]}


def test_json_keeps_each_digit(read):
    assert read('{"id": 12345678901234567890, "b": true}') == {
        "id": ["12345678901234567890"],
        "b": ["true"],
    }


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress, lambda c: zipped({"t": c})])
def test_unpacking_stops_at_the_size_limit(read, monkeypatch, pack):
    monkeypatch.setattr(unpacking, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="holds over"):
        read(pack(CSV * 10_000))


@pytest.mark.parametrize("name", ["north.csv.bz2", "north.csv.xz", "north.csv.zip", "north.zip"])
def test_packing_does_not_rename_a_site(name):
    assert open_source(name).site_name() == "north"


@pytest.mark.parametrize("length", [140_000, 3_000_000])
def test_a_long_cell_is_read(tmp_path, length):
    notes = pl.Series(["seen, " * (length // 6), *["well"] * 49])
    frame(50).with_columns(notes=notes).write_csv(tmp_path / "t.csv", separator=";")
    assert cells(tmp_path / "t.csv")["notes"] == notes.to_list()
    assert "50 rows would be" in here("collab-node check t.csv --label label", tmp_path).stdout


@pytest.mark.parametrize("book", [xls, xlsx])
def test_a_duration_reads_as_hours(read, book):
    rows = [("a", "label"), *((s / 86_400, "x") for s in (93_784, 600, 0, 1.5, -5_400))]
    hours = parse_times(pl.Series(read(book(rows, "[h]:mm:ss"))["a"]))
    assert hours.to_list() == pytest.approx([24 * days for days, _ in rows[1:]])
