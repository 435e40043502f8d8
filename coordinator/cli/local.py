"""The commands that need no running node."""

import secrets
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from collab_core.algorithms.modes import Mode
from collab_core.cli.flags import TABLE_HELP, file_options, table_options
from collab_core.cli.output import printable, with_options
from collab_core.protocol.policy import Share
from collab_core.simulation.spec import SimulationSpec
from collab_core.tables.options import ReadOptions
from coordinator.cli import options
from coordinator.cli.demos import DEMOS, DemoName
from coordinator.cli.options import Given
from coordinator.options.connection import check_timeout
from coordinator.options.settings import (
    FROM_THE_PAPER,
    AlgorithmName,
    ConstantsName,
    Settings,
    Transport,
    default_learner,
)
from coordinator.results.safe_csv import csv_text

_BASELINES = [AlgorithmName.ADAPTIVE, AlgorithmName.UNIFORM, AlgorithmName.ALONE]


def demo(
    name: Annotated[DemoName, Argument(help="flights is real data.")] = DemoName.HOSPITALS,
    seed: options.Seed = None,
    out: options.Out = None,
) -> None:
    """Watch a run over real node processes, beside each site learning alone."""
    from coordinator.cli import actions

    raise Exit(actions.demo(DEMOS[name], secrets.randbelow(2**31) if seed is None else seed, out))


@with_options(targets=options.targets, method=options.method, reading=table_options)
def simulate(
    *,
    tables: options.TablePaths = None,
    label: options.Label = None,
    site_column: options.SiteColumn = None,
    epsilon: options.Epsilon = None,
    targets: Given,
    method: Given,
    synthetic: options.Population = None,
    players: Annotated[int | None, Option(help="Synthetic sites.", show_default="8")] = None,
    dimension: options.Dimension = None,
    noise: options.Noise = None,
    budget: options.Budget = None,
    holdout: options.Holdout = 0.0,
    share: options.SharedBySites = Share.ROWS,
    transport: options.TransportChoice = Transport.GRPC,
    timeout: options.Timeout = None,
    seed: options.Seed = None,
    out: options.Out = None,
    reading: ReadOptions,
) -> None:
    """Start a node for each site on this machine, and learn across them."""
    proof = method["constants"] is ConstantsName.PROOF
    learner = method["learner"] or default_learner(synthetic, noise or 0, proof, share)
    given = {"epsilon": epsilon, "budget": budget, "seed": seed, "learner": learner}
    settings = Settings.from_options(targets | method | given)
    source = options.source(
        tables, label, site_column, reading, holdout, synthetic, players, dimension, noise, epsilon
    )
    spec, timeout = SimulationSpec(source, settings.seed, share, holdout), check_timeout(timeout)
    from coordinator.cli import actions

    raise Exit(actions.simulate(spec, settings, transport, timeout, out))


@with_options(targets=options.targets, reading=table_options)
def compare(
    *,
    tables: options.TablePaths = None,
    label: options.Label = None,
    site_column: options.SiteColumn = None,
    epsilon: Annotated[
        list[str] | None,
        Option(metavar="E,...", help="One or more error rates.", rich_help_panel="Targets"),
    ] = None,
    targets: Given,
    synthetic: options.Population = None,
    players: Annotated[
        list[str] | None, Option(metavar="K,...", help="Synthetic sites.", show_default="8")
    ] = None,
    dimension: options.Dimension = None,
    noise: options.Noise = None,
    algorithm: Annotated[
        list[str] | None,
        Option(
            metavar="NAME,...", help=", ".join(AlgorithmName), show_default=",".join(_BASELINES)
        ),
    ] = None,
    mode: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help=", ".join(Mode), show_default=Settings.mode),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds to run each with.")] = 10,
    seed: Annotated[int, Option(help="The first of them.")] = 1,
    constants: options.Constants = None,
    learner: options.Learner = None,
    match_case: options.MatchCase = None,
    budget: options.Budget = None,
    holdout: options.Holdout = 0.0,
    share: options.SharedBySites = Share.ROWS,
    transport: options.TransportChoice = Transport.MEMORY,
    jobs: Annotated[
        int | None, Option(min=1, help="Trials to run at once.", show_default="one a core")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the trials on this Dask cluster.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A new folder, or a sweep to go on with.", show_default="runs/ID")
    ] = None,
    reading: ReadOptions,
) -> None:
    """Measure what several algorithms cost on the same sites, over many seeds."""
    epsilons = options.several("--epsilon", epsilon, float)
    algorithms = options.several("--algorithm", algorithm, AlgorithmName) or _BASELINES
    modes = options.several("--mode", mode, Mode) or [Settings.mode]
    counts: list[int | None] = [*options.several("--players", players, int)]
    if set(FROM_THE_PAPER).isdisjoint(algorithms):
        options.reject("needs --algorithm paper, boosting or naive", {"--constants": constants})
    if scheduler:
        options.reject("cannot go with --scheduler", {"--jobs": jobs})
    least = min(epsilons, default=None)
    learner = learner or default_learner(
        synthetic, noise or 0, constants is ConstantsName.PROOF, share
    )
    given = {"epsilon": least, "learner": learner, "budget": budget, "match_case": match_case}
    shared = Settings.from_options(targets | given)
    sources = [
        options.source(
            tables, label, site_column, reading, holdout, synthetic, k, dimension, noise, least
        )
        for k in counts or [None]
    ]
    from coordinator.compare import command, trials

    sweep = trials.Sweep(
        sources, [*epsilons] or [None], algorithms, modes, shared, constants, share, holdout
    )
    command.compare(sweep, range(seed, seed + seeds), transport, jobs, scheduler, out)


@with_options(reading=file_options)
def predict(
    *,
    folder: Annotated[Path, Argument(help="A run's folder.")],
    table: Annotated[Path, Argument(help=TABLE_HELP)],
    site: Annotated[str | None, Option(help="The site that all the rows are from.")] = None,
    site_column: options.SiteColumn = None,
    reading: ReadOptions,
) -> None:
    """Print a prediction for each row of a table, as CSV. Needs no network."""
    from coordinator.results.predict import predict_file
    from coordinator.results.predictor import Predictor

    labels = predict_file(Predictor.load(folder), table, site, site_column, reading)
    text = csv_text(zip(["prediction", *labels]))
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)


@with_options(targets=options.targets)
def plan(
    *,
    players: Annotated[int, Option(help="The number of sites, k.")],
    epsilon: options.Epsilon = None,
    targets: Given,
    dimension: Annotated[
        int | None, Option(help="The VC dimension d: the features plus 1 for halfspaces.")
    ] = None,
    expected_error: Annotated[
        float | None, Option(help="The error that you expect a good model to have at a site.")
    ] = None,
    expected_miss_rate: Annotated[float | None, Option(help="And its miss rate.")] = None,
    expected_false_alarm_rate: Annotated[
        float | None, Option(help="And its false-alarm rate.")
    ] = None,
    prevalence: Annotated[
        float | None, Option(help="The share of a site's rows that are positive.")
    ] = None,
) -> None:
    """Print the rows that a study needs, before any data is touched."""
    settings = Settings.from_options(targets | {"epsilon": epsilon, "positive": "any"})
    from coordinator.cli import plan as planning

    expected = (expected_error, expected_miss_rate, expected_false_alarm_rate)
    print(planning.plan(players, settings, dimension, expected, prevalence))
