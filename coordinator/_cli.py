"""The `collab-pac` command line. Heavy imports wait until the options have been checked."""

import csv
import math
import secrets
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from collab_core._errors import InputError
from collab_core._modes import Mode
from collab_core._populations import POPULATIONS
from collab_core._queries import Share
from collab_core._recipes import Recipe, Synthetic, Tables
from collab_core._terminal import new_app, run_app, warn
from collab_core._wire.channels import Address
from coordinator._demos import DEMOS, DemoName
from coordinator._settings import (
    DEFAULT_TIMEOUT,
    AlgorithmName,
    ConstantsName,
    LearnerName,
    Settings,
    Transport,
    default_learner,
)

_app = new_app("Learn a classifier that is certified at every site, from few of their rows.")

_LEARNER_HELP = "trees and linear suit real tables. The rest are the paper's exact oracles."
_Epsilon = Annotated[float, Option(help="The highest error rate to accept at any site.")]
_Delta = Annotated[float, Option(help="The chance of a false certificate to accept.")]
_Mode = Annotated[Mode, Option(help="One model for all sites, or one for each.")]
_Algorithm = Annotated[
    AlgorithmName,
    Option(help="paper is Algorithm 1 or 2, by mode. naive, uniform and alone are baselines."),
]
_Constants = Annotated[
    ConstantsName | None,
    Option(help="Sample sizes for paper, boosting and naive.", show_default="practical"),
]
_Seed = Annotated[int | None, Option(help="Makes a run repeatable.", show_default="random")]
_Budget = Annotated[int | None, Option(help="The most rows to touch, over all sites.")]
_Out = Annotated[Path | None, Option(help="A new folder for the result.", show_default="runs/ID")]
_Timeout = Annotated[float, Option(help="Seconds to wait for a node's answer.")]


@_app.command()
def demo(
    name: Annotated[DemoName, Argument(help="flights is real data.")] = DemoName.HOSPITALS,
    seed: _Seed = None,
    out: _Out = None,
) -> None:
    """Watch a run over real node processes, beside each site learning alone."""
    from coordinator import _commands

    raise Exit(_commands.demo(DEMOS[name], _seed(seed), out))


@_app.command()
def simulate(
    epsilon: _Epsilon,
    tables: Annotated[
        list[Path] | None,
        Argument(help="CSV or Parquet: one table with --site-column, or one file a site."),
    ] = None,
    label: Annotated[str | None, Option(help="The column to predict.")] = None,
    site_column: Annotated[str | None, Option(help="The column that names a row's site.")] = None,
    synthetic: Annotated[
        str | None, Option(metavar="NAME", help=f"Instead of tables: {', '.join(POPULATIONS)}.")
    ] = None,
    players: Annotated[int | None, Option(help="Synthetic sites.", show_default="8")] = None,
    dimension: Annotated[int | None, Option(help="Synthetic features.", show_default="16")] = None,
    noise: Annotated[float | None, Option(help="The chance of a flipped synthetic label.")] = None,
    delta: _Delta = Settings.delta,
    mode: _Mode = Settings.mode,
    algorithm: _Algorithm = Settings.algorithm,
    constants: _Constants = None,
    learner: Annotated[
        LearnerName | None,
        Option(help=_LEARNER_HELP, show_default="trees, or one that suits the synthetic sites"),
    ] = None,
    budget: _Budget = None,
    holdout: Annotated[
        float, Option(help="A share of each table to keep out of the run, to check its result.")
    ] = 0.0,
    share: Annotated[Share, Option(help="What every site lets leave.")] = Share.ROWS,
    transport: Annotated[
        Transport, Option(help="Node processes on loopback, or none. The result is the same.")
    ] = Transport.GRPC,
    timeout: _Timeout = DEFAULT_TIMEOUT,
    seed: _Seed = None,
    out: _Out = None,
) -> None:
    """Start a node for each site on this machine, and learn across them."""
    learner = learner or default_learner(synthetic, noise or 0, constants is ConstantsName.PROOF)
    settings = Settings(epsilon, _seed(seed), delta, mode, algorithm, learner, budget, constants)
    source: Synthetic | Tables
    if synthetic is not None:
        _reject(
            "cannot go with --synthetic",
            {
                "A table": tables or None,
                "--label": label,
                "--site-column": site_column,
                "--holdout": holdout or None,
            },
        )
        players = Synthetic.players if players is None else players
        dimension = Synthetic.dimension if dimension is None else dimension
        source = Synthetic(synthetic, players, dimension, noise or 0, epsilon)
    else:
        _reject(
            "needs --synthetic", {"--players": players, "--dimension": dimension, "--noise": noise}
        )
        source = _tables(tables or [], label, site_column)
    recipe = Recipe(source, settings.seed, share, holdout)
    _check_timeout(timeout)
    from coordinator import _commands

    raise Exit(_commands.simulate(recipe, settings, transport, timeout, out))


@_app.command()
def run(
    node: Annotated[list[str], Option(metavar="HOST:PORT", help="A running node. Repeat it.")],
    epsilon: _Epsilon,
    delta: _Delta = Settings.delta,
    mode: _Mode = Settings.mode,
    algorithm: _Algorithm = Settings.algorithm,
    constants: _Constants = None,
    learner: Annotated[LearnerName, Option(help=_LEARNER_HELP)] = Settings.learner,
    budget: _Budget = None,
    timeout: _Timeout = DEFAULT_TIMEOUT,
    insecure: Annotated[
        bool, Option("--insecure", help="Allow plaintext to an address other than loopback.")
    ] = False,
    seed: _Seed = None,
    out: _Out = None,
) -> None:
    """Learn across nodes that are already running."""
    settings = Settings(epsilon, _seed(seed), delta, mode, algorithm, learner, budget, constants)
    addresses = [Address.parse(address, insecure=insecure) for address in node]
    _check_timeout(timeout)
    from coordinator import _commands

    raise Exit(_commands.run(addresses, settings, timeout, out))


@_app.command()
def predict(
    folder: Annotated[Path, Argument(help="A run's folder.")],
    table: Annotated[Path, Argument(help="A CSV or Parquet file.")],
    site: Annotated[str | None, Option(help="The site that all the rows are from.")] = None,
    site_column: Annotated[str | None, Option(help="The column that names a row's site.")] = None,
) -> None:
    """Print a prediction for each row of a table, as CSV. Needs no network."""
    from coordinator import _predict

    labels = _predict.predict(folder, table, site, site_column)
    csv.writer(sys.stdout, lineterminator="\n").writerows(zip(["prediction", *labels]))


@_app.command()
def plan(
    players: Annotated[int, Option(help="The number of sites, k.")],
    epsilon: _Epsilon,
    delta: _Delta = Settings.delta,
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


def _tables(paths: list[Path], label: str | None, site_column: str | None) -> Tables:
    if not paths:
        raise InputError("There are no sites. Give one or more tables, or --synthetic NAME.")
    if label is None:
        raise InputError("--label is missing. Give the name of the column to predict.")
    if len(paths) > 1:
        _reject("splits one table, and there are several", {"--site-column": site_column})
    elif site_column is None:
        warn(f"There is no --site-column, so all of {paths[0]} is one site.")
    if streams := [path for path in paths if path.is_fifo() or path.is_char_device()]:
        raise InputError(f"{streams[0]} is a pipe, which the nodes cannot all read. Give a file.")
    return Tables([str(path) for path in paths], label, site_column)


def _reject(reason: str, options: dict[str, object]) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(f"{option} {reason}. Leave it out.")


def _check_timeout(seconds: float) -> None:
    if not (seconds > 0 and math.isfinite(seconds)):
        raise InputError(f"--timeout is {seconds:g}. Give a positive number of seconds.")


def _seed(given: int | None) -> int:
    return secrets.randbelow(2**31) if given is None else given


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C: save and clean up
    run_app(_app)
