"""How to make a simulation's sites.

A recipe is a few values, not data. The coordinator and each node process build the same sites
from it, so no row is copied to disk and both transports serve the same streams.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from collab_core._data import Rows
from collab_core._errors import InputError
from collab_core._player import Player
from collab_core._populations import population
from collab_core._populations.site import Shape, Site
from collab_core._queries import Share, check_site_name
from collab_core._seeds import derive_seed, shuffled_order
from collab_core._streams import SyntheticStream, TableStream
from collab_core._tables.names import name_after


@dataclass(frozen=True)
class Tables:
    paths: Sequence[str]
    label: str
    site_column: str | None = None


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
    population: Site | None = None


@dataclass(frozen=True)
class Recipe:
    source: Tables | Synthetic | Flights
    seed: int
    share: Share = Share.ROWS
    holdout: float = 0.0
    only: str | None = None  # one site, to see what it would spend by itself

    def __post_init__(self) -> None:
        if not 0 <= self.holdout < 1:
            raise InputError(f"--holdout is {self.holdout}. Give a share from 0 to below 1.")

    def to_json(self) -> str:
        return json.dumps({"kind": type(self.source).__name__, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "Recipe":
        fields = json.loads(text)
        kind = {"Tables": Tables, "Synthetic": Synthetic, "Flights": Flights}[fields["kind"]]
        source = kind(**fields["source"])
        return cls(
            source, fields["seed"], Share(fields["share"]), fields["holdout"], fields["only"]
        )

    def build(self, warn: Callable[[str], None] = lambda _: None) -> dict[str, SimulatedSite]:
        source = self.source
        if isinstance(source, Synthetic):
            sites = population(source.name, source.shape(self.seed))
            return {site.name: self._synthetic_site(site) for site in sites if self._has(site.name)}
        label, tables = _read(source, warn)
        return {n: self._table_site(n, rows, label) for n, rows in tables.items() if self._has(n)}

    def _has(self, name: str) -> bool:
        return self.only in (None, name)

    def _synthetic_site(self, site: Site) -> SimulatedSite:
        stream = SyntheticStream(site.draw, site.label, derive_seed(self.seed, "stream", site.name))
        return SimulatedSite(Player(site.name, stream, self.share), population=site)

    def _table_site(self, name: str, rows: Rows, label: str) -> SimulatedSite:
        check_site_name(name)
        held_out = None
        if kept := int(self.holdout * len(rows)):
            order = shuffled_order(derive_seed(self.seed, "holdout", name), len(rows))
            held_out, rows = rows[order[:kept]], rows[order[kept:]]
        stream = TableStream(rows, label, derive_seed(self.seed, "stream", name))
        return SimulatedSite(Player(name, stream, self.share), held_out)


def _read(source: Tables | Flights, warn: Callable[[str], None]) -> tuple[str, Mapping[str, Rows]]:
    # Imported here so that synthetic nodes do not pay for polars.
    from collab_core._tables import flights
    from collab_core._tables.reader import Table

    if isinstance(source, Flights):
        return flights.LABEL, flights.flights_by_carrier()
    paths = [Path(path) for path in source.paths]
    if source.site_column is not None:
        table = Table.read(paths[0], warn)
        return source.label, table.rows_by_site(source.label, source.site_column)
    named: dict[str, Path] = {}
    for path in paths:
        if (name := name_after(path)) in named:
            raise InputError(
                f"{named[name]} and {path} would both be the site {name!r}. "
                "Give each file its own name."
            )
        named[name] = path
    return source.label, {n: Table.read(p, warn).rows(source.label) for n, p in named.items()}
