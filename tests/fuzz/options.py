"""Whole runs with random small tables, share levels, policies, targets and options together."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from collab_core.base.errors import FaultError, InputError
from collab_core.outcomes.metrics import ERROR, Target
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.usage import Usage
from collab_core.run.listener import SILENT
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.labelled import labelled
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table
from coordinator.describe import files as describe_files
from coordinator.describe.table_one import table_one
from coordinator.monitor.nightly import findings_of, visit_all
from coordinator.monitor.page import render as monitor_page
from coordinator.monitor.record import Record, Terms
from coordinator.monitor.visit import Errand
from coordinator.network.driver import MemoryNetwork
from coordinator.options.describing import DescribeOptions
from coordinator.options.settings import Settings
from coordinator.predict.aims import Aims
from coordinator.predict.origin import Origin
from coordinator.predict.predictor import Predictor
from coordinator.report.page import render
from coordinator.results.coefficients import lines_of
from coordinator.results.notes import notes
from coordinator.results.verdict import verdict
from coordinator.study.conduct import conduct
from coordinator.study.preparation import NO_OVERRIDES, Overrides

# Each option's chance of being given, and its values. A new option belongs in one of these.
_SITES = {
    "min_batch": (0.3, [1, 25, 100]),
    "label_on_demand": (0.15, [True]),
}
_NOISE = {
    "dp_epsilon": (0.4, [0.5, 2, 20]),
    "min_honest": (0.15, [1, 2]),
    "dp_delta": (0.1, [1e-9, 1e-3]),
}
_CAPS = {"max_queries": (0.15, [2, 20, 300]), "max_released": (0.1, [20, 200])}
_TARGETS = {
    "epsilon": (0.75, [0.02, 0.2, 0.3, 0.45]),
    "delta": (0.2, [1e-4, 0.3]),
    "budget": (0.35, [30, 150, 400, 800, 2_000]),
    "spend": (0.2, [0.01, 0.9, 1]),
    "subgroup": (0.25, [["ward"], ["age"], ["age:65,66"], ["ward:east"], ["age:200", "flag"]]),
}
_BY_CLASS = {
    "positive": (1, ["ill"]),
    "max_miss_rate": (0.8, [0.1, 0.5]),
    "max_false_alarm_rate": (0.7, [0.1, 0.5]),
    "max_false_discovery_rate": (0.2, [0.5]),
}
_OF_AMOUNTS = {
    "tolerance": (0.85, [0.01, 1, 50]),
    "coverage": (0.4, [0.5, 0.9]),
    "horizon": (0.95, [0.5, 2, 2, 2, 1e6]),
}
_LEARNING = {
    "mode": (0.4, ["personalized"]),
    "algorithm": (0.25, ["uniform", "alone", "paper", "naive", "boosting"]),
    "learner": (0.85, ["linear", "linear", "linear", "spline", "trees"]),
    "constants": (0.03, ["proof", "practical"]),
    "best": (0.25, [True]),
    "match_case": (0.1, [True]),
}
_STUDY = {
    "draft": (0.25, [True]),
    "test_from": (0.1, ["2024-03-01", "2024-12-20"]),
    "since": (0.08, ["all", "2024-02-01"]),
    "columns": (0.08, [["dose"], ["Dose, ward"], ["ward", "late"]]),
    "drop": (0.08, [["age"], ["ward,flag"]]),
    "penalty": (0.15, [0, 0, 5]),
    "reference": (0.1, [["ward=west"], ["ward=north"], ["flag=true"], ["site=Elm"]]),
    "leave_site_out": (0.15, [True]),
    "title": (0.1, ["<b>A study</b>"]),
}
_CERTIFYING = {"recalibrate": (0.5, [True]), "unseen": (1, [True]), "since": _STUDY["since"]}
OPTIONS = {*_STUDY, *_SITES, *_NOISE, *_CAPS, *_TARGETS, *_BY_CLASS, *_LEARNING, *_CERTIFYING}
OPTIONS |= {*_OF_AMOUNTS}


def _some(rng, options):
    return {
        n: rng.choice(values) for n, (chance, values) in options.items() if rng.random() < chance
    }


def _table(rng, kind):
    rows, draw = (
        rng.choice([12, 60, 300, 300, 900, 900, 1_500]),
        np.random.default_rng(rng.getrandbits(32)),
    )
    dose, age = draw.normal(size=rows), draw.integers(20, rng.choice([60, 90]), rows)
    score = rng.choice([1, 1, 1, -1, 0]) * dose + draw.normal(size=rows) * rng.choice([0.2, 1])
    label = np.where(score > rng.choice([0, 0, 0, 1.5, 9]), "ill", "well")
    amounts = {}
    if kind == "number":
        label = rng.choice([score, np.exp(3 * score), score.clip(1) - 1, 0 * score + 7]).round(3)
    elif kind == "event":
        amounts["time"] = (draw.exponential(size=rows) * rng.choice([0, 3, 3, 3, 50])).round()
    elif kind == 3:
        label = np.where(age > 55, "worse", label)
    return pl.DataFrame(
        {
            **amounts,
            "dose": pl.Series(np.where(draw.random(rows) < rng.choice([0, 0.3]), np.nan, dose)),
            "age": age,
            "ward": draw.choice(["east", "West", "north"], rows, p=[0.6, 0.39, 0.01]),
            "flag": draw.choice(rng.choice([["t", "f"], ["True", "False"]]), rows),
            "late": draw.exponential(size=rows) if rng.random() < 0.8 else [None] * rows,
            "day": np.datetime64("2024-01-01") + draw.integers(0, rng.choice([3, 200, 366]), rows),
            "label": label,
        }
    )


def _players(rng, tables, shares, log):
    players = []
    for share in dict.fromkeys(shares):
        given = _some(rng, _SITES)
        if share != ShareLevel.ROWS:
            given |= {"exact_sums": True} if rng.random() < 0.3 else _some(rng, _NOISE)
        caps = _some(rng, _CAPS)

        class Capped(SiteOptions):
            @property
            def policy(self, caps=caps):
                return replace(super().policy, **caps)

        log(f"{share}: {given | caps}")
        alike = {n: tables[n] for n, its in zip(tables, shares, strict=True) if its == share}
        players += [
            site.player for site in Capped(share=share, **given).table_sites(alike, 0).values()
        ]
    return players


def _targets(rng, kind):
    given, more = _some(rng, _TARGETS), _some(rng, _OF_AMOUNTS)
    if kind == "number" and "coverage" in more:
        return given | {"epsilon": None, "coverage": more["coverage"]}
    if kind == "number":
        return given | {"tolerance": more.get("tolerance")}
    given |= _some(rng, _BY_CLASS) if rng.random() < 0.3 else {}
    return given | ({"horizon": more.get("horizon"), "positive": "ill"} if kind == "event" else {})


def _ends_well(network, names, run_id, settings, overrides=NO_OVERRIDES):
    """It is refused with no row touched, or its result can be saved and has the nodes' bills."""
    try:
        result = conduct(settings(), network, run_id, overrides=overrides)
    except InputError:
        result = None
    counted = dict(zip(names, network.exchange([(n, Usage(run_id)) for n in names]), strict=True))
    if result is None:
        assert not any(usage.bill.total for usage in counted.values()), "A bill was lost."
        return None
    if result.failure:  # with nodes that stay up, it could have been foreseen
        raise result.failure.__cause__ if isinstance(result.failure, FaultError) else result.failure
    assert {s.name: s.bill for s in result.sites} == {n: its.bill for n, its in counted.items()}
    json.dumps([verdict(result), result.as_json(notes(result))], allow_nan=False)
    render(result)
    json.dumps(lines_of(result), allow_nan=False)
    assert Predictor._from_json(result.predictor.to_json()).sha256 == result.predictor.sha256
    return result.predictor


def a_study(rng, log):
    """Some runs, and sometimes a test or a watch of the last one's model, if that was made."""
    kind = rng.choice([2, 2, 2, 3, "number", "number", "event", "event"])
    levels = [*ShareLevel, ShareLevel.ROWS, ShareLevel.SUMMARIES]
    timing = rng.choice([{"time_column": "day"}, {"drop": ["day"]}, {"drop": ["day"]}])
    timing |= {"number": {"outcome": "number"}, "event": {"follow_up": "time"}}.get(kind, {})
    names, reading = (
        ["Ash", "Elm", "Oak", "Yew"][: rng.randint(1, 4)],
        ReadOptions(independent_rows=True, **timing),
    )
    shares = (
        [rng.choice(levels) for _ in names]
        if rng.random() < 0.3
        else [rng.choice(levels)] * len(names)
    )
    said = [timing]
    try:
        read = (Table(_table(rng, kind), name, lambda _: None, reading) for name in names)
        tables = {table.name: labelled(table, "label").as_site() for table in read}
        network = MemoryNetwork(_players(rng, tables, shares, said.append))
    except InputError:
        return False
    if rng.random() < 0.25:
        log(f"{said}, describe")
        with suppress(InputError), TemporaryDirectory() as folder:
            table = table_one(
                DescribeOptions().settings(), network, "look", SILENT, has_ledgers=True
            )
            json.dumps(describe_files.records(table), allow_nan=False)
            describe_files.save(table, Path(folder))
    for run_id in ["first", "second", "third"][: rng.choice([1, 2, 3])]:
        given = _targets(rng, kind) | _some(rng, _LEARNING) | _some(rng, _STUDY) | {"seed": 0}
        log(f"{said}, {given}")
        model = _ends_well(network, names, run_id, partial(Settings.from_options, given))
    if model and rng.random() < 0.3:
        overrides, given = (
            Overrides(under_test=model),
            _targets(rng, kind) | _some(rng, _CERTIFYING),
        )
        log(f"{said}, certify {given}")
        _ends_well(network, names, "test", lambda: overrides.settings_to_certify(given), overrides)
    if model and rng.random() < 0.3:
        _watches_well(rng, network, model)
    return model is not None


def _watches_well(rng, network, model):
    aims = model.aims if model.aims.targets else Aims((Target(ERROR, 0.3),))
    record = Record(Terms(model.sha256, aims, 0.05, 365))
    errand = Errand(model, Origin(), aims.positive, rng.choice([0.01, 0.25, 1]), 30, unseen=True)
    errors = visit_all(record, errand, network)
    assert all("--max-queries" in str(error) for error in errors.values()), errors
    findings = findings_of(record, model)
    assert (
        Record.from_json(json.loads(json.dumps(findings.to_json(), allow_nan=False))["record"])
        == record
    )
    monitor_page(findings)
