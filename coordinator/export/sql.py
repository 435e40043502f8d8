"""A model as one SELECT that runs in SQLite and PostgreSQL.

Its steps read the cells, add up each class's score, choose the class, and calibrate.
"""

import math
from collections.abc import Mapping, Sequence

from collab_core.outcomes.calibration import LOG_HAZARDS, HazardCalibration
from collab_core.outcomes.numbers import WIDEST, Numbers
from coordinator.export.site_model import SiteModel
from coordinator.export.sql_cells import STRAYS, read_cells
from coordinator.export.sql_rules import score_terms
from coordinator.export.sql_text import (
    Steps,
    as_float,
    identifier,
    numbers,
    require_distinct,
    text,
)

_LOWEST_EXPONENT = -40  # PostgreSQL takes underflow for an error, and exp(-40) is 4e-18
_POWER = 32
_MAX_UNION = 500  # SQLite's


def to_sql(found: SiteModel, table: str, keep: Sequence[str] = ()) -> str:
    """The columns to `keep` come first in its result, as they are."""
    read = [column.name for column in found.columns.values()]
    require_distinct(dict.fromkeys([*read, *keep]))
    cells = {key: f"x{i}" for i, key in enumerate(found.columns)}
    kept = {f"kept{i}": name for i, name in enumerate(keep)}
    # With the table's alias, since SQLite takes an unknown bare name for a text.
    sources = dict(zip(cells.values(), read, strict=True)) | kept
    first = {alias: f"given.{identifier(name)}" for alias, name in sources.items()}
    steps = Steps(f"{identifier(table)} AS given", first or {"nothing_read": "0"})
    read_cells(steps, {cells[key]: column for key, column in found.columns.items()})
    scores = _add_scores(steps, found, cells)
    outcome = found.model.outcome
    if isinstance(outcome, Numbers):
        results = _add_numbers(steps, scores, outcome)
    else:
        results = _add_classes(steps, scores, found)
    require_distinct([*keep, *results])
    selected = [f"{alias} AS {identifier(name)}" for alias, name in kept.items()]
    for name, value in results.items():
        selected.append(f"CASE WHEN {STRAYS} = 0 THEN {value} END AS {identifier(name)}")
    listed = ",\n  ".join(selected)
    origin = f"/* collab-pac model {found.predictor.sha256} */"
    return f"SELECT {origin}\n  {listed}\nFROM {steps.subquery()} AS scored\n"


def _add_classes(steps: Steps, scores: Sequence[str], found: SiteModel) -> dict[str, str]:
    """Gives the value of each column of the result."""
    names = found.model.outcome.names
    steps.add({"label": _best(scores, [text(label) for label in names])})
    if not (calibration := found.calibration):
        return {"prediction": "label"}
    slope, *offsets = map(as_float, numbers([calibration.slope, *calibration.offsets]))
    steps.add({s: f"{slope} * {s} + {offset}" for s, offset in zip(scores, offsets, strict=True)})
    (_add_risks if isinstance(calibration, HazardCalibration) else _add_softmax)(steps, scores)
    chances = dict(zip(names, scores, strict=True))
    columns = {f"probability_{c}": chances.get(c, as_float("0")) for c in found.probability_names}
    return {"prediction": "label", **columns}


def _add_numbers(steps: Steps, scores: Sequence[str], outcome: Numbers) -> dict[str, str]:
    centre, unit = map(as_float, numbers([outcome.centre, outcome.unit]))
    value, *widths = scores
    steps.add({value: f"{centre} + {unit} * {value}"})
    if not widths:
        return {"prediction": value}
    _add_exps(steps, dict(zip(widths, widths, strict=True)), -WIDEST, WIDEST)
    half = f"{unit} * {widths[0]}"
    return {"prediction": value, "lower": f"{value} - {half}", "upper": f"{value} + {half}"}


def _add_scores(steps: Steps, found: SiteModel, cells: Mapping[str, str]) -> list[str]:
    """Gives the names of the classes' scores."""
    scores = [f"score{i}" for i in range(found.model.outcome.width)]
    terms = [score_terms(voter, found.columns, cells) for voter in found.voters]
    if not found.is_vote:
        steps.add_sums(dict(zip(scores, terms[0], strict=True)), drop=set(cells.values()))
        return scores
    sums: dict[str, list[str]] = {}
    votes = {}
    for i, (voter, own) in enumerate(zip(found.voters, terms, strict=True)):
        its_sums = {f"voter{i}_score{j}": class_terms for j, class_terms in enumerate(own)}
        places = [
            str(found.model.exact.outcome.names.index(label)) for label in voter.outcome.names
        ]
        votes[f"vote{i}"] = _best(list(its_sums), places)
        sums |= its_sums
    steps.add_sums(sums, drop=set(cells.values()))
    steps.add(votes, drop=sums)
    counts = {s: [f"CAST({v} = {i} AS INTEGER)" for v in votes] for i, s in enumerate(scores)}
    steps.add_sums(counts, drop=votes)
    return scores


def _greatest(values: Sequence[str]) -> str:
    """The two databases share no function for it."""
    if len(values) > _MAX_UNION:
        values = [_greatest(values[:_MAX_UNION]), _greatest(values[_MAX_UNION:])]
    rows = " UNION ALL ".join(f"SELECT {value} AS score" for value in values)
    return f"(SELECT max(score) FROM ({rows}) AS each_class)"


def _best(scores: Sequence[str], choices: Sequence[str]) -> str:
    """A tie goes to the first."""
    cases = " ".join(f"WHEN {s} THEN {choice}" for s, choice in zip(scores, choices, strict=True))
    return f"CASE {_greatest(scores)} {cases} END"


def _add_softmax(steps: Steps, scores: Sequence[str]) -> None:
    """Replaces the scores by probabilities."""
    steps.add({"highest": _greatest(scores)})
    _add_exps(steps, {s: f"({s} - highest)" for s in scores}, _LOWEST_EXPONENT, 0)
    steps.add_sums({"total": scores})
    steps.add({s: f"{s} / total" for s in scores}, drop={"total", "highest"})


def _add_risks(steps: Steps, scores: Sequence[str]) -> None:
    """The same for an event."""
    without, event = scores
    _add_exps(steps, {event: f"({event} - {without})"}, *LOG_HAZARDS)
    hazard = f"{as_float(*numbers([-math.log(2)]))} * {event}"
    _add_exps(steps, {without: f"({hazard})"}, _LOWEST_EXPONENT, 0)
    steps.add({event: f"1 - {without}"})


def _add_exps(steps: Steps, exponents: Mapping[str, str], least: int, most: int) -> None:
    """Sets each name to exp of its exponent, which is first cut to that range.

    Many builds of SQLite lack exp. So exp(x) is a short series for exp(x / 1024), raised twice to
    the 32nd power, which puts a probability within 1e-11.
    """
    cut = f"CASE WHEN {{0}} < {least} THEN {least} WHEN {{0}} > {most} THEN {most} ELSE {{0}} END"
    steps.add({name: f"{as_float(cut.format(x))} / {_POWER**2}" for name, x in exponents.items()})
    series = "1 + {0} * (1 + {0} / 2 * (1 + {0} / 3 * (1 + {0} / 4 * (1 + {0} / 5))))"
    steps.add({name: series.format(name) for name in exponents})
    for _ in range(2):
        steps.add({name: " * ".join([name] * _POWER) for name in exponents})
