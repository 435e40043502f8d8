"""Options that several commands share, and the checks on how they are combined.

A group gives its options by name. None means that one was not given, so a study file may set it.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from collab_core.algorithms.modes import Mode
from collab_core.base.errors import InputError
from collab_core.cli.output import warn
from collab_core.protocol.policy import Share
from collab_core.simulation.populations import POPULATIONS
from collab_core.simulation.spec import Synthetic, Tables
from collab_core.tables.options import ReadOptions
from coordinator.options.settings import AlgorithmName, ConstantsName, LearnerName, Transport

Given = dict[str, Any]

_T = TypeVar("_T")
_LEARNERS = "trees, linear and spline suit real tables. The rest are the paper's exact oracles."


def _in(panel: str) -> Callable[..., Any]:
    return lambda meaning, *names, **settings: Option(
        *names, help=meaning, rich_help_panel=panel, **settings
    )


_target, _method, _link = _in("Targets"), _in("Learning"), _in("Reaching the nodes")

TablePaths = Annotated[
    list[Path] | None,
    Argument(help="CSV, TSV, Parquet or xlsx: one table with --site-column, or one file a site."),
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
Epsilon = Annotated[float | None, _target("The highest error rate to accept at any site.")]
Constants = Annotated[
    ConstantsName | None,
    _method("Sample sizes for paper, boosting and naive.", show_default="practical"),
]
Learner = Annotated[
    LearnerName | None, _method(_LEARNERS, show_default="trees, or linear with summaries")
]
MatchCase = Annotated[
    bool | None, _method("Tell apart names and values that differ only in case.", "--match-case")
]
Seed = Annotated[int | None, Option(help="Makes a run repeatable.", show_default="random")]
Budget = Annotated[int | None, Option(help="The most rows to touch, over all sites.")]
Out = Annotated[Path | None, Option(help="A new folder for the result.", show_default="runs/ID")]
Timeout = Annotated[float | None, _link("Seconds to wait for a node.", show_default="60")]
Fresh = Annotated[
    bool | None, Option("--fresh", help="Certify only on rows that no run has touched.")
]


def targets(
    max_miss_rate: Annotated[
        float | None, _target("The highest share of positive rows to miss: 1 - sensitivity.")
    ] = None,
    max_false_alarm_rate: Annotated[
        float | None, _target("The highest share of other rows to call positive: 1 - specificity.")
    ] = None,
    positive: Annotated[str | None, _target("The class that is a case.", metavar="LABEL")] = None,
    delta: Annotated[
        float | None, _target("The chance of a false certificate to accept.", show_default="0.05")
    ] = None,
) -> Given:
    return dict(locals())


def method(
    mode: Annotated[
        Mode | None, _method("One model for all sites, or one each.", show_default="centralized")
    ] = None,
    algorithm: Annotated[
        AlgorithmName | None,
        _method(
            "paper is Algorithm 1 or 2, by mode. naive, uniform and alone are baselines.",
            show_default="adaptive",
        ),
    ] = None,
    constants: Constants = None,
    learner: Learner = None,
    match_case: MatchCase = None,
) -> Given:
    return dict(locals())


def link(
    study: Annotated[Path | None, _link("A study.toml, for all that is not given here.")] = None,
    node: Annotated[
        list[str] | None, _link("A node that listens. Repeat it.", metavar="HOST:PORT")
    ] = None,
    listen: Annotated[
        str | None, _link("Where nodes that dial out connect.", metavar="HOST:PORT")
    ] = None,
    expect: Annotated[
        list[str] | None, _link("A site that dials out. Repeat it.", metavar="NAME")
    ] = None,
    credentials: Annotated[Path | None, _link("Our keys, for mutual TLS.", metavar="DIR")] = None,
    insecure: Annotated[
        bool | None, _link("Allow plaintext beyond loopback.", "--insecure")
    ] = None,
    timeout: Timeout = None,
) -> Given:
    return dict(locals())


def source(
    tables: list[Path] | None,
    label: str | None,
    site_column: str | None,
    reading: ReadOptions,
    holdout: float,
    synthetic: str | None,
    players: int | None,
    dimension: int | None,
    noise: float | None,
    epsilon: float | None,
) -> Tables | Synthetic:
    if synthetic is None:
        shape = {"--players": players, "--dimension": dimension, "--noise": noise}
        reject("needs --synthetic", shape)
        return _tables(tables or [], label, site_column, reading)
    reject("cannot go with --synthetic", {"A table": tables or None, "--holdout": holdout or None})
    named = {"label": label, "site_column": site_column} | reading.as_json()
    reject("cannot go with --synthetic", as_flags(named))
    players = Synthetic.players if players is None else players
    dimension = Synthetic.dimension if dimension is None else dimension
    return Synthetic(synthetic, players, dimension, noise or 0, epsilon or Synthetic.epsilon)


def several(option: str, given: Sequence[str] | None, parse: Callable[[str], _T]) -> list[_T]:
    """The values of an option that may be repeated, or hold a list with commas."""
    try:
        values = [parse(text.strip()) for texts in given or () for text in texts.split(",")]
    except ValueError as error:
        raise InputError(f"{option}: {error}. See --help for the values that it takes.") from None
    return list(dict.fromkeys(values))


def as_flags(given: Mapping[str, object]) -> dict[str, object]:
    return {f"--{name.replace('_', '-')}": value for name, value in given.items()}


def reject(reason: str, options: Mapping[str, object]) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(f"{option} {reason}. Leave it out.")


def _tables(
    paths: list[Path], label: str | None, site_column: str | None, reading: ReadOptions
) -> Tables:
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
    return Tables([str(path) for path in paths], label, site_column, reading)
