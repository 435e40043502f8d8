"""A sweep's plots: total cost, and cost per node."""

import io
from itertools import cycle
from pathlib import Path

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from collab_core.base.files import write_atomically
from coordinator.compare.tables import SERIES, TASK, task_name
from coordinator.compare.trials import ONE_SITE

_NAMED_SITES = 24
_STYLES = ["o-", "x--", "s-.", "^:", "D-", "+--"]  # series often coincide


def save_plots(summary: pl.DataFrame, sites: pl.DataFrame, folder: Path) -> None:
    with matplotlib.rc_context({"text.parse_math": False}):  # a site's name is not a formula
        _save(_cost(summary), folder / "samples.png")
        _save(_nodes(sites.filter(pl.col("algorithm") != ONE_SITE)), folder / "nodes.png")


def _save(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_atomically(path, picture.getvalue())


def _panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(8, 0.5 + 3.6 * count), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(count, squeeze=False)[:, 0])


def _cost(summary: pl.DataFrame) -> Figure:
    """Against whichever of players and epsilon varies; a bar for each algorithm if neither does."""
    x, fixed = TASK if summary["players"].n_unique() > 1 else reversed(TASK)
    parts = summary.partition_by(fixed, maintain_order=True)
    figure, panels = _panels(len(parts), "Total samples: median, and 10% to 90% of runs")
    for axes, part in zip(panels, parts, strict=True):
        lines = part.sort(x, maintain_order=True).group_by(SERIES, maintain_order=True)
        for ((algorithm, mode), line), style in zip(lines, cycle(_STYLES)):
            label = _label(algorithm, mode) + ("" if line["certified"].min() == 1 else " *")
            spread = [line["total"] - line["total_p10"], line["total_p90"] - line["total"]]
            if part[x].n_unique() > 1:
                axes.errorbar(
                    line[x], line["total"], spread, fmt=style, mfc="none", capsize=3, label=label
                )
            else:
                axes.barh(label, line["total"], xerr=spread, capsize=3)
        if part[x].n_unique() > 1:
            axes.set(xlabel=x, ylabel="samples", ylim=0, title=f"{fixed} {part[fixed][0]}")
            axes.set_xticks(part[x].unique())
            axes.legend()
        else:
            axes.set(xlabel="samples", title=_task(part))
            axes.invert_yaxis()
    if summary["certified"].min() != 1:
        figure.supxlabel("* not every run was certified", size="small")
    return figure


def _nodes(sites: pl.DataFrame) -> Figure:
    tasks = sites.partition_by(TASK, maintain_order=True)
    figure, panels = _panels(max(1, len(tasks)), "Samples per node: median over runs")
    for axes, task in zip(panels, tasks, strict=False):
        names = task["site"].unique().sort()
        series = task.group_by(SERIES, maintain_order=True)
        for ((algorithm, mode), runs), style in zip(series, cycle(_STYLES)):
            medians = runs.group_by("site").agg(pl.col("total").median()).sort("site")
            axes.plot(medians["total"], style[0], mfc="none", label=_label(algorithm, mode))
        if len(names) <= _NAMED_SITES:
            labels = [name[:20] for name in names]
            axes.set_xticks(range(len(names)), labels, rotation=40, ha="right")
        else:
            axes.set_xlabel("sites, in name order")
        axes.set(ylabel="samples", ylim=0, title=_task(task))
        axes.legend()
    return figure


def _label(algorithm: object, mode: object) -> str:
    return ONE_SITE if algorithm == ONE_SITE else f"{algorithm}, {mode}"


def _task(table: pl.DataFrame) -> str:
    return task_name(table["players"][0], table["epsilon"][0])
