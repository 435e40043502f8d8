"""How to make a simulation's sites.

A spec is a few values, not data. The coordinator and each node process build the same sites from
it, so no row is copied to disk and both transports serve the same streams.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Annotated, Self

from collab_core.base.errors import InputError, listing
from collab_core.base.options import Option, OptionGroup
from collab_core.data.rows import Ints
from collab_core.data.seeds import derive_seed, shuffled_order
from collab_core.data.traits import SiteTable
from collab_core.protocol.description import check_site_name
from collab_core.protocol.policy import Policy, Protection, ShareLevel
from collab_core.simulation.populations import population
from collab_core.simulation.populations.site import Shape, SyntheticSite
from collab_core.site.labels.book import BookedStream, HiddenLabels
from collab_core.site.player import Player
from collab_core.site.release.noise import SeededNoise
from collab_core.site.streams import Stream, SyntheticStream, TableStream
from collab_core.tables.options import DEFAULTS, ReadOptions
from collab_core.tables.sources.sources import open_source

SIMULATED = "The simulated sites"  # a panel of --help
_simulated = partial(Option, panel=SIMULATED)


@dataclass(frozen=True)
class Tables:
    """One table with a site column, or a table for each site."""

    locations: Sequence[str]
    label: str | None
    site_column: str | None = None
    options: ReadOptions = DEFAULTS


@dataclass(frozen=True)
class Synthetic(OptionGroup):
    """A synthetic population."""

    name: str
    players: Annotated[int, _simulated("The number of synthetic sites.")] = 8
    dimension: Annotated[int, _simulated("The number of synthetic columns.")] = 16
    noise: Annotated[float, _simulated("The chance of a flipped synthetic label.")] = 0.0
    epsilon: float = Shape.epsilon

    def shape(self, seed: int) -> Shape:
        return Shape(self.players, self.dimension, seed, self.noise, self.epsilon)


@dataclass(frozen=True)
class Wards:
    """Synthetic tables with a number or an event."""

    story: str


@dataclass(frozen=True)
class Flights:
    """The demo's real table."""


@dataclass(frozen=True)
class SimulatedSite:
    """A player, and what only a simulation knows about it."""

    player: Player
    held_out: SiteTable | None = None
    population: SyntheticSite | None = None


@dataclass(frozen=True, kw_only=True)
class SiteOptions(Protection):
    """What holds at every simulated site."""

    share: Annotated[ShareLevel | str, _simulated("What every site lets leave.")] = ShareLevel.ROWS
    holdout: Annotated[
        float, _simulated("A share of each table to keep out of the run, to check its result.")
    ] = 0.0
    label_on_demand: Annotated[bool, _simulated("Hide each label until the run asks for it.")] = (
        False
    )

    def __post_init__(self) -> None:
        if not 0 <= self.holdout < 1:
            raise InputError(f"--holdout is {self.holdout}. Give a share from 0 to below 1.")
        self.check_protection(ShareLevel(self.share))

    @property
    def is_private(self) -> bool:
        return self.adds_noise(ShareLevel(self.share))

    @property
    def policy(self) -> Policy:
        protection = {name: getattr(self, name) for name in Protection.options()}
        return Policy(ShareLevel(self.share), **protection)

    def table_sites(
        self, tables: Mapping[str, SiteTable], seed: int, noise_seed: int = 0
    ) -> dict[str, SimulatedSite]:
        streams, held_out = {}, {}
        for name, table in tables.items():
            check_site_name(name)
            rows, days = table.rows, table.days
            if kept := int(self.holdout * len(rows)):
                order = shuffled_order(derive_seed(seed, "holdout", name), len(rows))
                held_out[name] = replace(
                    table, rows=rows[order[:kept]], days=_of(days, order[:kept])
                )
                rows, days = rows[order[kept:]], _of(days, order[kept:])
            its_seed, classes = derive_seed(seed, "stream", name), table.stated_classes
            streams[name] = TableStream(
                rows, table.label, its_seed, table.traits, None, classes, days
            )
        players = self.players(streams, seed, noise_seed)
        return {name: SimulatedSite(player, held_out.get(name)) for name, player in players.items()}

    def players(
        self, streams: Mapping[str, Stream], seed: int, noise_seed: int = 0
    ) -> dict[str, Player]:
        """Where they add noise, they are all peers. Their noise and keys follow from the seed."""
        players, masks = {}, {}
        if self.is_private:
            from collab_core.simulation.peers import masks_of_all

            masks = masks_of_all(list(streams), self.min_honest, seed)
        for name, stream in streams.items():
            labels = HiddenLabels(stream) if self.label_on_demand else None
            players[name] = Player(
                name,
                BookedStream(stream, labels) if labels else stream,
                self.policy,
                labels=labels,
                masks=masks.get(name),
                noise=SeededNoise(stream.secret + noise_seed),
            )
        return players


@dataclass(frozen=True)
class SimulationSpec(SiteOptions):
    """All that decides a simulation's sites."""

    source: Tables | Synthetic | Flights | Wards
    seed: int
    only: str | None = None  # one site, to see what it would spend by itself

    def to_json(self) -> str:
        return json.dumps({"kind": type(self.source).__name__, **asdict(self)}, default=str)

    @classmethod
    def from_json(cls, text: str) -> Self:
        given = json.loads(text)
        kind = {its.__name__: its for its in (Tables, Synthetic, Flights, Wards)}[given["kind"]]
        if kind is Tables:
            given["source"]["options"] = ReadOptions.from_options(given["source"]["options"])
        source = kind(**given["source"])
        return cls.from_options(given, source=source, seed=given["seed"], only=given["only"])

    def build(self, warn: Callable[[str], None] = lambda _: None) -> dict[str, SimulatedSite]:
        source = self.source
        if isinstance(source, Synthetic):
            sites = self._synthetic_sites(population(source.name, source.shape(self.seed)))
        else:
            sites = self.table_sites(self.tables(warn), self.seed)
        return {name: site for name, site in sites.items() if self.only in (None, name)}

    def tables(
        self, warn: Callable[[str], None], *, keeps_all: bool = False
    ) -> dict[str, SiteTable]:
        """`keeps_all` rows, with a label or not."""
        assert not isinstance(self.source, Synthetic)
        return _read(self.source, self.seed, warn, private=self.is_private, on_demand=keeps_all)

    def _synthetic_sites(self, sites: Sequence[SyntheticSite]) -> dict[str, SimulatedSite]:
        streams = {
            s.name: SyntheticStream(s.draw, s.label, derive_seed(self.seed, "stream", s.name))
            for s in sites
        }
        players = self.players(streams, self.seed)
        return {s.name: SimulatedSite(players[s.name], population=s) for s in sites}


def _of(days: Ints | None, rows: Ints) -> Ints | None:
    return None if days is None else days[rows]


def _read(
    source: Tables | Flights | Wards, seed: int, warn: Callable[[str], None], **how: bool
) -> dict[str, SiteTable]:
    # Imported here so that synthetic nodes do not pay for polars.
    from collab_core.simulation import flights, wards
    from collab_core.tables.labelled import by_site, labelled
    from collab_core.tables.reader import Table

    if isinstance(source, Flights):
        return flights.flights_by_carrier()
    if isinstance(source, Wards):
        return wards.wards(source.story, seed)
    named: dict[str, str] = {}
    for location in source.locations:
        if (name := open_source(location).site_name()) in named:
            raise InputError(
                f"{open_source(named[name])} and {open_source(location)} would both be the site "
                f"{name!r}. Give each table its own name, or use one with --site-column."
            )
        named[name] = location
    tables, expected = {}, [source.label, source.site_column]
    absent: list[set[str]] = []
    for name, location in named.items():
        # An option may name a column that only some of several files have.
        table = Table.read(location, warn, source.options, expected, lenient=len(named) > 1)
        if source.site_column is not None:
            return by_site(table, source.label, source.site_column, seed, **how)
        tables[name] = labelled(table, source.label, None, seed, fixed=None, **how).as_site()
        absent.append(table.columns.absent)
    if nowhere := sorted(set.intersection(*absent)):
        raise InputError(f"No table has the column of {listing(nowhere)}. Check its spelling.")
    return tables
