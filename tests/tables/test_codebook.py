import json

import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.site.streams import TableStream
from collab_core.tables.codebook.codebook import read_codebook
from collab_core.tables.labelled import labelled
from tests.support import frame, here, read_table, saved, words
from tests.tables.messy import messy

BOOK = """
[label]
name = "outcome"
spellings = ["label", "c4"]
classes = { ill = ["1", "2", "yes"], well = ["0", "no"] }

[columns.age]
spellings = ["Alter", "c1"]
unit = "years"
range = [0, 120]
missing = [-9]

[columns.sex]
spellings = ["c2"]
categories = { female = ["F", 0], male = ["M", 1], "?" = [] }

[columns.seen]
spellings = ["c3"]
dates = "dmy"
"""


@pytest.fixture
def read(tmp_path):
    def reading(content, book=BOOK, **options):
        (tmp_path / "book.toml").write_text(book)
        (tmp_path / "t.csv").write_text(content)
        table, warnings = read_table(tmp_path / "t.csv", codebook=tmp_path / "book.toml", **options)
        return labelled(table, None), " ".join(warnings)

    return reading


def test_sites_that_write_differently_read_alike(read):
    exports = [
        "age,sex,seen,outcome\n61,female,1970-02-01,ill\n,?,1970-01-02,well\n",
        "ALTER;Sex;seen;label\n61,0;f;01/02/1970;Yes\n-9;?;02/01/1970;no\n",
        "61.0,0.0,1/2/70,2\n-9.0,?,2/1/70,0\n",
    ]
    readings = [read(content)[0] for content in exports]
    assert len({TableStream(r.rows, r.label, 0).stream_id for r in readings}) == 1
    rows = readings[-1].rows
    assert rows.features.as_numbers(["seen"])[:, 0].tolist() == [31, 1]
    assert (rows.features.as_coded("sex").texts(), rows.labels.texts()) == (
        ["female", "?"],
        ["ill", "well"],
    )


def test_every_cell_that_breaks_it_is_reported_by_line_and_column(read):
    with pytest.raises(InputError, match="5 cell") as refusal:
        read("age,sex,seen,label\n130,F,01/02/1970,1\nold,X,01/31/1970,0\n4,M,,3\n")
    for line in [
        "line 2: column 'age' holds '130', which is outside 0 to 120 years",
        "line 3: column 'age' holds 'old', which is not a number",
        "line 3: column 'sex' holds 'X', which is none of 'female', 'male'",
        "line 3: column 'seen' holds '01/31/1970', which is not a date (dmy)",
        "line 4: column 'outcome' holds '3', which is none of 'ill', 'well'",
    ]:
        assert line in str(refusal.value)


def test_a_listed_column_must_be_there_and_any_other_is_announced(read):
    content = "age,sex,pulse,label\n1,F,70,1\n"
    with pytest.raises(InputError, match="lacks 'seen', which the codebook lists"):
        read(content)
    assert "does not list 'pulse'" in read(content, drop=("seen",))[1]


def test_nothing_that_it_states_is_inferred(read):
    book = 'label = "y"\nid = "who"\n[columns.order_no]\nkind = "number"\n'
    book += '[columns.zip]\nkind = "category"\n[columns.note]\nkind = "unused"\n'
    rows = "".join(f"{i // 2},{10**6 + i},0{i % 3},1,{i % 2}\n" for i in range(100))
    reading, _ = read("who,order_no,zip,note,y\n" + rows, book)
    assert reading.rows.features.kinds() == {"order_no": "numeric", "zip": "categorical"}
    assert len(reading.rows) == 50


@pytest.mark.parametrize(
    ("book", "complaint"),
    [
        ("format = 2", "Upgrade"),
        ("[columns", "not TOML"),
        ("[colums.a]", "Did you mean 'columns'"),
        ("[columns.a]\nkind = 'text'", r"\[columns.a\]: kind is 'text'. Give one of number"),
        ("[columns.a]\nrange = [5, 1]", "the least and the most"),
        ("[columns.a]\nkind = 'date'\nrange = [1, 5]", "2020-01-01"),
        ("[columns.a]\nkind = 'number'\ncategories = ['x']", "the kind number has no categories"),
        ("[columns.a]\ncategories = {x = ['1'], y = [1]}", "'1' stands for both 'x' and 'y'"),
        ("[columns.a]\nspellings = ['B']\n[columns.b]", "stands for both 'a' and 'b'"),
        ("label = 'a'\n[columns.a]", "lists its label 'a' twice"),
        ("[label]\nclasses = ['a']", "has no name"),
    ],
)
def test_a_bad_codebook_is_explained(tmp_path, book, complaint):
    (tmp_path / "book.toml").write_text(book)
    with pytest.raises(InputError, match=complaint):
        read_codebook(tmp_path / "book.toml")


def test_a_draft_reads_its_table_as_the_options_did_and_overwrites_nothing(tmp_path):
    table = messy(200).with_columns(
        mrn=pl.format("M{}", pl.int_range(200) // 2), odd=pl.lit('a"\\b')
    )
    table.write_csv(tmp_path / "t.csv")
    options = {"missing": ("pain=99",), "rename": {"crp": "CRP mg/L"}, "drop": ("fee",)}
    line = words("collab-node check t.csv --label label --missing pain=99 --drop fee")
    line += ["--rename", "crp=CRP mg/L", "--write-codebook", "book.toml"]
    assert here(line, tmp_path).returncode == 0
    draft = (tmp_path / "book.toml").read_text()
    assert "M17" not in draft
    readings = [
        labelled(read_table(tmp_path / "t.csv", **options)[0], "label"),
        labelled(read_table(tmp_path / "t.csv", codebook=tmp_path / "book.toml")[0], None),
    ]
    assert len({TableStream(r.rows, r.label, 0).stream_id for r in readings}) == 1
    assert "never overwritten" in here(line, tmp_path).stderr


JOINING = """
[label]
name = "label"
classes = { ill = ["1"], well = ["0"] }
[columns.age]
spellings = ["years"]
unit = "years"
range = [0, 120]
[columns.ward]
categories = { east = ["E"], north = ["N"], west = ["W"] }
"""


def coded(table):
    ward = pl.col("ward").str.slice(0, 1).str.to_uppercase()
    return table.with_columns(ward, (pl.col("label") == "ill").cast(int)).rename({"age": "years"})


def test_a_model_keeps_its_codebook_for_predicting(tmp_path):
    (tmp_path / "book.toml").write_text(JOINING)
    frame(1_500, 1).write_csv(tmp_path / "a.csv")
    coded(frame(1_500, 2)).write_csv(tmp_path / "b.csv")
    line = "collab-pac simulate a.csv b.csv --epsilon 0.15 --learner linear --seed 1 --out run"
    assert "--codebook" in here(f"{line} --label label", tmp_path).stderr
    assert here(f"{line} --codebook book.toml", tmp_path).returncode == 0
    (tmp_path / "book.toml").unlink()
    coded(frame(1_500, 1)).write_csv(tmp_path / "new.csv")
    plain, spelled = (here(f"collab-pac predict run {t}.csv", tmp_path) for t in ("a", "new"))
    assert (spelled.stdout, spelled.stderr) == (plain.stdout, "")
    assert json.loads((tmp_path / "run/model.json").read_text())["format"] == 4
    assert saved(tmp_path / "run")["certified"]


@pytest.mark.slow
def test_preflight_says_whether_the_sites_read_alike(serve, tmp_path):
    (tmp_path / "book.toml").write_text(JOINING)
    (tmp_path / "other.toml").write_text(JOINING.replace('unit = "years"', 'unit = "months"'))
    (tmp_path / "same.toml").write_text("# with a comment\n" + JOINING)
    a, b, c = (
        serve(name, frame(300), options=f"--codebook {name}.toml").address
        for name in ("book", "same", "other")
    )
    alike = here(f"collab-pac preflight --node {a} --node {b}", tmp_path)
    assert "read their columns alike, by one codebook" in alike.stdout
    apart = here(f"collab-pac preflight --node {a} --node {c}", tmp_path)
    assert "do NOT read their columns alike" in apart.stdout
    assert "The unit of 'age' differs: years at book; months at other" in apart.stdout
    refused = here(f"collab-pac run --node {c} --codebook book.toml --epsilon 0.2", tmp_path)
    assert (refused.returncode, "another codebook" in refused.stderr) == (2, True)
