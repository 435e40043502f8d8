"""From `--subgroup` to the groups that a run's claims are about."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import pairwise

from collab_core.algorithms import other_rows
from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold, tidy
from collab_core.certify.certifier import Certifier
from collab_core.data.formats import Content
from collab_core.data.layout import MAX_LEVELS
from collab_core.data.moments import ColumnFacts, Moment
from collab_core.data.rows import Kind
from collab_core.data.truths import SPELLINGS, are_truths, one_spelling, truth_of
from collab_core.models.model import Model
from collab_core.outcomes.metrics import merged
from collab_core.protocol.partitions import MAX_GROUPS, MAX_PARTITIONS, by_cuts, by_levels
from collab_core.protocol.queries import Steps
from collab_core.run.alignment import SchemaAlignment
from collab_core.run.state import RunState

_MOST_LEVELS = MAX_GROUPS - 1


@dataclass(frozen=True)
class SubgroupColumn:
    """A column to report by. Until training rows have told them, it may lack cuts and levels."""

    key: str
    name: str
    content: Content
    cuts: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    is_binary: bool = False  # its one cut is between two whole numbers
    of_truths: bool = False  # so a level stands for all its spellings

    @property
    def is_open(self) -> bool:
        return not (self.cuts or self.levels)

    def informed_by(self, facts: ColumnFacts, alignment: SchemaAlignment) -> "SubgroupColumn":
        if not self.is_open:
            return self
        if self.content is Content.CATEGORY:
            seen = facts.categories.get(self.key, {})
            counts = merged((level, seen[its]) for its, level in one_spelling(seen).items())
            common = sorted(sorted(counts), key=lambda level: -counts[level])[:_MOST_LEVELS]
            return replace(self, levels=tuple(alignment.level(self.key, v) for v in sorted(common)))
        moment = facts.numbers.get(self.key, Moment())
        if not moment.spread:
            return self
        if moment.has_two_values:
            return replace(self, cuts=(math.floor(moment.mean) + 0.5,), is_binary=True)
        return replace(self, cuts=(round(moment.mean, 1 - math.floor(math.log10(moment.spread))),))

    def doubt(self, facts: ColumnFacts, alignment: SchemaAlignment) -> str | None:
        """What the training rows say against the groups that it will have."""
        if self.content is not Content.CATEGORY or not (seen := facts.categories.get(self.key)):
            return None
        if absent := [
            repr(level) for level in self.levels if not _is_among(level, seen, alignment)
        ]:
            commonest = sorted(seen, key=lambda level: -seen[level])
            known = (repr(alignment.level(self.key, level)) for level in commonest)
            return (
                f"A subgroup is for {listing(absent)}, but in {self.name!r} the training rows "
                f"showed only {listing(known, 20)}. Check the spelling."
            )
        return None

    def partition(self, alignment: SchemaAlignment) -> Model:
        name, shown = self.name, [self._shown(cut) for cut in self.cuts]
        if self.is_open:
            raise InputError(
                f"Nothing that may leave the sites says which groups {name!r} has. Name them, as "
                f"in --subgroup {name}:{'A,B' if self.content is Content.CATEGORY else '65,80'}."
            )
        if self.levels:
            names = [*(f"{name} = {level}" for level in self.levels), f"{name} missing or other"]
            keys = [alignment.key(level) for level in self.levels]
            if self.of_truths:
                keys = [k if (its := truth_of(k)) is None else SPELLINGS[0][its] for k in keys]
            return by_levels(self.key, keys, names, of_truths=self.of_truths)
        between = [f"{low} <= {name} < {high}" for low, high in pairwise(shown)]
        names = [f"{name} < {shown[0]}", *between, f"{name} >= {shown[-1]}"]
        if self.is_binary:
            names = [f"{name} <= {self.cuts[0] - 0.5:g}", f"{name} >= {self.cuts[0] + 0.5:g}"]
        return by_cuts(self.key, self.cuts, [*names, f"{name} missing"])

    def _shown(self, cut: float) -> str:
        if self.content is Content.DATE:
            return (date(1970, 1, 1) + timedelta(math.ceil(cut))).isoformat()
        return f"{cut:.15g}"


def subgroup_columns(texts: Sequence[str], run: RunState) -> tuple[SubgroupColumn, ...]:
    """Checked against the sites' descriptions, before any row is touched."""
    columns = tuple(_parsed(text, run) for text in dict.fromkeys(texts))
    if len({column.key for column in columns}) < len(columns) or len(columns) > MAX_PARTITIONS:
        raise InputError(
            f"Give --subgroup once a column, as in age:65,80, for up to {MAX_PARTITIONS} columns."
        )
    return columns


def informed(
    columns: Sequence[SubgroupColumn], facts: ColumnFacts, run: RunState
) -> tuple[SubgroupColumn, ...]:
    """The columns, with any cuts and levels that they lack taken from the facts and the layouts."""
    facts = facts.with_offers(site.layout for site in run.sites.values())
    return tuple(column.informed_by(facts, run.alignment) for column in columns)


def fix_subgroups(
    columns: Sequence[SubgroupColumn], facts: ColumnFacts, run: RunState, certifier: Certifier
) -> Steps[None]:
    """Settles the groups that every claim must hold in, unless there are none or that is done.

    A column's gaps and other values are one more group, at sites that have enough of them.
    """
    if not columns or run.partitions:
        return
    columns = informed(columns, facts, run)
    run.partitions = tuple(column.partition(run.alignment) for column in columns)
    facts = facts.with_offers(site.layout for site in run.sites.values())
    doubts = (column.doubt(facts, run.alignment) for column in columns)
    run.subgroup_doubts = [doubt for doubt in doubts if doubt]
    # A bound on an empty subgroup costs little, but a target could never be met in it.
    unclaimed = yield from other_rows.probe(run, must_be_sure=not certifier.targets)
    certifier.hold_in([name for its in run.partitions for name in its.outcome.names], unclaimed)


def _is_among(value: str, levels: Collection[str], alignment: SchemaAlignment) -> bool:
    return alignment.key(value) in levels or (are_truths(levels) and truth_of(value) is not None)


def _require_offered(text: str, values: Sequence[str], key: str, run: RunState) -> None:
    """A category that no site has enough rows of could never be certified."""
    offers = [site.layout.levels.get(key, ()) for site in run.sites.values()]
    offered = {level for its in offers for level in its}
    lacking = [value for value in values if not _is_among(value, offered, run.alignment)]
    if lacking and offered and all(len(its) < MAX_LEVELS for its in offers):
        known = [run.alignment.level(key, level) for level in sorted(offered)]
        raise InputError(
            f"--subgroup {text}: no site has more than a few rows of "
            f"{listing(map(repr, lacking))}. Check the spelling: they have "
            f"{listing(map(repr, known), 20)}."
        )


def _parsed(text: str, run: RunState) -> SubgroupColumn:
    sites, alignment = list(run.sites.values()), run.alignment
    known = {fold(tidy(key)): key for key in sites[0].columns}
    name, _, listed = (text, "", "") if fold(tidy(text)) in known else text.partition(":")
    if (key := known.get(fold(tidy(name)))) is None:
        raise InputError(
            f"--subgroup {text}: the sites share no column {name!r}. Choose from "
            f"{listing((repr(alignment.column(key)) for key in known.values()), 20)}."
        )
    formats = [site.traits.format(key) for site in sites]
    values = list({fold(v): v for v in map(tidy, listed.split(",")) if v}.values())
    if len(values) >= _MOST_LEVELS:
        raise InputError(f"--subgroup {text} has too many groups. Give up to {_MOST_LEVELS - 1}.")
    if not any(site.columns.get(key) is Kind.NUMERIC for site in sites):
        stated = {alignment.key(level): level for f in formats for level in f.categories}
        unknown = [repr(value) for value in values if alignment.key(value) not in stated]
        if unknown and all(found.categories for found in formats):
            raise InputError(
                f"--subgroup {text}: no codebook lists {listing(unknown)}. Choose from "
                f"{listing(map(repr, stated.values()), 20)}."
            )
        _require_offered(text, values, key, run)
        levels = values or (list(stated.values()) if len(stated) <= _MOST_LEVELS else [])
        offered = [level for site in sites for level in site.layout.levels.get(key, ())]
        if not (levels or offered) and any(site.privacy for site in sites):
            raise InputError(
                f"--subgroup {text}: no site has enough rows of any of its categories to name "
                "one. Leave it out, or serve more rows."
            )
        of_truths = are_truths(offered)
        if of_truths:  # two spellings of one truth are one group
            levels = list(
                {truth_of(v) if truth_of(v) is not None else v: v for v in levels}.values()
            )
        return SubgroupColumn(
            key, alignment.column(key), Content.CATEGORY, levels=tuple(levels), of_truths=of_truths
        )
    content = next((found.content for found in formats if found.content), Content.NUMBER)
    column = SubgroupColumn(key, alignment.column(key), content)
    if not values and {found.range for found in formats} == {(0, 1)}:
        return replace(column, cuts=(0.5,))
    try:
        cuts = {_cut(value, content) for value in values}
    except ValueError:
        example = "2024-01-31" if content is Content.DATE else "65,80.5"
        raise InputError(f"--subgroup {text}: give cuts such as {name}:{example}.") from None
    return replace(column, cuts=tuple(sorted(cuts)))


def _cut(text: str, content: Content) -> float:
    if content is Content.DATE:
        return (date.fromisoformat(text) - date(1970, 1, 1)).days
    if not math.isfinite(cut := float(text)):
        raise ValueError(text)
    return cut
