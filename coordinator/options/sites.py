"""The sites of a simulation, from the options of `simulate` and `compare`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Annotated

from collab_core.base.errors import InputError
from collab_core.base.options import Given, Option, OptionGroup, reject
from collab_core.cli.output import warn
from collab_core.learners.registry import LearnerName
from collab_core.protocol.policy import ShareLevel
from collab_core.simulation.populations import DOMAINS, POPULATIONS
from collab_core.simulation.spec import SIMULATED, SimulationSpec, Synthetic, Tables
from collab_core.tables.codebook.codebook import read_codebook
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.sources import open_source
from coordinator.options.connection import Connection
from coordinator.options.settings import ConstantsName


class Transport(StrEnum):
    GRPC = "grpc"
    MEMORY = "memory"


@dataclass(frozen=True, kw_only=True)
class SourceOptions(OptionGroup):
    """Which columns of some tables make the task, or else which synthetic population."""

    label: Annotated[str | None, Option("The column to predict.", "COL")] = None
    site_column: Annotated[str | None, Option("The column that names a row's site.", "COL")] = None
    synthetic: Annotated[
        str | None, Option(f"Instead of tables: {', '.join(POPULATIONS)}.", "NAME", SIMULATED)
    ] = None


def simulation_of(
    tables: Sequence[str], given: Given, epsilon: float | None, seed: int
) -> SimulationSpec:
    chosen, reading = SourceOptions.from_options(given), ReadOptions.from_options(given)
    source: Tables | Synthetic
    if chosen.synthetic is None:
        reject("needs --synthetic", {name: given[name] for name in Synthetic.options()})
        source = _tables(tables, chosen, reading)
    else:
        if tables:
            raise InputError("A table cannot go with --synthetic. Leave it out.")
        of_tables = {"holdout": given["holdout"] or None, **asdict(chosen), "synthetic": None}
        reject("cannot go with --synthetic", of_tables | reading.as_options())
        epsilon = epsilon or Synthetic.epsilon
        source = Synthetic.from_options(given, name=chosen.synthetic, epsilon=epsilon)
    return SimulationSpec.from_options(given, source=source, seed=seed)


def sites_to_test(
    tables: Sequence[str],
    given: Given,
    link: Given,
    of_tables: Given,
    own_label: Callable[[], str | None],
) -> Connection | SimulationSpec:
    """Nodes, or else tables, whose label is by default the one that the model was trained on."""
    if not tables:
        reject("is for tables, and a node's owner sets it", of_tables)
        return Connection.from_options(given)
    of_nodes = {name: its for name, its in link.items() if name not in ("codebook", "timeout")}
    reject("is for nodes, and cannot go with a table", of_nodes)
    reading = ReadOptions.from_options({**of_tables, "codebook": link.get("codebook")})
    label = of_tables.get("label") or read_codebook(reading.codebook).label or own_label()
    source = _tables(tables, SourceOptions.from_options(of_tables, label=label), reading)
    return SimulationSpec.from_options(of_tables, source=source, seed=0)


def default_learner(given: Given) -> LearnerName:
    """Trees for tables. For synthetic sites, a learner that can express their labels."""
    population = given["synthetic"]
    if given["share"] is ShareLevel.TREES:
        return LearnerName.TREES
    if given["share"] is ShareLevel.SUMMARIES:
        return LearnerName.LINEAR
    if population is None:
        return LearnerName.TREES
    if population in DOMAINS:
        oracle = LearnerName.FINITE
    elif given["constants"] is not ConstantsName.PROOF:
        return LearnerName.TREES if population == "boxes" else LearnerName.LINEAR
    else:
        oracle = LearnerName.BOX if population == "boxes" else LearnerName.HALFSPACE
    return LearnerName(f"{oracle}-erm") if given["noise"] else oracle


def _tables(locations: Sequence[str], chosen: SourceOptions, reading: ReadOptions) -> Tables:
    if not (sources := [*map(open_source, locations)]):
        raise InputError("There are no sites. Give one or more tables, or --synthetic NAME.")
    if chosen.label is None and read_codebook(reading.codebook).label is None:
        raise InputError("--label is missing. Give the name of the column to predict.")
    if len(sources) > 1:
        reject("splits one table, and there are several", {"site_column": chosen.site_column})
    elif chosen.site_column is None:
        warn(f"There is no --site-column, so all of {sources[0]} is one site.")
    if pipes := [source for source in sources if not source.can_be_read_again()]:
        raise InputError(f"{pipes[0]} is a pipe, which the nodes cannot all read. Give a file.")
    return Tables(locations, chosen.label, chosen.site_column, reading)
