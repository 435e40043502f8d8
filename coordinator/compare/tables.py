"""A sweep's trials as tidy tables, and their summary."""

from collections.abc import Sequence

import polars as pl
from rich import box
from rich.table import Table

from coordinator.compare.trials import KEY, ONE_SITE, Record

TASK = ("players", "epsilon")
SERIES = ("algorithm", "mode")
_SPREAD = ("total", "test", "released", "labels")
_EPSILON = {"epsilon": pl.Float64}  # it is null with only per-class targets


def task_name(players: int, epsilon: float | None) -> str:
    return f"{players} site(s), " + (f"epsilon {epsilon:g}" if epsilon else "per-class targets")


def trial_table(records: Sequence[Record]) -> pl.DataFrame:
    rows = [{key: value for key, value in r.items() if key != "sites"} for r in records]
    checks = dict.fromkeys(["false_certificate", "false_bound"], pl.Boolean)
    return pl.DataFrame(rows, schema_overrides={**checks, **_EPSILON}, infer_schema_length=None)


def site_table(records: Sequence[Record]) -> pl.DataFrame:
    rows = [{key: r[key] for key in KEY} | site for r in records for site in r["sites"]]
    return pl.DataFrame(rows, schema_overrides=_EPSILON, infer_schema_length=None)


def summary_table(trials: pl.DataFrame, sites: pl.DataFrame) -> pl.DataFrame:
    """Medians and deciles over seeds. Runs that fell short count too: their rows were spent."""
    per_node = sites.group_by(KEY).agg(
        per_node=pl.col("total").mean(), busiest_node=pl.col("total").max()
    )
    spreads = [
        pl.col(column).quantile(quantile, "linear").round().cast(int).alias(column + suffix)
        for column in _SPREAD
        if column in trials.columns
        for quantile, suffix in [(0.5, ""), (0.1, "_p10"), (0.9, "_p90")]
    ]
    summary = (
        trials.join(per_node, on=KEY, nulls_equal=True, maintain_order="left")
        .group_by(*TASK, *SERIES, maintain_order=True)
        .agg(
            pl.len().alias("runs"),
            pl.col("certified", "false_certificate", "false_bound").mean(),
            *spreads,
            pl.col("per_node", "busiest_node", "rounds", "^label_rounds$", "bytes")
            .median()
            .round()
            .cast(int),
        )
    )
    # A site that mostly failed by itself sets no price on learning.
    yardstick = summary.filter(pl.col("algorithm") == ONE_SITE, pl.col("certified") >= 0.5)
    cost = "labels" if "labels" in summary.columns else "total"
    one = yardstick.select(*TASK, one=cost)
    joined = summary.join(one, TASK, "left", nulls_equal=True, maintain_order="left")
    return joined.with_columns(overhead=(pl.col(cost) / pl.col("one")).round(2)).drop("one")


def terminal_tables(summary: pl.DataFrame) -> list[Table]:
    """One table a task, with a column for each algorithm."""
    tables = []
    for (players, epsilon), task in summary.group_by(TASK, maintain_order=True):
        title = task_name(players, epsilon)
        table = Table("", title=title, title_justify="left", box=box.SIMPLE, show_edge=False)
        columns = [_cells(row) for row in task.iter_rows(named=True)]
        for algorithm, mode in task.select(SERIES).iter_rows():
            heading = algorithm if algorithm == ONE_SITE else f"{algorithm}\n{mode}"
            table.add_column(heading, justify="right", overflow="fold")
        for measure in columns[0]:
            table.add_row(measure, *(column[measure] for column in columns))
        tables.append(table)
    return tables


def _cells(row: Record) -> dict[str, str]:
    def share(name: str) -> str:
        return "-" if row[name] is None else f"{round(row[name] * row['runs'])} of {row['runs']}"

    cells = {"certified": share("certified"), "false certificate": share("false_certificate")}
    for name in (name for name in _SPREAD if name in row):
        cells["labels asked for" if name == "labels" else f"{name} samples"] = f"{row[name]:,}"
        cells[f"  {name}, 10%-90%"] = f"{row[f'{name}_p10']:,}-{row[f'{name}_p90']:,}"
    if "label_rounds" in row:
        cells["rounds of asking"] = f"{row['label_rounds']:,}"
    return cells | {
        "per node": f"{row['per_node']:,}",
        "busiest node": f"{row['busiest_node']:,}",
        "overhead": "-" if row["overhead"] is None else f"{row['overhead']:.1f}",
        "rounds": f"{row['rounds']:,}",
        "bytes": f"{row['bytes']:,}",
    }
