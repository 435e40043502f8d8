"""How to make a simulation's sites.

A recipe is a few values, not data. The coordinator and each node process build the same sites
from it, so no row is copied to disk and both transports serve the same streams.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from collab_core.base.errors import InputError, listing
from collab_core.data.rows import Rows, SiteTable
from collab_core.data.seeds import derive_seed, shuffled_order
from collab_core.protocol.description import check_site_name
from collab_core.protocol.policy import Policy, Share
from collab_core.simulation.populations import population
from collab_core.simulation.populations.site import Shape, SyntheticSite
from collab_core.site.player import Player
from collab_core.site.streams import SyntheticStream, TableStream
from collab_core.tables.names import name_after
from collab_core.tables.options import DEFAULTS, ReadOptions


@dataclass(frozen=True)
class Tables:
    paths: Sequence[str]
    label: str
    site_column: str | None = None
    options: ReadOptions = DEFAULTS


@dataclass(frozen=True)
class Synthetic:
    name: str
    players: int = 8
    dimension: int = 16
    noise: float = 0.0
    epsilon: float = Shape.epsilon

    def shape(self, seed: int) -> Shape:
        return Shape(self.players, self.dimension, seed, self.noise, self.epsilon)


@dataclass(frozen=True)
class Flights:
    pass


@dataclass(frozen=True)
class SimulatedSite:
    """A player, and what only a simulation knows about it."""

    player: Player
    held_out: Rows | None = None
    population: SyntheticSite | None = None


@dataclass(frozen=True)
class SimulationSpec:
    source: Tables | Synthetic | Flights
    seed: int
    share: Share = Share.ROWS
    holdout: float = 0.0
    only: str | None = None  # one site, to see what it would spend by itself

    def __post_init__(self) -> None:
        check_holdout(self.holdout)

    def to_json(self) -> str:
        return json.dumps({"kind": type(self.source).__name__, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "SimulationSpec":
        fields = json.loads(text)
        kind = {"Tables": Tables, "Synthetic": Synthetic, "Flights": Flights}[fields["kind"]]
        if kind is Tables:
            fields["source"]["options"] = ReadOptions.from_json(fields["source"]["options"])
        source = kind(**fields["source"])
        return cls(
            source, fields["seed"], Share(fields["share"]), fields["holdout"], fields["only"]
        )

    def build(self, warn: Callable[[str], None] = lambda _: None) -> dict[str, SimulatedSite]:
        source = self.source
        if isinstance(source, Synthetic):
            sites = population(source.name, source.shape(self.seed))
            return {site.name: self._synthetic_site(site) for site in sites if self._has(site.name)}
        return {
            name: table_site(name, table, self.seed, self.share, self.holdout)
            for name, table in _read(source, self.seed, warn).items()
            if self._has(name)
        }

    def _has(self, name: str) -> bool:
        return self.only in (None, name)

    def _synthetic_site(self, site: SyntheticSite) -> SimulatedSite:
        stream = SyntheticStream(site.draw, site.label, derive_seed(self.seed, "stream", site.name))
        return SimulatedSite(Player(site.name, stream, Policy(self.share)), population=site)


def table_site(
    name: str, table: SiteTable, seed: int, share: Share, holdout: float
) -> SimulatedSite:
    check_site_name(name)
    rows, held_out = table.rows, None
    if kept := int(holdout * len(rows)):
        order = shuffled_order(derive_seed(seed, "holdout", name), len(rows))
        held_out, rows = rows[order[:kept]], rows[order[kept:]]
    stream = TableStream(rows, table.label, derive_seed(seed, "stream", name), table.traits)
    return SimulatedSite(Player(name, stream, Policy(share)), held_out)


def check_holdout(holdout: float) -> None:
    if not 0 <= holdout < 1:
        raise InputError(f"--holdout is {holdout}. Give a share from 0 to below 1.")


def _read(source: Tables | Flights, seed: int, warn: Callable[[str], None]) -> dict[str, SiteTable]:
    # Imported here so that synthetic nodes do not pay for polars.
    from collab_core.simulation import flights
    from collab_core.tables.reader import Table

    if isinstance(source, Flights):
        return flights.flights_by_carrier()
    named: dict[str, Path] = {}
    for path in map(Path, source.paths):
        if (name := name_after(path)) in named:
            raise InputError(
                f"{named[name]} and {path} would both be the site {name!r}. "
                "Give each file its own name."
            )
        named[name] = path
    tables, expected = {}, [source.label, source.site_column]
    absent: list[set[str]] = []
    for name, path in named.items():
        # An option may name a column that only some of several files have.
        table = Table.read(path, warn, source.options, expected, lenient=len(named) > 1)
        if source.site_column is not None:
            return table.by_site(source.label, source.site_column, seed)
        tables[name] = table.labelled(source.label, seed=seed).as_site()
        absent.append(table.columns.absent)
    if nowhere := sorted(set.intersection(*absent)):
        raise InputError(f"No table has the column of {listing(nowhere)}. Check its spelling.")
    return tables
