"""How each site read its table, which a model keeps so that new rows are read in the same way."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from collab_core.data.formats import ColumnFormat, only
from collab_core.data.moments import Moment
from collab_core.outcomes.metrics import merged


@dataclass(frozen=True)
class SiteReading:
    """One site's formats, and where its training values lay, for the columns of its model."""

    formats: Mapping[str, ColumnFormat]
    usual: Mapping[str, Moment] = field(default_factory=dict)
    suppressed: tuple[str, ...] = ()  # in a model of 0.4: columns whose rare categories were hidden
    gaps: Mapping[str, float] = field(default_factory=dict)  # each column's share of them

    @property
    def known_gaps(self) -> Mapping[str, float]:
        """A model of format 3 shows only its numbers', by how many values each had."""
        rows = max((moment.count for moment in self.usual.values()), default=0)
        return self.gaps or {name: 1 - its.count / rows for name, its in self.usual.items() if rows}

    def to_json(self) -> dict[str, Any]:
        return {
            "suppressed": self.suppressed,
            **({"gaps": {n: round(its, 2) for n, its in self.gaps.items()}} if self.gaps else {}),
            "formats": {name: found.to_json() for name, found in self.formats.items()},
            "usual": {
                name: {
                    "rows": m.count,
                    "mean": _rough(m.mean, m.spread),
                    "sd": _rough(m.spread, m.spread),
                }
                for name, m in self.usual.items()
            },
        }

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> Self:
        return cls(
            {name: ColumnFormat.from_json(found) for name, found in given["formats"].items()},
            {
                name: Moment(m["rows"], m["rows"] * m["mean"], m["rows"] * m["sd"] ** 2)
                for name, m in given["usual"].items()
            },
            tuple(map(str, given["suppressed"])),
            {name: float(share) for name, share in given.get("gaps", {}).items()},
        )


def usual_together(readings: Iterable[SiteReading]) -> dict[str, Moment]:
    return merged(pair for reading in readings for pair in reading.usual.items())


def most_gaps(readings: Iterable[SiteReading]) -> dict[str, float]:
    """Each column's largest share of them at any of these sites."""
    return dict(
        sorted((pair for r in readings for pair in r.known_gaps.items()), key=lambda p: p[1])
    )


def flags_in(readings: Iterable[SiteReading]) -> set[str]:
    """The numeric columns that held only 0 and 1, as far as their moments show."""
    return {
        name
        for name, its in usual_together(readings).items()
        if 0 < its.mean < 1 and math.isclose(its.spread**2, its.mean * (1 - its.mean), rel_tol=0.05)
    }


def shared_formats(readings: Iterable[SiteReading]) -> dict[str, ColumnFormat]:
    """What holds for rows that may be from any of these sites."""
    by_column: dict[str, list[ColumnFormat]] = {}
    for reading in readings:
        for name, found in reading.formats.items():
            by_column.setdefault(name, []).append(found)
    return {name: _shared(formats) for name, formats in by_column.items()}


def _shared(formats: Sequence[ColumnFormat]) -> ColumnFormat:
    ends = [end for found in formats for end in found.range or ()]
    categories: dict[str, tuple[str, ...]] = {}
    # A site without a list may have any category.
    for found in formats if all(f.categories or not f.content for f in formats) else ():
        for name, spellings in found.categories.items():
            categories[name] = tuple(sorted({*categories.get(name, ()), *spellings}))
    return ColumnFormat(
        only(found.content for found in formats),
        only(found.unit for found in formats) or "",
        only(found.decimal for found in formats),
        only(found.dates for found in formats),
        (min(ends), max(ends)) if ends else None,
        tuple(sorted({spelling for found in formats for spelling in found.spellings})),
        categories,
        any(found.clipped for found in formats),
        any(found.of_birth for found in formats),
    )


def _rough(value: float, spread: float) -> float:
    """To about a hundredth of the spread, which is all that a warning needs."""
    return round(value, 2 - math.floor(math.log10(spread))) if spread else value
