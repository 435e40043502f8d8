"""The `collab-pac` command line. Heavy imports wait until the options have been checked."""

import csv
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from collab_core._modes import Mode
from collab_core._queries import Share
from collab_core._recipes import Recipe
from collab_core._terminal import new_app, run_app
from collab_core._wire.channels import Address
from coordinator import _options as options
from coordinator._demos import DEMOS, DemoName
from coordinator._settings import (
    DEFAULT_TIMEOUT,
    FROM_THE_PAPER,
    AlgorithmName,
    ConstantsName,
    Settings,
    Transport,
    default_learner,
)

_app = new_app("Learn a classifier that is certified at every site, from few of their rows.")

_BASELINES = [AlgorithmName.ADAPTIVE, AlgorithmName.UNIFORM, AlgorithmName.ALONE]


@_app.command()
def demo(
    name: Annotated[DemoName, Argument(help="flights is real data.")] = DemoName.HOSPITALS,
    seed: options.Seed = None,
    out: options.Out = None,
) -> None:
    """Watch a run over real node processes, beside each site learning alone."""
    from coordinator import _commands

    raise Exit(_commands.demo(DEMOS[name], options.seed_or_random(seed), out))


@_app.command()
def simulate(
    epsilon: options.Epsilon,
    tables: options.TablePaths = None,
    label: options.Label = None,
    site_column: options.SiteColumn = None,
    synthetic: options.Population = None,
    players: Annotated[int | None, Option(help="Synthetic sites.", show_default="8")] = None,
    dimension: options.Dimension = None,
    noise: options.Noise = None,
    delta: options.Delta = Settings.delta,
    mode: options.ModeChoice = Settings.mode,
    algorithm: options.Algorithm = Settings.algorithm,
    constants: options.Constants = None,
    learner: options.Learner = None,
    budget: options.Budget = None,
    holdout: options.Holdout = 0.0,
    share: options.SharedBySites = Share.ROWS,
    transport: options.TransportChoice = Transport.GRPC,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    seed: options.Seed = None,
    out: options.Out = None,
) -> None:
    """Start a node for each site on this machine, and learn across them."""
    learner = learner or default_learner(synthetic, noise or 0, constants is ConstantsName.PROOF)
    seed = options.seed_or_random(seed)
    settings = Settings(epsilon, seed, delta, mode, algorithm, learner, budget, constants)
    source = options.source(
        tables, label, site_column, holdout, synthetic, players, dimension, noise, epsilon
    )
    recipe = Recipe(source, seed, share, holdout)
    options.check_timeout(timeout)
    from coordinator import _commands

    raise Exit(_commands.simulate(recipe, settings, transport, timeout, out))


@_app.command()
def run(
    node: Annotated[list[str], Option(metavar="HOST:PORT", help="A running node. Repeat it.")],
    epsilon: options.Epsilon,
    delta: options.Delta = Settings.delta,
    mode: options.ModeChoice = Settings.mode,
    algorithm: options.Algorithm = Settings.algorithm,
    constants: options.Constants = None,
    learner: options.Learner = None,
    budget: options.Budget = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    insecure: Annotated[
        bool, Option("--insecure", help="Allow plaintext to an address other than loopback.")
    ] = False,
    seed: options.Seed = None,
    out: options.Out = None,
) -> None:
    """Learn across nodes that are already running."""
    learner, seed = learner or Settings.learner, options.seed_or_random(seed)
    settings = Settings(epsilon, seed, delta, mode, algorithm, learner, budget, constants)
    addresses = [Address.parse(address, insecure=insecure) for address in node]
    options.check_timeout(timeout)
    from coordinator import _commands

    raise Exit(_commands.run(addresses, settings, timeout, out))


@_app.command()
def compare(
    epsilon: Annotated[list[str], Option(metavar="E,...", help="One or more targets.")],
    tables: options.TablePaths = None,
    label: options.Label = None,
    site_column: options.SiteColumn = None,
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
    delta: options.Delta = Settings.delta,
    constants: options.Constants = None,
    learner: options.Learner = None,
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
    sources = [
        options.source(
            tables, label, site_column, holdout, synthetic, k, dimension, noise, min(epsilons)
        )
        for k in counts or [None]
    ]
    learner = learner or default_learner(synthetic, noise or 0, constants is ConstantsName.PROOF)
    from coordinator._compare import command, trials

    sweep = trials.Sweep(
        sources, epsilons, algorithms, modes, delta, learner, constants, budget, share, holdout
    )
    command.compare(sweep, range(seed, seed + seeds), transport, jobs, scheduler, out)


@_app.command()
def predict(
    folder: Annotated[Path, Argument(help="A run's folder.")],
    table: Annotated[Path, Argument(help="A CSV or Parquet file.")],
    site: Annotated[str | None, Option(help="The site that all the rows are from.")] = None,
    site_column: options.SiteColumn = None,
) -> None:
    """Print a prediction for each row of a table, as CSV. Needs no network."""
    from coordinator import _predict

    labels = _predict.predict(folder, table, site, site_column)
    csv.writer(sys.stdout, lineterminator="\n").writerows(zip(["prediction", *labels]))


@_app.command()
def plan(
    players: Annotated[int, Option(help="The number of sites, k.")],
    epsilon: options.Epsilon,
    delta: options.Delta = Settings.delta,
    dimension: Annotated[
        int | None, Option(help="The VC dimension d: the features plus 1 for halfspaces.")
    ] = None,
    expected_error: Annotated[
        float | None, Option(help="The error that you expect a good model to have at a site.")
    ] = None,
) -> None:
    """Print the rows that a study needs, before any data is touched."""
    Settings(epsilon, seed=0, delta=delta)  # checks them
    from coordinator import _plan

    print(_plan.plan(players, epsilon, delta, dimension, expected_error))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C: save and clean up
    run_app(_app)
