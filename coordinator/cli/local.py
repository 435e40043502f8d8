"""The commands that need no running node."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Exit, Option

from collab_core.algorithms.registry import FROM_THE_PAPER, AlgorithmName
from collab_core.base import options
from collab_core.base.errors import InputError
from collab_core.base.options import Given, reject
from collab_core.base.safe_csv import csv_text
from collab_core.cli.flags import MORE, TABLE_HELP, flags, with_flags
from collab_core.cli.output import printable
from collab_core.outcomes.metrics import METRICS
from collab_core.protocol.policy import ShareLevel
from collab_core.simulation.spec import SiteOptions, Synthetic
from collab_core.tables.options import CellOptions, FileOptions, ReadOptions
from coordinator.cli.demos import DEMOS, DemoName
from coordinator.options.connection import LinkOptions
from coordinator.options.planning import RiskModelOptions
from coordinator.options.settings import (
    NO_INPUT_OPTIONS,
    Mode,
    SeededOptions,
    Settings,
    StudyOptions,
    TargetOptions,
)
from coordinator.options.sites import SourceOptions, Transport, default_learner, simulation_of

_T = TypeVar("_T")
Out = Annotated[
    Path | None, Option(metavar="DIR", help="A new folder for the result.", show_default="runs/ID")
]
Tables = Annotated[
    list[str] | None,
    Argument(help=f"{TABLE_HELP} Give one table with --site-column, or one for each site."),
]
_Transport = Annotated[
    Transport,
    Option(
        metavar="NAME",
        help="grpc starts node processes on loopback, and memory none. The result is the same.",
        rich_help_panel=MORE,
    ),
]
_SIMULATION = [
    option
    for group in (SourceOptions, Synthetic, SiteOptions, SeededOptions, ReadOptions)
    for option in flags(group)
]
_SWEPT = ("players", "epsilon", "algorithm", "mode")
_BASELINES = [AlgorithmName.ADAPTIVE, AlgorithmName.UNIFORM, AlgorithmName.ALONE]


@with_flags("seed", given=[Settings.options()["seed"]])
def demo(
    *,
    name: Annotated[
        DemoName, Argument(help="flights is real data. stays has a number, and survival an event.")
    ] = DemoName.HOSPITALS,
    given: Given,
    out: Out = None,
) -> None:
    """Watch a run over real node processes, beside each site learning alone."""
    from coordinator.cli import actions, monitoring

    seed = SeededOptions.from_options(given).seed
    if name is DemoName.MONITOR:
        raise Exit(monitoring.demo(seed, out))
    raise Exit(actions.demo(DEMOS[name], seed, out))


@with_flags(
    "label",
    "site_column",
    "epsilon",
    "best",
    "mode",
    "share",
    "seed",
    given=[*_SIMULATION, *flags(StudyOptions), LinkOptions.options()["timeout"]],
)
def simulate(
    *, tables: Tables = None, given: Given, transport: _Transport = Transport.GRPC, out: Out = None
) -> None:
    """Start a node for each site on this machine, and learn across them."""
    settings = Settings.from_options(given, **NO_INPUT_OPTIONS)
    learners_compete = settings.best and tables and given["share"] is not ShareLevel.SUMMARIES
    if not (settings.learner or learners_compete):
        settings = replace(settings, learner=default_learner(given))
    spec = simulation_of(tables or [], given, settings.epsilon, settings.seed)
    timeout = LinkOptions.from_options(given).timeout
    from coordinator.cli import actions

    raise Exit(actions.simulate(spec, settings, transport, timeout, out))


def _swept(option: options.Option) -> options.Option:
    default = ",".join(_BASELINES) if option.name == "algorithm" else option.default
    help_ = f"{option.full_help} Give one or more."
    return replace(option, kind=Sequence, metavar="A,B,...", help=help_, default=default)


@with_flags(
    "label",
    "site_column",
    "epsilon",
    "algorithm",
    "mode",
    given=[_swept(o) if o.name in _SWEPT else o for o in _SIMULATION if o.name != "seed"],
)
def compare(
    *,
    tables: Tables = None,
    given: Given,
    seeds: Annotated[int, Option(min=1, metavar="N", help="How many seeds to run each with.")] = 10,
    seed: Annotated[int, Option(metavar="N", help="The first seed.", rich_help_panel=MORE)] = 1,
    transport: _Transport = Transport.MEMORY,
    jobs: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="Trials to run at once.",
            show_default="one a core",
            rich_help_panel=MORE,
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(
            metavar="ADDRESS", help="Run the trials on this Dask cluster.", rich_help_panel=MORE
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="A new folder, or a sweep to go on with.", show_default="runs/ID"
        ),
    ] = None,
) -> None:
    """Measure what several algorithms cost on the same sites, over many seeds."""
    epsilons = _several(given, "epsilon", float)
    algorithms = _several(given, "algorithm", AlgorithmName) or _BASELINES
    modes = _several(given, "mode", Mode) or [Mode.CENTRALIZED]
    counts: list[int | None] = [*_several(given, "players", int)]
    if set(FROM_THE_PAPER).isdisjoint(algorithms):
        reject("needs --algorithm paper, boosting or naive", {"constants": given["constants"]})
    if scheduler:
        reject("cannot go with --scheduler", {"jobs": jobs})
    least, learner = min(epsilons, default=None), given["learner"] or default_learner(given)
    unswept = {**given, **dict.fromkeys([*_SWEPT, "constants"])}
    shared = Settings.from_options(unswept, epsilon=least, learner=learner, **NO_INPUT_OPTIONS)
    specs = [
        simulation_of(tables or [], unswept | {"players": k}, least, 0) for k in counts or [None]
    ]
    from coordinator.compare import command, trials

    sweep = trials.Sweep(
        specs, [*epsilons] or [None], algorithms, modes, shared, given["constants"]
    )
    command.compare(sweep, range(seed, seed + seeds), transport, jobs, scheduler, out)


def _several(given: Given, name: str, parse: Callable[[str], _T]) -> list[_T]:
    """The values of an option that may be repeated, or hold a list with commas."""
    try:
        values = [parse(text.strip()) for texts in given[name] or () for text in texts.split(",")]
    except ValueError as error:
        raise InputError(f"--{name}: {error}. See --help for the values that it takes.") from None
    return list(dict.fromkeys(values))


@with_flags(
    "site_column",
    given=[SourceOptions.options()["site_column"], *flags(FileOptions), *flags(CellOptions)],
)
def predict(
    *,
    folder: Annotated[Path, Argument(help="A run's folder.")],
    table: Annotated[str, Argument(help=TABLE_HELP)],
    site: Annotated[
        str | None, Option(metavar="NAME", help="The site that all the rows are from.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability.")
    ] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Copy this column to the output. Repeat it.")
    ] = None,
    allow_gaps: Annotated[
        bool, Option("--allow-gaps", help="Go on though an input has gone missing.")
    ] = False,
    given: Given,
) -> None:
    """Print a prediction for each row of a table, as CSV. Needs no network."""
    from collab_core.outcomes.numbers import Numbers
    from coordinator.predict.lines import predict_file
    from coordinator.predict.predictor import Predictor

    reading = ReadOptions.from_options(given)
    predictor, site_column = Predictor.load(folder), given["site_column"]
    found = predict_file(
        predictor,
        table,
        site,
        site_column,
        reading,
        probabilities=probabilities,
        keep=keep or (),
        allow_gaps=allow_gaps,
    )
    predicted = {"prediction": found.labels}
    if found.numbers is not None and isinstance(outcome := predictor.outcome, Numbers):
        texts = (["" if math.isnan(x) else f"{x:.10g}" for x in its] for its in found.numbers.T)
        predicted = dict(zip(outcome.outputs, texts, strict=True))
    columns = [[name, *cells] for name, cells in (*found.kept.items(), *predicted.items())]
    if found.probabilities is not None:
        for label, chances in zip(predictor.outcome.names, found.probabilities.T, strict=True):
            columns.append(
                [f"probability_{label}", *("" if math.isnan(p) else f"{p:.6f}" for p in chances)]
            )
    text = csv_text(zip(*columns, strict=True))
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)


@with_flags(
    "players",
    "epsilon",
    "expected_error",
    given=flags(TargetOptions, without=["budget", "subgroup"]),
    risk=flags(RiskModelOptions),
    expected=[
        options.Option(f"A good model's {m.words}.", name=f"expected_{m.name}", kind=float)
        for m in METRICS
    ],
)
def plan(
    *,
    players: Annotated[int | None, Option(metavar="N", help="The number of sites, k.")] = None,
    given: Given,
    dimension: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The VC dimension d: the features plus 1 for halfspaces.",
            rich_help_panel=MORE,
        ),
    ] = None,
    expected: Given,
    risk: Given,
    prevalence: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The share of a site's rows that are positive.",
            rich_help_panel=MORE,
        ),
    ] = None,
) -> None:
    """Print the rows that a study needs, before any data is touched."""
    is_of_risk = any(value is not None for value in risk.values())
    positive = None if given["coverage"] else "any"
    settings = Settings.from_options(given, positive=positive, best=is_of_risk)
    rates = {n.removeprefix("expected_"): rate for n, rate in expected.items() if rate is not None}
    from coordinator.cli.plan import check_players, plan_text

    parts = []
    if is_of_risk:
        from coordinator.cli.risk_plan import risk_plan

        asked = RiskModelOptions.from_options(risk)
        sizes = asked.sizes(None if players is None else check_players(players))
        parts.append("\n".join(risk_plan(asked, sizes, prevalence, settings.spend)))
        if settings.horizon:
            parts.append(
                "For an event, leave out of --site-rows those who are lost before the horizon."
            )
        players = len(sizes)
    if settings.targets:
        parts.append(plan_text(check_players(players), settings, dimension, rates, prevalence))
    print("\n\n".join(parts))
