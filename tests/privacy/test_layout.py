"""What a node with noise tells without it, and that one cell changes only its own row."""

import struct
import tomllib
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.rows import Kind
from collab_core.models.model import Model
from collab_core.site.streams import TableStream
from collab_core.tables.labelled import labelled, to_fix
from tests.network.relays import relay
from tests.privacy.served import Exports, audit
from tests.support import CODEBOOK, frame, here, read_table

ROW, OUTLIER = pl.int_range(pl.len()), 98_765.25
IDS = "--id-column id"


def with_cells(table, rows, **cells):
    return table.with_columns(
        pl.when(ROW.is_in(list(rows))).then(pl.lit(cell)).otherwise(name).alias(name)
        for name, cell in cells.items()
    )


def with_rare_cells(table):
    table = with_cells(table, range(9), ward="RARE-WARD", label="RARE-CLASS", age=OUTLIER)
    return with_cells(table, range(10, 20), ward="annex")


@pytest.fixture
def exports(serve, tmp_path):
    (tmp_path / "book.toml").write_text(CODEBOOK)
    return Exports(serve, tmp_path)


@pytest.mark.parametrize(
    ("share", "options"),
    [
        ("summaries", "--epsilon 0.25"),
        pytest.param("trees", "--best --positive ill --subgroup ward", marks=pytest.mark.slow),
    ],
)
def test_what_few_rows_have_is_in_no_reply(exports, tmp_path, share, options):
    table = with_rare_cells(frame(3_000))
    with exports.serving(table, share=share) as node, relay(node.address) as wire:
        site = node.site
        done = here(f"collab-pac run --node {wire.address} {options} --out run", tmp_path)
    assert done.returncode in (0, 3), done.stderr
    assert site.outcome.names == ("ill", "well")
    assert site.layout.levels == {"ward": ("annex", "east", "north", "west")}
    assert site.layout.ranges["age"][1] <= 100
    left = b"".join([*wire.traffic, *(path.read_bytes() for path in tmp_path.glob("run/*.*"))])
    assert b"annex" in left
    assert b"RARE-" not in left.upper()
    assert struct.pack("<d", OUTLIER) not in left


def test_check_and_a_drafted_codebook_follow_the_layouts_rules(tmp_path):
    with_rare_cells(frame(500)).write_csv(tmp_path / "a.csv")
    line = "collab-node check a.csv --label label --share trees"
    done = here(f"{line} --write-codebook draft.toml", tmp_path)
    layout = done.stdout.partition("The layout leaves without noise")[2]
    assert "classes: 'ill', 'well'" in layout
    assert "ward: 'annex', 'east', 'north', 'west'" in layout
    assert "at dp-epsilon 8 and dp-delta 1e-06" in layout
    assert "leaves out the categories of 'ward'" in done.stderr
    draft = (tmp_path / "draft.toml").read_text()
    assert "RARE" not in layout + draft
    assert "9876" not in layout
    assert tomllib.loads(draft)["columns"]["age"]["range"][1] <= 150

    assert "what the codebook states" in here(f"{line} --codebook draft.toml", tmp_path).stdout
    assert "'annex'" not in here(f"{line} --min-batch 11", tmp_path).stdout.partition("leaves")[2]
    exact = here(f"{line} --exact-sums", tmp_path).stdout
    assert ("work out people's labels" in exact, "differentially private" in exact) == (True, False)


@pytest.mark.slow
def test_the_layout_stays_until_its_owner_renews_it(exports, tmp_path):
    first = frame(400).with_columns(id=ROW, floor=ROW % 7, later=pl.lit(None, pl.String))
    second = first.with_columns(
        pl.col("age") + 200,
        ward=pl.col("ward").replace("east", "annex"),
        label=pl.when(ROW < 50).then(pl.lit("worse")).otherwise("label"),
        floor=pl.format("level {}", "floor"),
        later=ROW % 3,
        dose=pl.when(ROW == 0).then(pl.lit("refused")).otherwise(pl.col("dose").cast(pl.String)),
        extra=ROW % 5,
    )
    with exports.serving(first, IDS) as node:
        node.spend(100, 0.1)
        before = node.site
    with exports.serving(second, f"{IDS} --min-batch 20") as node:
        after = node.site
    withheld = replace(after.traits, withheld=before.traits.withheld)
    assert replace(after, traits=withheld, block=before.block) == before
    for warning in ("holds 'refused'", "lacks 'extra'", "has it as empty", "apply --min-batch 20"):
        assert warning in node.said

    with exports.serving(with_cells(second, [0], dose=None), f"{IDS} --renew-layout") as node:
        renewed = node.site
    assert "Leave out --renew-layout" in node.said
    assert renewed.outcome.names == ("ill", "well", "worse")
    assert renewed.layout.ranges["age"][0] > 200
    assert "annex" in renewed.layout.levels["ward"]
    assert (renewed.columns["floor"], renewed.columns["extra"]) == (Kind.CATEGORICAL, Kind.NUMERIC)
    assert renewed.privacy == before.privacy
    assert [len(layout["classes"]) for layout in audit(tmp_path)["layouts"]] == [2, 3]

    (tmp_path / "book.toml").write_text('[columns]\nage = { kind = "number" }')
    assert "has no codebook" in exports.refusal(options=f"{IDS} --codebook book.toml")
    assert "'dose', which a.csv lacks" in exports.refusal(second.drop("dose"), IDS)


@pytest.mark.slow
@pytest.mark.parametrize("book", ["", "--codebook book.toml"])
def test_a_stray_byte_cannot_change_how_other_rows_are_read(exports, tmp_path, book):
    (tmp_path / "book.toml").write_text(CODEBOOK.replace("well", "guéri"), encoding="utf-8")
    table = frame(400).with_columns(pl.col("label").replace("well", "guéri"), id=ROW)
    clean, ill = table.write_csv().encode(), table["label"].to_list().count("ill")
    stray, options = clean.replace(b"east", b"e\xe9st", 1), f"{IDS} --dp-epsilon 100 {book}"
    if book:
        assert "One stray byte" in exports.refusal(stray, options)
    with exports.serving(clean, options) as node:
        assert node.mistakes(Model.constant("guéri"), 400, scale=0.15) == ill
    assert "One stray byte" in exports.refusal(stray, options)
    assert "Save it as CSV in UTF-8" in exports.refusal(stray, f"{options} --encoding utf-8")
    with exports.serving(clean.replace(b"east", "eést".encode(), 1), options) as node:
        assert node.mistakes(Model.constant("guéri"), 400, scale=0.15) == ill


def fixed_from(table, **options):
    table, _ = read_table(table, **options)
    return to_fix(table, labelled(table, "label", private=True), 10)


def test_a_table_that_becomes_text_gets_no_guessed_encoding(tmp_path):
    fixed = fixed_from(table := frame(100).with_columns(pl.col("ward").replace("west", "côté")))
    (path := tmp_path / "a.csv").write_bytes(table.write_csv().encode().replace(b"ea", b"\xe9", 1))
    with pytest.raises(InputError, match="One stray byte"):
        labelled(read_table(path)[0], "label", private=True, fixed=fixed)


@pytest.mark.parametrize("has_codebook", [False, True])
@pytest.mark.parametrize(
    "cell", ["3.850", "1,5", "<5", "12%", "NA", "refused", "01/02/2024", "TRUE", "1e999", "10:30"]
)
def test_an_odd_cell_in_any_column_changes_only_its_own_row(tmp_path, cell, has_codebook):
    (book := tmp_path / "book.toml").write_text(CODEBOOK)
    options = {"codebook": book} if has_codebook else {}
    seen = pl.format("2024-01-{}", ROW % 19 + 10)
    table = frame(100).with_columns(visits=ROW % 9, seen=seen).cast(pl.String)
    fixed = fixed_from(table, **options)
    odd = with_cells(table, [0], **dict.fromkeys(set(table.columns) - {"label"}, cell))
    usual, changed = (
        labelled(read_table(its, **options)[0], "label", private=True, fixed=fixed)
        for its in (table, odd)
    )
    assert changed.traits == usual.traits
    one, other = usual.rows[1:].features, changed.rows[1:].features
    np.testing.assert_array_equal(one.numbers, other.numbers)
    assert one.categorical["ward"].texts() == other.categorical["ward"].texts()


def test_a_draft_fits_its_own_table_though_people_with_rare_cells_have_many_rows(tmp_path):
    people = with_rare_cells(frame(500)).with_columns(id=ROW)
    pl.concat([people] * 3).write_csv(tmp_path / "a.csv")
    here(f"collab-node check a.csv --label label {IDS} --write-codebook draft.toml", tmp_path)
    assert "RARE" not in (tmp_path / "draft.toml").read_text()
    done = here("collab-node check a.csv --codebook draft.toml", tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"independent_rows": True},
        {"id_column": "patient_id", "missing": ["-9"]},
        {"categorical": ["visits", "region"], "drop": ["dose"]},
        {"columns": ["price", "weight", "seen"]},
    ],
    ids=lambda options: " ".join(options),
)
@pytest.mark.parametrize("separator", [",", ";"])
def test_fixing_a_reading_does_not_change_it(tmp_path, options, separator):
    def by_row(*cells):
        return pl.Series(cells * (120 // len(cells)))

    frame(120).with_columns(
        patient_id=pl.format("P{}", ROW // 2),
        visits=by_row("1", "-9", "3", "NA"),
        price=by_row("$1,200.50", "$3.25", "$7"),
        weight=by_row("3,5", "<0,5", "12,25"),
        seen=by_row("01/02/2024", "25/03/2024"),
        at=by_row("08:30", "14:05"),
        region=by_row("north", "NA", "south"),
        smoker=by_row("TRUE", "False"),
        unused=pl.lit(None, pl.String),
        unknown=pl.lit("NA"),
    ).write_csv(path := tmp_path / "a.csv", separator=separator)
    table, _ = read_table(path, **options)
    first = labelled(table, "label", private=True)
    fixed = FixedReading.from_json(to_fix(table, first, 10).to_json())
    second = labelled(table, "label", private=True, fixed=fixed)
    assert (second.unused, second.id_column) == (first.unused, first.id_column)
    assert replace(second.traits, caveats={}) == replace(first.traits, caveats={})
    assert len({TableStream(its.rows, "label", 0).stream_id for its in (first, second)}) == 1


def test_a_column_that_one_cell_makes_is_not_told():
    fixed = fixed_from(table := frame(100))
    usual, changed = (
        labelled(read_table(its)[0], "label", private=True, fixed=fixed).traits
        for its in (table, table.with_columns(hiv=pl.when(ROW == 0).then(pl.lit("positive"))))
    )
    assert changed == usual


def test_a_cell_cannot_turn_a_caption_into_a_row():
    table = frame(100).cast(pl.String)
    caption = pl.DataFrame({"age": "years", "dose": "mg", "ward": "Where", "spare": "units"})
    table = pl.concat([caption.with_columns(label=pl.lit("Outcome")), table])
    fixed, odd = fixed_from(table), with_cells(table, [50], age="years")
    assert (read_table(table)[0].captions, read_table(odd)[0].captions) == (1, 0)
    assert len(labelled(read_table(odd)[0], "label", private=True, fixed=fixed).rows) == 100


def test_a_person_with_very_many_rows_is_still_one_person():
    visits = frame(660).with_columns(patient_id=pl.format("P{}", (ROW // 2).clip(0, 300)))
    reading = labelled(read_table(visits)[0], "label", private=True)
    assert len(reading.chosen) == 301
