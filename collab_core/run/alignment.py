"""Making sites that spell things differently, or keep different columns back, look alike.

Algorithms see only the keys of names, and only the columns that every site lets leave and the
analyst has chosen. Finished models are given their users' spelling back, which changes no hash.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from collab_core.base.spelling import name_digest
from collab_core.data.layout import Layout
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import MISSING_CODE, NOT_AVAILABLE, Coded, Features, Rows
from collab_core.data.truths import are_truths
from collab_core.models.model import Model
from collab_core.outcomes.outcome import Outcome, joint_outcome
from collab_core.protocol.description import Description
from collab_core.run.input_choice import ALL_INPUTS, InputChoice

_FEW_CATEGORIES = 5
_T = TypeVar("_T")


class SchemaAlignment:
    """One set of names for all the sites' columns, categories and classes."""

    def __init__(
        self, sites: Sequence[Description], case: LetterCase, choice: InputChoice = ALL_INPUTS
    ) -> None:
        sites = sorted(sites, key=lambda site: site.name)
        self.case, self.key = case, case.key
        self._columns: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._levels: dict[tuple[str, str], str] = {}
        self._seen: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)  # by column and site
        for site in sites:
            for column in site.columns:
                self._columns[self.key(column)][column] += 1
            for label in site.outcome.names:
                self._labels[self.key(label)][label] += 1
            for column, levels in site.layout.levels.items():
                for level in levels:
                    self._level(site.name, column, level)
        withheld = self._withheld(sites)
        self.dropped = choice.left_out({key: self.column(key) for key in self._columns}, withheld)
        self.withheld = {key: its for key, its in withheld.items() if key not in self.dropped}
        self._unused = self.dropped | withheld.keys()
        self._offered = {site.name: tuple(site.columns) for site in sites}
        self.merging_classes = {s.name for s in sites if self._outcome(s).width < s.outcome.width}
        self._na_missing = {site.name: site.traits.na_missing for site in sites}

    def column(self, key: str) -> str:
        """As most sites spell it."""
        return _commonest(self._columns, key)

    def label(self, key: str) -> str:
        return _commonest(self._labels, key)

    def level(self, column: str, key: str) -> str:
        return self._levels.get((column, key), key)

    def site(self, site: Description) -> Description:
        columns = self.case.columns(site.columns)
        formats = {self.key(name): found for name, found in site.traits.formats.items()}
        ranges, offered = self._used(site.layout.ranges), self._used(site.layout.levels)
        layout = Layout(
            ranges,
            {name: tuple(sorted(set(map(self.key, levels)))) for name, levels in offered.items()},
        )
        return replace(
            site,
            layout=layout,
            columns={name: columns[name] for name in sorted(columns.keys() - self._unused)},
            outcome=self._outcome(site),
            traits=replace(site.traits, formats=formats),
        )

    def columns_to_send(self, site: str) -> tuple[str, ...]:
        """As the site spells them, or nothing if the run uses all that it has."""
        used = tuple(name for name in self._offered[site] if self.key(name) not in self._unused)
        return used if used != self._offered[site] else ()

    def rows(self, site: str, rows: Rows) -> Rows:
        if not (self.case.is_ignored or self._na_missing[site]):
            return rows
        features = rows.features
        columns = {
            self.key(name): self._coded(site, name, column)
            for name, column in features.categorical.items()
        }
        self._note_labels(rows.labels.counts_by_level())
        labels = self.case.cells(rows.labels).compact()
        numeric = tuple(map(self.key, features.numeric))
        return Rows(Features(numeric, features.numbers, columns), labels)

    def finished(self, models: Mapping[str, Model]) -> dict[str, Model]:
        """The models to save: spelled as the sites do, and reading names as the run did."""

        def respelled(model: Model) -> Model:
            return replace(model.respelled(self.column, self.level, self.label), case=self.case)

        distinct = {model: respelled(model) for model in set(models.values())}
        return {site: distinct[model] for site, model in models.items()}

    def spelled_apart(self) -> Iterator[tuple[str, str, list[str]]]:
        """Columns in which a site has a few categories and no other site has any of them."""
        for column, by_site in sorted(self._seen.items()):
            sites = Counter(level for levels in by_site.values() for level in levels)
            for site, levels in sorted(by_site.items()):
                alone = len(by_site) > 1 and all(sites[level] == 1 for level in levels)
                if alone and not are_truths(sites) and 1 < len(levels) <= _FEW_CATEGORIES:
                    spelled = [self._levels[column, level] for level in sorted(levels)]
                    yield self.column(column), site, spelled
                    break

    def _used(self, by_column: Mapping[str, _T]) -> dict[str, _T]:
        return {self.key(n): its for n, its in by_column.items() if self.key(n) not in self._unused}

    def _outcome(self, site: Description) -> Outcome:
        """Spellings of one class are merged."""
        return joint_outcome([site.outcome.respelled(self.key)])

    def _withheld(self, sites: Sequence[Description]) -> dict[str, list[str]]:
        """Columns that some sites offer and others keep back, with those others."""
        digests = {name: name_digest(name) for name in self._columns}
        keepers: defaultdict[str, list[str]] = defaultdict(list)
        for site in (site for site in sites if site.traits.withheld):
            for name in sorted(digests.keys() - set(map(self.key, site.columns))):
                if digests[name] in site.traits.withheld:
                    keepers[name].append(site.name)
        return dict(keepers)

    def _coded(self, site: str, name: str, column: Coded) -> Coded:
        gaps = [self._is_gap(site, name, level) for level in column.levels]
        codes = np.where(np.array([*gaps, True])[column.codes], MISSING_CODE, column.codes)
        levels = tuple(self._level(site, name, level) for level in column.levels)
        return Coded(levels, codes).compact()

    def _level(self, site: str, column: str, level: str) -> str:
        self._seen[self.key(column)].setdefault(site, set()).add(self.key(level))
        self._levels.setdefault((self.key(column), self.key(level)), level)
        return self.key(level)

    def _is_gap(self, site: str, column: str, level: str) -> bool:
        return column in self._na_missing[site] and level.upper() == NOT_AVAILABLE

    def _note_labels(self, counts: Mapping[str, int]) -> None:
        for label, count in counts.items():
            self._labels[self.key(label)][label] += count


def letter_case_for(sites: Sequence[Description], *, match_case: bool = False) -> LetterCase:
    """It is ignored unless the user says so, or a table has both T and t, or is synthetic."""
    ignored = LetterCase.IGNORED
    has_twins = any(len(ignored.columns(site.columns)) < len(site.columns) for site in sites)
    is_synthetic = any(site.rows is None for site in sites)
    return LetterCase.MATCHED if match_case or has_twins or is_synthetic else ignored


def _commonest(spellings: Mapping[str, Counter[str]], key: str) -> str:
    return spellings[key].most_common(1)[0][0] if key in spellings else key
