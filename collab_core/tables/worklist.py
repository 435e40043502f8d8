"""A worklist: the ids of some rows, and a column in which people type their labels."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from collab_core.base.errors import InputError
from collab_core.base.safe_csv import as_text
from collab_core.base.spelling import fold, tidy
from collab_core.data.rows import A_NUMBER, AFTER
from collab_core.data.traits import Caveat
from collab_core.data.worklist_form import Form, id_key
from collab_core.tables.labelled import Reading
from collab_core.tables.options import ReadOptions
from collab_core.tables.people.one_row_each import stated_id
from collab_core.tables.reader import Table


class _AsSaved(ReadOptions):
    pads_lone_cells = True


@dataclass
class Answers:
    """A file's class or IMPOSSIBLE for each id's key, and what could not be read."""

    labels: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # where each id is first labelled
    problems: dict[str, str | None] = field(default_factory=dict)  # each with its id's key, if any


def require_ids(table: Table) -> None:
    if not stated_id(table):
        raise InputError("A worklist names rows by their ids. Add --id-column.")


def form_for(table: Table, reading: Reading, earlier: Iterable[str]) -> Form:
    """`earlier` are the classes that have been typed so far."""
    assert reading.id_column is not None
    cells = table.cells(reading.kept)
    if (repeats := reading.caveats.get(Caveat.REPEATED_ID)) is not None:
        raise InputError(
            f"{table.name}, {table.cells().at(reading.id_column, int(repeats[0]))}, as another row "
            "does, so a worklist could not say which to label. Export one row a person."
        )
    in_file, ids = table.columns.in_file, [text or "" for text in cells.raw_text(reading.id_column)]
    columns, measured = (in_file[reading.id_column], in_file[reading.label]), reading.amounts
    if measured and measured.name == reading.label:
        return Form(*columns, {A_NUMBER: ()}, ids)
    earlier = [label.rpartition(AFTER)[0] or label for label in earlier] if measured else earlier
    known = {fold(label): label for label in (*reading.rows.labels.respelled().levels, *earlier)}
    classes = dict(table.stated(reading.label).categories) or dict.fromkeys(
        sorted(known.values()), ()
    )
    if len(classes) < 2:
        raise InputError(
            f"{table.name}: column {reading.label!r} has fewer than two classes so far, so a typo "
            "could not be told from a class. Label a row of each, or list them in a --codebook, "
            'under [label], as classes = ["yes", "no"].'
        )
    return Form(*columns, classes, ids, in_file[measured.name] if measured else None)


def read_answers(path: Path, form: Form, asked: Container[str]) -> Answers:
    answers = Answers()
    first = answers.places
    try:
        lines = _lines(path, form)
    except InputError as error:
        return Answers(problems={str(error): None})
    if len(lines) > 1 and not any(id_key(given_id) in asked for _, given_id, _ in lines):
        problem = (
            f"{path}: no worklist has asked about any id in it. If a spreadsheet shortened them, "
            "put them back, as text. If the ledger was restored, move the file out of this folder, "
            "and copy from it when its rows are asked for again."
        )
        return Answers(problems={problem: None})
    torn, noun = set(), "label" if form.time_column or A_NUMBER in form.classes else "class"
    for place, given_id, typed in lines:
        key, label, problem = id_key(given_id), form.meaning(typed), ""
        if not tidy(given_id):
            problem = f"{typed[:40]!r} has no id beside it. Put the id back, or empty the cell."
        elif key not in asked:
            problem = (
                f"no worklist has asked about the id {given_id[:40]!r}. Put back the id that was "
                "there. A spreadsheet shortens long ids, unless the column is text."
            )
        elif label is None:
            problem = (
                f"{typed[:40]!r} is no {noun}. Type {form.wanted}, or {form.mark} if "
                "it is impossible to say."
            )
        elif answers.labels.setdefault(key, label) != label:
            torn.add(key)
            problem = f"the id {given_id!r} has another label on {first[key]}. Keep one of them."
        if problem:
            answers.problems[f"{path}, {place}: {problem}"] = key
        first.setdefault(key, place)
    answers.labels = {key: label for key, label in answers.labels.items() if key not in torn}
    return answers


def _lines(path: Path, form: Form) -> list[tuple[str, str, str]]:
    """The place, id and label of each row that has something typed."""
    names = [form.id_column, *form.typed_columns]
    table = Table.read(path, lambda _: None, _AsSaved(), names)
    found = {fold(name): name for name in table.columns.series}
    columns = [
        found.get(fold(tidy(name))) or found.get(fold(tidy(as_text(name)))) for name in names
    ]
    if None in columns:
        headings = " and ".join(map(repr, names))
        raise InputError(f"{path} needs the headings {headings}. Put them back.")
    ids, labels, *times = (
        table.cells().raw_text(name).fill_null("") for name in filter(None, columns)
    )
    if not any(map(tidy, labels)):
        _require_no_labels_in(table, [c for c in found.values() if c not in columns], path, form)
    rows = enumerate(zip(ids, labels, *times, strict=True))
    return [(table.sheet.place(i), key, AFTER.join(its)) for i, (key, *its) in rows if tidy(its[0])]


def _require_no_labels_in(table: Table, columns: Iterable[str], path: Path, form: Form) -> None:
    for name in columns:
        typed = [text for text in table.cells().raw_text(name).drop_nulls() if tidy(text)]
        if typed and all(form.meaning(text) is not None for text in typed):
            raise InputError(
                f"{path}: the column {form.label_column!r} is empty, and another holds classes. "
                "If those are the labels, move them under that heading."
            )
