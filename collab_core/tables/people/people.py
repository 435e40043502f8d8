"""Finding a column that names people who have several rows, and keeping one row of each.

A column counts by its name, or by its shape: codes whose rows agree on other columns, as one
person's visits do. Nothing here depends on the order of the rows.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.data.formats import UNKNOWN, Content
from collab_core.data.rows import MISSING_CODE, Fingerprints, Floats, Ints
from collab_core.tables.cells.cells import Cells, coded
from collab_core.tables.cells.parsing import Parser
from collab_core.tables.labels import CODE_FOR_A_GAP
from collab_core.tables.people.fingerprints import row_fingerprints
from collab_core.tables.people.guards import DATE_IN_DIGITS, FEW_VALUES, name_words

_PERSON = (
    "patient|patiente|paciente|patienten|pat|pt|person|subject|subj|participant|individual|customer"
    "|cust|client|member|user|respondent|employee|student|donor|child|resident|beneficiary|bene"
    "|applicant|borrower|account|household|nhs|medical ?record"
)
_NUMBER = "id|uid|uuid|guid|no|nr|nbr|num|number|code|key|hash|ref|name|identifier|pseudonym"
_NAMES_PEOPLE = re.compile(
    rf"(\w+ )?(unique|u)?(({_PERSON}) ?({_NUMBER})|mrn|ssn|pid|empi)( hash(ed)?)?|#?({_PERSON}) ?#"
)
_MAY_NAME_PEOPLE = re.compile(rf"(?!pt$)({_PERSON})|id|uid|uuid|name|full name|e ?mail|pseudonym")
_NAMES_SOMETHING = re.compile(rf"(^| )({_NUMBER})$|id$")
NAMES_OTHER_THINGS = re.compile(
    r"\b(site|ward|brand|post ?(al )?code|zip|store|shop|branch|hosp(ital)?|clinic|cent(er|re)"
    r"|facility|practice|provider|doctor|physician|surgeon|nurse|department|dept|region|district"
    r"|county|country|city|town|tract|station|school|product|category|diagnosis|procedure|drug"
    r"|location|address|airport|carrier|vendor|supplier|merchant|company|date|time|unit|bed|room"
    r"|gp|state|area|plz|fips|lsoa|sku|upc|ean|item|model|icd\d*|drg|cpt|atc|dest|origin|route"
    r"|flight|tailnum|batch|lot|day|week|month|quarter|year|hour|period|wave)"
    r"(s|id|no|nr|num|code|name|key)?\b"
)
PERSONAL = re.compile(
    r"\b(age|sex|gender|dob|yob|birth\w*|born|height|bmi|race|ethnic\w*|alter|geschlecht|edad|sexo"
    r"|sexe|sesso|leeftijd|geslacht)\b"
)
_MEASURE = r"^\d+\.\d+$"
_FEWEST_NAMED = 3
_SAME = 0.85  # how far a person's rows agree on a column, from 0 for chance to 1
_SOME_AGREEMENT, _SMOOTH = 0.3, 0.6
_FEWEST_PAIRS = 20  # of rows with one code, to judge agreement by
_OUTSIZED = 10  # times the rows of the next commonest id
_LONG_NUMBER = 100_000
_MOST_CANDIDATES, _MOST_WITNESSES = 20, 60  # so that a wide table costs no more than a narrow one


@dataclass(frozen=True)
class People:
    """Columns that seem to name people who have several rows. The first groups the most rows."""

    columns: list[str]
    by_name: bool
    per_site: bool  # each site numbers its own people, so equal ids at two sites are two people


def find_people(
    cells: Cells, candidates: Collection[str], label: str, sites: Ints | None
) -> People | None:
    witnesses = _Witnesses(cells, label, sites)
    named = {name: ids for name in candidates if (ids := _named_ids(cells, name)) is not None}
    found = named or dict(_shaped_ids(cells, candidates, witnesses))
    if not found:
        return None
    columns = sorted(found, key=lambda name: (found[name].max(), name))
    ids = found[columns[0]]
    per_site = sites is not None and not witnesses.agree_across_sites(columns[0], ids, sites)
    if sites is not None and per_site and not _repeats(_combined(ids, sites)):
        return None
    return People(columns, bool(named), per_site)


def random_row_each(ids: Fingerprints, values: Fingerprints, seed: int) -> Ints:
    """A random row of each id, each as likely as another, however the file is sorted."""
    known = np.flatnonzero(ids)
    ranks = (values ^ ids)[known]
    # Equal rows, of one person or of several, must each have a chance of their own.
    value, copy = pl.col("value"), pl.int_range(pl.len())
    frame = pl.DataFrame({"value": values[known], "rank": ranks})
    shared, copies = frame.select(value.is_duplicated(), copy.over("rank").alias("copy"))
    if (again := shared.to_numpy()).any():
        parts = (ranks[again] >> np.uint64(32), ranks[again], copies.to_numpy()[again])
        ranks[again] = row_fingerprints([part.astype(np.uint32) for part in parts], seed)
    ranked = known[np.argsort(ranks, kind="stable")]
    return np.sort(ranked[np.unique(ids[ranked], return_index=True)[1]])


def without_placeholders(ids: pl.Series, *, outsized: bool = True) -> pl.Series:
    """UNKNOWN is nobody's id, and nor is one that is `outsized`, with far more rows than any."""
    counts = ids.drop_nulls().rename("id").value_counts(sort=True)
    levels = counts["id"]
    is_code = levels.str.contains(CODE_FOR_A_GAP) & ~levels.str.contains(r"^9{2,3}$")
    if outsized and len(counts) > FEW_VALUES and counts[0, 1] > _OUTSIZED * counts[1, 1]:
        is_code |= levels == counts[0, 0]
    if not is_code.any():
        return ids
    return ids.set(ids.is_in(levels.filter(is_code).implode()).fill_null(False), None)


def _named_ids(cells: Cells, name: str) -> Ints | None:
    words = name_words(name)
    if _NAMES_PEOPLE.fullmatch(words):
        fewest = _FEWEST_NAMED
    elif _MAY_NAME_PEOPLE.fullmatch(words):
        fewest = FEW_VALUES + 1
    else:
        return None
    text = without_placeholders(cells.text(name))
    if text.str.contains(r"^\d+[.,]\d*[1-9]$").any():  # PT is also a clotting time
        return None
    ids = coded(text).respelled()
    return ids.codes if len(ids.levels) >= fewest and _repeats(ids.codes) else None


def _shaped_ids(
    cells: Cells, candidates: Collection[str], witnesses: "_Witnesses"
) -> Iterator[tuple[str, Ints]]:
    tried = 0
    for name in sorted(candidates, key=lambda n: (not _NAMES_SOMETHING.search(name_words(n)), n)):
        words = name_words(name)
        names_other = bool(NAMES_OTHER_THINGS.search(words))
        if PERSONAL.search(words) or (names_other and not _NAMES_SOMETHING.search(words)):
            continue
        distinct = cells.columns[name].n_unique()
        if not FEW_VALUES < distinct <= len(cells.columns[name]) - _FEWEST_PAIRS:
            continue
        text, id_like = without_placeholders(cells.text(name)), bool(_NAMES_SOMETHING.search(words))
        levels = text.drop_nulls().unique()
        if levels.str.contains(DATE_IN_DIGITS).all() or _holds_dates(cells, name):
            continue
        numbers = levels.cast(pl.Float64, strict=False)
        if is_numeric := not numbers.has_nulls():
            if not _could_number_people(numbers.to_numpy(), id_like):
                continue
            ids = (text.cast(pl.Float64).rank("dense").cast(pl.Int64) - 1).fill_null(MISSING_CODE)
            codes = ids.to_numpy()
        elif levels.str.contains(r"^[\w@.' -]+$").all() and not levels.str.contains(_MEASURE).any():
            codes = coded(text).codes
        else:
            continue
        same = witnesses.agreeing(name, codes, ordered=is_numeric)
        is_code = id_like or (not is_numeric and levels.str.contains(r"\d").all())
        personal = sum(bool(PERSONAL.search(name_words(column))) for column in same)
        tells_rows = is_code and (len(same) >= (1 if id_like else 2) or witnesses.label in same)
        # A "hospital number" is a patient's, if their age and sex go with it.
        if personal > 1 if names_other else personal or tells_rows:
            yield name, codes
        if (tried := tried + 1) == _MOST_CANDIDATES:
            return


def _holds_dates(cells: Cells, name: str) -> bool:
    """Or times of day. Many people can share one, so it is nobody's id."""
    if cells.columns[name].dtype.is_numeric() or cells.is_bare_numbers(name):
        return False
    try:
        parsed = Parser(replace(cells, warn=lambda _: None), lambda _: UNKNOWN).parse(name)
    except InputError:  # values that can be read in two ways, which ids cannot
        return True
    is_timed = parsed.format.content in (Content.DATE, Content.TIME)
    return is_timed and parsed.values.count() > parsed.strays.sum()


def _could_number_people(numbers: Floats, id_like: bool) -> bool:
    if len(numbers) <= FEW_VALUES or not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    low, high = numbers.min(), numbers.max()
    return bool(low >= 0 and (id_like or low >= _LONG_NUMBER or high - low < 1.1 * len(numbers)))


class _Witnesses:
    """The other columns, which say whether rows with one code are of one person."""

    def __init__(self, cells: Cells, label: str, sites: Ints | None) -> None:
        self._cells, self._sites, self.label = cells, sites, label
        self._read: dict[str, Floats | Ints] = {}
        self._names = sorted(
            cells.readable, key=lambda n: (n != label, not PERSONAL.search(name_words(n)), n)
        )[:_MOST_WITNESSES]

    def agreeing(self, name: str, ids: Ints, *, ordered: bool) -> list[str]:
        """The columns that are all but constant for an id. Neighbouring ids must differ in them."""
        groups = [ids] if self._sites is None else [ids, _combined(ids, self._sites)]
        return [
            other
            for other in self._others(name)
            if any(agreement(group, self._column(other)) >= _SAME for group in groups)
            # What merely follows a measurement is the same for the next value too.
            and not (ordered and agreement(_in_fours(ids), self._column(other)) > _SMOOTH)
        ]

    def agree_across_sites(self, name: str, ids: Ints, sites: Ints) -> bool:
        """Whether an id at two sites may be one person. Without evidence, it is."""
        _, firsts = np.unique(_combined(ids, sites), return_index=True)
        if len(firsts) - len(np.unique(ids)) < max(_FEWEST_PAIRS, len(firsts) / 10):
            return True
        return any(
            agreement(ids[firsts], self._column(other)[firsts]) >= _SOME_AGREEMENT
            for other in self._others(name)
        )

    def _others(self, name: str) -> Iterator[str]:
        """Not those that name the same thing, or something that the id belongs to."""
        for other in self._names:
            words = name_words(other)
            is_name = _NAMES_SOMETHING.search(words) or NAMES_OTHER_THINGS.search(words)
            if other != name and (other == self.label or PERSONAL.search(words) or not is_name):
                yield other

    def _column(self, name: str) -> Floats | Ints:
        """Numbers as their ranks, so that an outlier counts little, or else codes."""
        if name not in self._read:
            text = self._cells.text(name)
            numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False)
            is_numeric = numbers.count() == text.count() and text.n_unique() > FEW_VALUES
            ranks = numbers.rank().cast(pl.Float64)
            self._read[name] = ranks.to_numpy() if is_numeric else coded(text).codes
        return self._read[name]


def agreement(groups: Ints, column: Floats | Ints) -> float:
    """How much more alike two rows of a group are than any two rows: 0 by chance, at most 1."""
    is_numeric = column.dtype.kind == "f"
    present = (groups != MISSING_CODE) & (~np.isnan(column) if is_numeric else column >= 0)
    _, groups, sizes = np.unique(groups[present], return_inverse=True, return_counts=True)
    column, pairs = column[present], int(present.sum()) - len(sizes)
    if pairs < _FEWEST_PAIRS:
        return 0.0
    if is_numeric:
        within = ((column - (np.bincount(groups, column) / sizes)[groups]) ** 2).sum()
        overall = column.var()
    else:
        codes = column.astype(np.int64)
        _, firsts, counts = np.unique(
            _combined(groups, codes), return_index=True, return_counts=True
        )
        within = len(codes) - (counts**2 / sizes[groups[firsts]]).sum()
        overall = 1 - ((np.bincount(codes) / len(codes)) ** 2).sum()
        if overall * pairs < _FEWEST_PAIRS / 2:  # nearly constant, so agreeing says nothing
            return 0.0
    return float(1 - within / pairs / overall) if overall else 0.0


def _combined(ids: Ints, others: Ints) -> Ints:
    joint = ids.astype(np.int64) * (int(others.max()) + 1) + others
    return np.where(ids == MISSING_CODE, MISSING_CODE, joint)


def _in_fours(ids: Ints) -> Ints:
    return np.where(ids == MISSING_CODE, MISSING_CODE, ids // 4)


def _repeats(ids: Ints) -> bool:
    known = ids[ids != MISSING_CODE]
    return len(np.unique(known)) < len(known)
