"""`collab-node check`: how a table is read, and what would leave."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from collab_core.base.errors import InputError, explained, listing
from collab_core.base.files import write_atomically
from collab_core.cli.output import printable, warn
from collab_core.data.days import Period
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.formats import Content
from collab_core.data.layout import MAX_LEVELS
from collab_core.data.rows import A_NUMBER, Coded, Kind, Measured
from collab_core.protocol.policy import DP_DELTA, DP_EPSILON, Protection, ShareLevel
from collab_core.protocol.promises import (
    ALWAYS_LEAVES,
    CODEBOOK_LEAVES,
    EXACT_SUMS_LEAK,
    the_promise,
    what_leaves,
)
from collab_core.tables.cells.markers import marked_by
from collab_core.tables.codebook.breaches import value_text
from collab_core.tables.codebook.codebook import UNUSED
from collab_core.tables.codebook.draft import draft_codebook
from collab_core.tables.labelled import SET_ASIDE, Reading, labelled, to_fix
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from collab_core.tables.worklist import require_ids


def check(
    location: str,
    label: str | None,
    options: ReadOptions,
    protection: Protection,
    share: ShareLevel | None,
    epsilon: float | None,
    draft: Path | None,
    *,
    on_demand: bool = False,
) -> str:
    if draft and draft.exists():
        raise InputError(
            f"{draft} exists, and is never overwritten. Give --write-codebook a new file."
        )
    table = Table.read(location, warn, options, [label])
    if on_demand:
        require_ids(table)
    is_private = share is not None and protection.adds_noise(share)
    reading = labelled(table, label, private=is_private, on_demand=on_demand)
    set_aside = "".join(
        f" {len(rows):,} more {SET_ASIDE[caveat]}."
        for caveat, rows in reading.caveats.items()
        if caveat in SET_ASIDE
    )
    lines = [
        f"{table.name}: {len(reading.rows):,} rows would be served.{set_aside}",
        "",
        *_aligned([("column", "kind", "missing", "values"), *_columns(table, reading)]),
        *_blanked(table, reading),
        *_timing(reading),
        "",
        *_about_labels(reading, epsilon),
        "",
        ALWAYS_LEAVES,
        *(
            f"With --share {level}: {what_leaves(level, noisy=protection.adds_noise(level))}"
            for level in ([share] if share else ShareLevel)
        ),
    ]
    if share is not ShareLevel.ROWS:
        lines += ["", *_layout(to_fix(table, reading, protection.min_batch), protection)]
    if options.codebook or draft:
        lines.append(CODEBOOK_LEAVES)
    if draft:
        with explained(f"Cannot write {draft}", "Check --write-codebook."):
            write_atomically(draft, draft_codebook(table, reading, protection.min_batch))
        if rare := [repr(name) for name in _with_rare_categories(reading, protection.min_batch)]:
            warn(
                f"The draft leaves out the categories of {listing(rare)} that under "
                f"{protection.min_batch} rows have, so it reads them as gaps. Add any that are "
                "public knowledge."
            )
        lines += ["", f"Drafted {draft}. Read it, then give it to every site with --codebook."]
    return "\n".join(lines)


def _layout(fixed: FixedReading, protection: Protection) -> Iterator[str]:
    if fixed.is_stated:
        yield "The layout is what the codebook states. It leaves at every level but rows:"
    else:
        yield (
            "The layout leaves without noise, at every level but rows. It is fixed when the node "
            f"first starts. At least {protection.min_batch} rows stand behind each name, and each "
            "end of a range:"
        )
    if A_NUMBER not in fixed.classes:
        yield f"  classes: {listing(map(repr, fixed.classes), 20) or 'none'}"
    if fixed.amounts and (usual := fixed.amounts.format.range):
        yield f"  {printable(fixed.amounts.name)}: {usual[0]:g} to {usual[1]:g}"
    for name in fixed.kinds:
        ends = (
            value_text(end, fixed.formats[name].content)
            for end in fixed.layout.ranges.get(name, ())
        )
        levels = listing(map(repr, fixed.layout.levels.get(name, ())), MAX_LEVELS)
        yield f"  {printable(name)}: {' to '.join(ends) or levels or 'only its name and kind'}"
    if protection.exact_sums:
        yield f"With --exact-sums nothing is promised. {EXACT_SUMS_LEAK}"
        return
    yield the_promise(protection.dp_epsilon or DP_EPSILON, protection.dp_delta or DP_DELTA)
    yield (
        "In plain words: had one person's row been anyone else's, everything that the coordinator "
        "sees could have come out the same, with odds that dp-epsilon limits. A lower "
        "--dp-epsilon makes the two harder to tell apart, and costs the model more."
    )


def _about_labels(reading: Reading, epsilon: float | None) -> Iterator[str]:
    labels = reading.rows.labels.respelled()
    if not (reading.amounts and isinstance(labels, Measured)):
        yield from _classes(labels, reading.stated_classes, epsilon)
        return
    if not labels.is_number:
        counts = listing(f"{name!r} {count:,}" for name, count in labels.counts_by_level().items())
        yield f"Classes: {counts}. One is the event, and the other was last seen without it."
    if labels.counts().any():
        low, middle, high = np.nanquantile(labels.amounts, [0.05, 0.5, 0.95])
        yield (
            f"{reading.amounts.name!r} has a median of {middle:g}, and nine rows in ten are from "
            f"{low:g} to {high:g}."
        )


def _classes(labels: Coded, stated: Sequence[str], epsilon: float | None) -> Iterator[str]:
    counts = sorted(zip(labels.counts().tolist(), labels.levels, strict=True), reverse=True)
    if counts:
        yield f"Classes: {listing((f'{name!r} {count:,}' for count, name in counts), 12)}."
    if lacking := len(labels) - labels.counts().sum():
        listed = f"The codebook lists {listing(map(repr, stated), 12)}."
        advice = listed if stated else "List every class in a codebook's [label]."
        yield f"{lacking:,} row(s) have no label yet. {advice}"
        return  # the labels so far are no fair sample
    guessing, commonest = 1 - counts[0][0] / len(labels), counts[0][1]
    if epsilon is not None and guessing <= epsilon:
        warn(
            f"Always guessing {commonest!r} would meet epsilon {epsilon:g} here, so such a "
            "certificate says little. Lower it, or set --max-miss-rate for the class that matters."
        )
    yield f"Always guessing {commonest!r} has error {guessing:.3f}: choose an epsilon below that."


def _columns(table: Table, reading: Reading) -> Iterator[tuple[str, ...]]:
    features = reading.rows.features
    kinds, numbers = features.kinds(), dict(zip(features.numeric, features.numbers.T, strict=True))
    for name in table.columns.series:
        if name == reading.label:
            yield name, "label", "", _levels(reading.rows.labels)
        elif name in reading.unused:
            yield name, UNUSED, "", reading.unused[name]
        elif kinds[name] is Kind.EMPTY or (name in numbers and np.isnan(numbers[name]).all()):
            yield name, "empty", f"{len(features):,}", ""
        elif kinds[name] is Kind.NUMERIC:
            cells, found = numbers[name], reading.traits.format(name)
            ends = (value_text(end, found.content) for end in (np.nanmin(cells), np.nanmax(cells)))
            kind = found.content or Content.NUMBER
            yield name, kind, f"{np.isnan(cells).sum():,}", f"{' to '.join(ends)} {found.unit}"
        else:
            column = features.as_coded(name).respelled()
            if name in reading.traits.na_missing:
                levels = tuple(level for level in column.levels if level.upper() != "NA")
                column = Coded(levels, column.codes_in(levels))
            yield (
                name,
                Content.CATEGORY,
                f"{len(column) - column.counts().sum():,}",
                _levels(column),
            )


def _with_rare_categories(reading: Reading, fewest: int) -> Iterator[str]:
    for name, column in reading.labelled.features.categorical.items():
        if (column.respelled().counts() < fewest).any():
            yield name


def _blanked(table: Table, reading: Reading) -> Iterator[str]:
    cells = table.cells()
    used = [name for name in cells.readable if name not in reading.unused]
    for marker in table.markers.own:
        names = [marker.column] if marker.column else used
        counts = {name: marked_by(marker, cells.raw_text(name)).sum() for name in names}
        where = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items() if count)
        yield f"The marker {str(marker)!r} blanks {where or 'no cell'}."


def _timing(reading: Reading) -> Iterator[str]:
    if (days := reading.chosen_days) is not None:
        period = Period(int(days.min()), int(days.max()))
        yield f"Its rows are from {period}. How many there are of each day leaves without noise."


def _levels(column: Coded) -> str:
    return listing((repr(level[:24]) for level in column.respelled().levels), 5)


def _aligned(rows: list[tuple[str, ...]]) -> Iterator[str]:
    rows = [(printable(name.replace("\n", "\\n")), *rest) for name, *rest in rows]
    widths = [max(len(row[i]) for row in rows) for i in range(3)]
    for name, kind, missing, values in rows:
        yield f"{name:{widths[0]}}  {kind:{widths[1]}}  {missing:>{widths[2]}}  {values}".rstrip()
