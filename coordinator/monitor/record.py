"""All that a monitor has counted so far, which monitor.json keeps from night to night."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from collab_core.protocol.watch import Unit, Watched
from coordinator.predict.aims import Aims


@dataclass(frozen=True)
class Counted:
    """A unit's counts, with the standard deviation of the noise in each."""

    unit: Unit
    noise: float
    confusion: tuple[int, ...] = ()  # of its labels
    odd_cells: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # gaps, and others
    starts_anew: bool = False  # a table without dates or a ledger may repeat earlier rows

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        odd = {name: (float(a), float(b)) for name, (a, b) in given["odd_cells"].items()}
        counts = tuple(map(int, given["confusion"]))
        return cls(Unit(**given["unit"]), float(given["noise"]), counts, odd, given["starts_anew"])


@dataclass
class SiteRecord:
    """One site's history, and how it was when it was last asked."""

    name: str
    alpha: float  # its share of the chance of a false alarm
    place: str = ""
    # Where its rows begin that came after the certificate. Both are None until that is known.
    first_cohort: int | None = None
    first_day: int | None = None
    table: str = ""  # the id of the one that it last served
    is_dated: bool = False
    counted: dict[Watched, list[Counted]] = field(default_factory=lambda: {k: [] for k in Watched})
    absent_columns: list[str] = field(default_factory=list)
    waiting: int = 0
    left_out: int = 0  # new rows that can never be scored
    warnings: list[str] = field(default_factory=list)
    problem: str | None = None
    samples: dict[str, int] | None = None
    left: str | None = None

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        counted = {kind: [*map(Counted.from_json, given["counted"][kind])] for kind in Watched}
        return cls(**{**given, "counted": counted})


@dataclass(frozen=True)
class Terms:
    """What a monitor was started with. A change after a look at the data would void its claims."""

    model_sha256: str
    aims: Aims
    delta: float
    span: int

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "aims": self.aims.to_json()}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        aims = Aims.from_json(given["aims"])
        return cls(given["model_sha256"], aims, float(given["delta"]), int(given["span"]))


@dataclass
class Record:
    terms: Terms
    sites: dict[str, SiteRecord] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"terms": self.terms.to_json(), "sites": [*map(asdict, self.sites.values())]}

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        sites = map(SiteRecord.from_json, given["sites"])
        return cls(Terms.from_json(given["terms"]), {site.name: site for site in sites})
