"""Options that several commands share, and the checks on how they are combined."""

import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from collab_core._errors import InputError
from collab_core._modes import Mode
from collab_core._populations import POPULATIONS
from collab_core._queries import Share
from collab_core._recipes import Synthetic, Tables
from collab_core._terminal import warn
from coordinator._settings import AlgorithmName, ConstantsName, LearnerName, Transport

_T = TypeVar("_T")
_LEARNERS = "trees and linear suit real tables. The rest are the paper's exact oracles."

TablePaths = Annotated[
    list[Path] | None,
    Argument(help="CSV or Parquet: one table with --site-column, or one file a site."),
]
Label = Annotated[str | None, Option(help="The column to predict.")]
SiteColumn = Annotated[str | None, Option(help="The column that names a row's site.")]
Population = Annotated[
    str | None, Option(metavar="NAME", help=f"Instead of tables: {', '.join(POPULATIONS)}.")
]
Dimension = Annotated[int | None, Option(help="Synthetic features.", show_default="16")]
Noise = Annotated[float | None, Option(help="The chance of a flipped synthetic label.")]
Holdout = Annotated[
    float, Option(help="A share of each table to keep out of the run, to check its result.")
]
SharedBySites = Annotated[Share, Option(help="What every site lets leave.")]
TransportChoice = Annotated[
    Transport, Option(help="Node processes on loopback, or none. The result is the same.")
]
Epsilon = Annotated[float, Option(help="The highest error rate to accept at any site.")]
Delta = Annotated[float, Option(help="The chance of a false certificate to accept.")]
ModeChoice = Annotated[Mode, Option(help="One model for all sites, or one for each.")]
Algorithm = Annotated[
    AlgorithmName,
    Option(help="paper is Algorithm 1 or 2, by mode. naive, uniform and alone are baselines."),
]
Constants = Annotated[
    ConstantsName | None,
    Option(help="Sample sizes for paper, boosting and naive.", show_default="practical"),
]
Learner = Annotated[
    LearnerName | None,
    Option(help=_LEARNERS, show_default="trees, or one that suits the synthetic sites"),
]
Seed = Annotated[int | None, Option(help="Makes a run repeatable.", show_default="random")]
Budget = Annotated[int | None, Option(help="The most rows to touch, over all sites.")]
Out = Annotated[Path | None, Option(help="A new folder for the result.", show_default="runs/ID")]
Timeout = Annotated[float, Option(help="Seconds to wait for a node's answer.")]


def source(
    tables: list[Path] | None,
    label: str | None,
    site_column: str | None,
    holdout: float,
    synthetic: str | None,
    players: int | None,
    dimension: int | None,
    noise: float | None,
    epsilon: float,
) -> Tables | Synthetic:
    if synthetic is None:
        shape = {"--players": players, "--dimension": dimension, "--noise": noise}
        reject("needs --synthetic", shape)
        return _tables(tables or [], label, site_column)
    reject("cannot go with --synthetic", {"A table": tables or None, "--holdout": holdout or None})
    reject("cannot go with --synthetic", {"--label": label, "--site-column": site_column})
    players = Synthetic.players if players is None else players
    dimension = Synthetic.dimension if dimension is None else dimension
    return Synthetic(synthetic, players, dimension, noise or 0, epsilon)


def several(option: str, given: Sequence[str] | None, parse: Callable[[str], _T]) -> list[_T]:
    """The values of an option that may be repeated, or hold a list with commas."""
    try:
        values = [parse(text.strip()) for texts in given or () for text in texts.split(",")]
    except ValueError as error:
        raise InputError(f"{option}: {error}. See --help for the values that it takes.") from None
    return list(dict.fromkeys(values))


def _tables(paths: list[Path], label: str | None, site_column: str | None) -> Tables:
    if not paths:
        raise InputError("There are no sites. Give one or more tables, or --synthetic NAME.")
    if label is None:
        raise InputError("--label is missing. Give the name of the column to predict.")
    if len(paths) > 1:
        reject("splits one table, and there are several", {"--site-column": site_column})
    elif site_column is None:
        warn(f"There is no --site-column, so all of {paths[0]} is one site.")
    if streams := [path for path in paths if path.is_fifo() or path.is_char_device()]:
        raise InputError(f"{streams[0]} is a pipe, which the nodes cannot all read. Give a file.")
    return Tables([str(path) for path in paths], label, site_column)


def reject(reason: str, options: Mapping[str, object]) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(f"{option} {reason}. Leave it out.")


def check_timeout(seconds: float) -> None:
    if not (seconds > 0 and math.isfinite(seconds)):
        raise InputError(f"--timeout is {seconds:g}. Give a positive number of seconds.")


def seed_or_random(given: int | None) -> int:
    return secrets.randbelow(2**31) if given is None else given
