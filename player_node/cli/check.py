"""`collab-node check`: how a table is read, and what would leave."""

from collections.abc import Iterator

import numpy as np

from collab_core.base.errors import listing
from collab_core.cli.output import printable, warn
from collab_core.data.rows import Coded, Kind
from collab_core.protocol.policy import Share
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Reading, Table
from player_node.cli.disclosure import ALWAYS_LEAVES, WHAT_LEAVES


def check(
    location: str, label: str, options: ReadOptions, share: Share | None, epsilon: float | None
) -> str:
    table = Table.read(location, warn, options, [label])
    reading = table.labelled(label)
    labels = reading.rows.labels.respelled()
    counts = sorted(zip(labels.counts().tolist(), labels.levels, strict=True), reverse=True)
    guessing = 1 - counts[0][0] / len(labels)
    if epsilon is not None and guessing <= epsilon:
        warn(
            f"Always guessing {counts[0][1]!r} would meet epsilon {epsilon:g} here, so such a "
            "certificate says little. Lower it, or set --max-miss-rate for the class that matters."
        )
    set_aside = "".join(f" {n:,} more {why}." for why, n in reading.set_aside.items())
    lines = [
        f"{table.name}: {len(labels):,} rows would be served.{set_aside}",
        "",
        *_aligned([("column", "read as", "missing", "values"), *_columns(table, reading)]),
        "",
        f"Classes: {listing((f'{name!r} {count:,}' for count, name in counts), 12)}.",
        f"Always guessing {counts[0][1]!r} has error {guessing:.3f}: choose an epsilon below that.",
        "",
        ALWAYS_LEAVES,
        *(f"With --share {level}: {WHAT_LEAVES[level]}" for level in ([share] if share else Share)),
    ]
    return "\n".join(lines)


def _columns(table: Table, reading: Reading) -> Iterator[tuple[str, ...]]:
    features = reading.rows.features
    kinds = features.kinds()
    for name in table.columns.series:
        if name == reading.label:
            yield name, "label", "", _levels(reading.rows.labels)
        elif name in reading.unused:
            yield name, "kept back", "", reading.unused[name]
        elif kinds[name] is Kind.EMPTY:
            yield name, "empty", f"{len(features):,}", ""
        elif kinds[name] is Kind.NUMERIC:
            cells, dates = features.as_numbers([name]), name in reading.traits.dates
            ends = (np.nanmin(cells), np.nanmax(cells))
            span = " to ".join(
                str(np.datetime64(int(x // 1), "D")) if dates else f"{x:.10g}" for x in ends
            )
            yield name, "dates" if dates else "numeric", f"{np.isnan(cells).sum():,}", span
        else:
            column = features.as_coded(name).respelled()
            if name in reading.traits.na_missing:
                levels = tuple(level for level in column.levels if level.upper() != "NA")
                column = Coded(levels, column.codes_in(levels))
            yield name, "categorical", f"{len(column) - column.counts().sum():,}", _levels(column)


def _levels(column: Coded) -> str:
    return listing((repr(level[:24]) for level in column.respelled().levels), 5)


def _aligned(rows: list[tuple[str, ...]]) -> Iterator[str]:
    rows = [(printable(name.replace("\n", "\\n")), *rest) for name, *rest in rows]
    widths = [max(len(row[i]) for row in rows) for i in range(3)]
    for name, kind, missing, values in rows:
        yield f"{name:{widths[0]}}  {kind:{widths[1]}}  {missing:>{widths[2]}}  {values}".rstrip()
