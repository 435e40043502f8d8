"""One call for each way to make a run. Options are named as on the command line."""

import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from collab_core.base.errors import FaultError, InputError, StoppedError
from collab_core.base.options import Given, reject
from collab_core.cli.output import say
from collab_core.data.rows import Kind
from collab_core.data.traits import SiteTable
from collab_core.outcomes.numbers import Numbers
from collab_core.run.listener import Listener
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import by_site, labelled
from collab_core.tables.options import LabelKind, ReadOptions
from collab_core.tables.reader import Table
from collab_core.tables.sources.sources import Location
from collab_pac import keywords
from collab_pac.frames import as_table, like, warn
from collab_pac.keywords import takes
from collab_pac.model import Model, load
from collab_pac.own_learner import OwnLearner
from collab_pac.result import Result
from collab_pac.session import play
from coordinator.describe import files as describe_files
from coordinator.describe import sites as describing
from coordinator.monitor import nightly
from coordinator.monitor.nightly import LocalSites
from coordinator.monitor.repairs import Whereabouts
from coordinator.network.driver import MemoryNetwork
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection, LinkOptions
from coordinator.options.describing import DescribeOptions
from coordinator.options.settings import CUSTOM, NO_INPUT_OPTIONS, Settings
from coordinator.options.study_file import with_study_file
from coordinator.results.result import RunResult
from coordinator.study import folder as run_folder
from coordinator.study import on_nodes
from coordinator.study.conduct import conduct, new_run_id
from coordinator.study.preparation import Overrides
from coordinator.study.simulate import checked

_LISTENER = Listener(warn=warn, announce=say)


@takes(keywords.Simulate)
def simulate(
    table: Any, *, label: str | None = None, site_column: str | None = None, **options: Any
) -> Result:
    """Learn across sites in this process, and certify the model at each.

    Parameters
    ----------
    table : frame, path, or a mapping from site names to those
        A pandas or polars frame or a file. One table needs a `site_column`.
    label : str
        The column to predict, unless a `codebook` names it.
    **options
        Those of ``collab-pac simulate``, such as `epsilon`, `mode`, `seed` or `id_column`.
        `learner` may also be a scikit-learn classifier or pipeline, and `algorithm` a function
        of a `Session`.
    """
    example = next(iter(table.values()), None) if isinstance(table, Mapping) else table
    return in_memory(table, label, site_column, options, example)


def in_memory(
    table: Any, label: str | None, site_column: str | None, options: Given, example: object
) -> Result:
    """Tables that go back to the user have the form of `example`."""
    at_sites = SiteOptions.from_options(options)
    settings, overrides = _settings({**options, **NO_INPUT_OPTIONS})
    reading = ReadOptions.from_options(options)
    tables, read = _site_tables(
        table,
        label,
        site_column,
        reading,
        settings.seed,
        private=at_sites.is_private,
    )
    if settings.learner == CUSTOM:
        learner = OwnLearner(
            options["learner"],
            _kinds(tables, read),
            example,
            _own_labels(read, next(iter(tables.values())).label),
        )
        overrides = replace(overrides, learner=learner)
    sites = at_sites.table_sites(tables, settings.seed)
    network = MemoryNetwork(site.player for site in sites.values())
    result = conduct(settings, network, new_run_id(), _LISTENER, overrides)
    return Result(checked(_finished(result), sites, settings.seed), example)


@takes(keywords.Run)
def run(nodes: Sequence[str] = (), *, out: Location | None = None, **options: Any) -> Result:
    """Learn across running nodes, given as ``HOST:PORT`` or by ``study="study.toml"``.

    It takes the options of ``collab-pac run``, and works where an event loop is already running.
    With `out`, the run is saved there as it goes, and can be resumed.
    """
    given = _with_nodes(nodes, options)
    settings, overrides = _settings(given)
    if settings.learner == CUSTOM:
        raise InputError(
            "Nodes run no code, so they cannot test your own estimator. Use a built-in learner, or "
            "fit it yourself and then `convert` and `certify` it."
        )
    return _on_nodes(Connection.from_options(given), settings, overrides, out)


@takes(keywords.Resume)
def resume(folder: Location, nodes: Sequence[str] = (), **options: Any) -> Result:
    """Go on with an unfinished run. `nodes` and the options say anew how to reach its sites."""
    result = on_nodes.resume(Path(folder), _with_nodes(nodes, options), _LISTENER)
    return Result(_finished(result))


@takes(keywords.Certify)
def certify(
    model: Model | Location,
    nodes: Sequence[str] = (),
    *,
    out: Location | None = None,
    **options: Any,
) -> Result:
    """Test a model at running nodes, on rows that no run has touched, or else on a `table`.

    It takes the options of ``collab-pac certify``. With no target, it gives the tightest bounds
    that `budget` allows.
    """
    model = model if isinstance(model, Model) else load(model)
    if not model.sha256:
        raise InputError("Nodes run no code, so they cannot test your own estimator. `convert` it.")
    given = _with_nodes(nodes, options)
    overrides = Overrides(under_test=model._predictor, origin=model._origin)
    settings = overrides.settings_to_certify(given)
    if (sites := _tables_to_test(given, model)) is None:
        return _on_nodes(Connection.from_options(given), settings, overrides, out)
    built = SiteOptions.from_options(given).table_sites(sites, settings.seed)
    network = MemoryNetwork(site.player for site in built.values())
    found = _finished(conduct(settings, network, new_run_id(), _LISTENER, overrides))
    result = Result(checked(found, built, settings.seed), given["table"])
    if out is not None:
        result.save(out)
    return result


@takes(keywords.Monitor)
def monitor(folder: Location, nodes: Sequence[str] = (), **options: Any) -> dict[str, Any]:
    """Check the rows that have come since a model's certificate, at nodes or in a `table`.

    It takes the options of ``collab-pac monitor``, writes the same files into the run's folder,
    and gives what monitor.json holds.
    """
    given = _with_nodes(nodes, options)
    tables = _tables_to_test(given, load(folder), keeps_all=True)
    if tables is None:
        connection = Connection.from_options(given)
        named = {name: options.get(name) for name in LinkOptions.options()} | {"node": list(nodes)}
        sites: Connection | LocalSites = connection
        whereabouts = Whereabouts.of(connection, named)
    else:
        sites = LocalSites(SiteOptions.from_options(given), tables)
        named = {
            name: given.get(name)
            for name in ("label", "site_column", "time_column", "outcome", "follow_up")
        }
        whereabouts = Whereabouts(named, ["TABLE"])
    found = nightly.monitor(
        Path(folder), sites, nightly.options_for(given, options), whereabouts, _LISTENER
    )
    return dict(json.loads(json.dumps(found.to_json())))


@takes(keywords.Describe)
def describe(nodes: Sequence[str] = (), *, out: Location | None = None, **options: Any) -> Any:
    """Give each site's rows, gaps, means and shares, at running nodes or in a `table`.

    It takes the options of ``collab-pac describe``, and gives what describe.csv holds, as a frame.
    With `out`, it also writes that file and the page there.
    """
    given = _with_nodes(nodes, options) | {"spend": options.get("spend")}
    with run_folder.claimed(Path(out)) if out else nullcontext():
        if (table := given.get("table")) is None:
            _reject_table_options(given)
            asked = DescribeOptions.from_options(given)
            found = describing.of_nodes(Connection.from_options(given), asked, _LISTENER)
        else:
            asked = DescribeOptions.from_options(given, **NO_INPUT_OPTIONS)
            found = describing.of_tables(_own_tables(given, None), given, asked, _LISTENER)
        if out:
            describe_files.save(found, Path(out))
    for line in (*(its.words for its in found.apart), *found.warnings):
        warn(line)
    cells = zip(*describe_files.records(found), strict=True)
    columns = dict(zip(describe_files.HEADER, map(list, cells), strict=True))
    return like(table, columns | {n: [*map(float, columns[n])] for n in ("value", "noise_sd")})


def _tables_to_test(
    given: Given, model: Model, *, keeps_all: bool = False
) -> dict[str, SiteTable] | None:
    """None if the sites are nodes."""
    if given.get("table") is None:
        _reject_table_options(given)
        return None
    if isinstance(model._predictor.outcome, Numbers):
        given = {**given, "outcome": given.get("outcome") or LabelKind.NUMBER}
    return _own_tables(given, model._origin.label, keeps_all=keeps_all)


def _reject_table_options(given: Given) -> None:
    of_tables = {*SiteOptions.options(), *ReadOptions.options(), "label", "site_column"}
    reject(
        "is for a table, and a node's owner sets it",
        {n: given.get(n) for n in of_tables - {"codebook", *NO_INPUT_OPTIONS}},
    )


def _own_tables(
    given: Given, label: str | None, *, keeps_all: bool = False
) -> dict[str, SiteTable]:
    reject(
        "is for nodes, and cannot go with a table",
        {n: given.get(n) for n in ("node", "study", "listen")},
    )
    reading, private = ReadOptions.from_options(given), SiteOptions.from_options(given).is_private
    named = given["table"], given.get("label") or label, given.get("site_column")
    return _site_tables(*named, reading, 0, private=private, on_demand=keeps_all)[0]


def _settings(given: Given) -> tuple[Settings, Overrides]:
    own = {n: CUSTOM for n in ("algorithm", "learner") if not isinstance(given.get(n), str | None)}
    algorithm = partial(play, given["algorithm"]) if "algorithm" in own else None
    return Settings.from_options(given, **own), Overrides(algorithm=algorithm)


def _with_nodes(nodes: Sequence[str], options: Given) -> dict[str, Any]:
    return with_study_file(
        {**options, "node": nodes or None, "expect": options.get("expect") or None}
    )


def _on_nodes(
    connection: Connection, settings: Settings, overrides: Overrides, out: Location | None
) -> Result:
    if out is not None:
        result = on_nodes.start(connection, settings, overrides, new_run_id(), Path(out), _LISTENER)
    else:
        with GrpcNetwork(connection, _LISTENER) as network:
            result = conduct(settings, network, new_run_id(), _LISTENER, overrides)
            on_nodes.finish(result, network)
    return Result(replace(_finished(result), authenticated=bool(connection.credentials)))


def _finished(result: RunResult) -> RunResult:
    if isinstance(result.failure, StoppedError):
        raise KeyboardInterrupt
    if isinstance(result.failure, FaultError) and result.failure.__cause__:
        raise result.failure.__cause__
    if result.failure:
        raise result.failure
    return result


def _site_tables(
    table: Any,
    label: str | None,
    site_column: str | None,
    options: ReadOptions,
    seed: int,
    **how: bool,
) -> tuple[dict[str, SiteTable], Table]:
    """Also gives one of the tables as it was read."""
    if not isinstance(table, Mapping):
        if site_column is None:
            raise InputError("There are no sites. Give site_column, or a table for each by name.")
        whole = as_table(table, options, [label, site_column])
        return by_site(whole, label, site_column, seed, **how), whole
    if site_column is not None or not table:
        raise InputError(
            "Give either one table with site_column, or a table for each site by name."
        )
    each = {str(name): as_table(t, options, [label], f"Site {name!r}") for name, t in table.items()}
    sites = {
        name: labelled(read, label, None, seed, fixed=None, **how).as_site()
        for name, read in each.items()
    }
    return sites, next(iter(each.values()))


def _kinds(tables: Mapping[str, SiteTable], read: Table) -> dict[str, Kind]:
    """The columns that every site offers, in the user's order."""
    kinds = [table.rows.features.kinds() for table in tables.values()]
    return {
        name: Kind.CATEGORICAL if any(k[name] is Kind.CATEGORICAL for k in kinds) else Kind.NUMERIC
        for name in read.columns.series
        if all(name in k for k in kinds)
    }


def _own_labels(read: Table, label: str) -> dict[str, Any]:
    """So that an estimator's class_weight, say, can name classes as the user's table does."""
    column = read.columns.series[read.columns.require(label, "label")].drop_nulls().unique()
    if column.dtype == pl.String:
        return {}
    return {
        text.removesuffix(".0"): value for text, value in zip(column.cast(str), column, strict=True)
    }
