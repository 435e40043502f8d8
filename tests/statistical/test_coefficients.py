"""Coefficients are the textbook's without noise, and their intervals cover with it."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from collab_core.base.errors import InputError
from collab_core.data.rows import Rows
from collab_core.learners.logistic.coefficients import Flaw
from coordinator.results import coefficients
from coordinator.results.coefficients import terms_of
from coordinator.results.notes import notes
from tests.benchmarks.runs import served
from tests.statistical.coefficients import TRUTH, covered, sites_of, study, table

EXACT = [{"share": "rows"}, {"share": "summaries", "exact_sums": True}]


def textbook(sites, result, kind):
    """Newton's method, or least squares, on the rows that the run trained on."""
    rows = Rows.concat([served(sites[site.name])[: site.bill.train] for site in result.sites])
    at = np.repeat([s.name for s in result.sites], [s.bill.train for s in result.sites])
    numbers, ward = ["age", "dose", "smokes"], rows.features.as_coded("ward")
    columns = {"(intercept)": np.ones(len(rows))}
    columns |= dict(zip(numbers, rows.features.as_numbers(numbers).T, strict=True))
    columns |= {f"ward={level}": ward.equal_to(level) for level in ("north", "west")}
    if result.settings.personalized:
        columns |= {f"site={name}": at == name for name in "BC"}
    inputs, weights = np.column_stack([*columns.values()]), np.zeros(len(columns))
    if kind == "number":
        weights, (squares,), *_ = np.linalg.lstsq(inputs, rows.labels.amounts)
        covariance = np.linalg.inv(inputs.T @ inputs) * squares / (len(rows) - len(weights))
    for _ in range(20 if kind == "class" else 0):
        risks = expit(inputs @ weights)
        covariance = np.linalg.inv((inputs.T * risks * (1 - risks)) @ inputs)
        weights += covariance @ inputs.T @ (rows.labels.equal_to("1") - risks)
    return dict(zip(columns, zip(weights, covariance.diagonal() ** 0.5, strict=True), strict=True))


def confounded(kind="class"):
    """Sites with higher doses have higher risks, though a dose lowers the risk."""
    return {
        name: table(1_200, i, kind, intercept=-4.5 + 1.5 * i, mean_dose=i)
        for i, name in enumerate("ABC")
    }


@pytest.mark.parametrize("kind", ["class", "number"])
@pytest.mark.parametrize("mode", ["centralized", "personalized"])
@pytest.mark.parametrize("share", EXACT, ids=["rows", "exact sums"])
def test_without_noise_or_penalty_they_are_the_textbooks(kind, mode, share):
    sites = sites_of(confounded(kind), kind=kind, **share)
    result = study(sites, penalty=0, mode=mode)
    found, expected = terms_of(result), textbook(sites, result, kind)
    assert found.keys() == expected.keys()
    for name, (value, error) in expected.items():
        assert found[name].value == pytest.approx(value, abs=0.01 * error)
        assert found[name].error == pytest.approx(error, rel=0.002)


@pytest.mark.parametrize("share", ["rows", "summaries"])
def test_the_sites_intercepts_keep_a_slope_from_being_confounded(share):
    shared, own = (
        terms_of(study(sites_of(confounded(), share=share), mode=mode))["dose"]
        for mode in ("centralized", "personalized")
    )
    assert own.value == pytest.approx(TRUTH["dose"], abs=3 * own.error)
    assert shared.value > TRUTH["dose"] + 5 * shared.error


def test_a_slope_gets_no_interval_where_noise_hides_the_intercepts_that_it_rests_on():
    places = enumerate(np.linspace(-1, 1, 40))
    tables = {f"s{i}": table(150, i, intercept=3 * x - 3.5, mean_dose=3 * x) for i, x in places}
    found = terms_of(study(sites_of(tables, share="summaries"), mode="personalized"))
    assert (found["dose"].flaw, found["dose"].interval) == (Flaw.HIDDEN, None)


def test_columns_that_nearly_repeat_each_other_keep_their_digits():
    rows = table(8_000, 1, "number")
    wobble = np.random.default_rng(0).normal(0, 0.003, len(rows))
    sites = sites_of({"a": rows.with_columns(dose=pl.col("smokes") + wobble)}, kind="number")
    result = study(sites, penalty=0)
    value, error = textbook(sites, result, "number")["dose"]
    assert terms_of(result)["dose"].value == pytest.approx(value, abs=0.01 * error)


def test_a_label_that_is_nearly_always_zero_keeps_its_scale():
    rows = table(3_000, 1).with_columns(label=(pl.col("dose") > 1.9) * pl.col("age") / 4)
    sites = sites_of({"a": rows}, kind="number")
    result = study(sites, penalty=0)
    value, error = textbook(sites, result, "number")["dose"]
    assert terms_of(result)["dose"].value == pytest.approx(value, abs=0.05 * error)
    assert result.profile.figures["mae"] == pytest.approx(rows["label"].mean(), rel=0.5)


def test_hazard_ratios_match_the_truth_and_have_no_intercept():
    tables = {name: table(2_000, i, "event") for i, name in enumerate("ab")}
    found = terms_of(study(sites_of(tables, kind="event"), horizon=150, penalty=0))
    assert found.keys() == TRUTH.keys()
    assert all(abs(found[n].value - truth) < 3 * found[n].error for n, truth in TRUTH.items())


def test_a_site_that_lent_more_than_its_share_counts_only_by_its_table():
    tables = {"large": table(18_000, 1), "small": table(2_000, 2, intercept=-1)}
    whole, even = (study(sites_of(tables), penalty=0, budget=its) for its in (None, 4_000))
    assert [site.bill.train for site in even.sites] == [1_600, 1_600]
    assert (whole.coefficients.is_weighted, even.coefficients.is_weighted) == (False, True)

    def at_age_60(result):
        return terms_of(result)["(intercept)"].value + 60 * terms_of(result)["age"].value

    assert at_age_60(even) == pytest.approx(at_age_60(whole), abs=0.2)  # unweighted, it is 1 more


def test_a_reference_and_a_positive_class_change_only_what_they_should():
    tables = confounded()
    usual = terms_of(study(sites_of(tables), penalty=0))
    other = terms_of(study(sites_of(tables), penalty=0, reference=["WARD=West"], positive="0"))
    assert other["ward=east"].value == pytest.approx(usual["ward=west"].value, abs=1e-3)
    assert other["dose"].value == pytest.approx(-usual["dose"].value, abs=1e-3)
    assert "ward=west" not in other


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"reference": ["wart=west"]}, "Did you mean 'ward'"),
        ({"reference": ["ward=wets"]}, "Did you mean 'west'"),
        ({"penalty": 0, "learner": "trees"}, "one linear fit"),
        ({"penalty": -1}, "from 0"),
    ],
)
def test_options_that_cannot_apply_are_refused_before_any_row_is_touched(options, said):
    sites = sites_of({"a": table(300, 1)})
    with pytest.raises(InputError, match=said):
        study(sites, **options)
    assert sites["a"].player.description.stock.untouched == 300


@pytest.mark.parametrize("penalty", [None, 0])
def test_a_term_that_separates_and_one_that_repeats_another_are_named(penalty):
    rows = table(2_000, 1).with_columns(twice=2 * pl.col("dose"))
    rows = rows.with_columns(label=pl.col("label") * (pl.col("ward") != "west"))
    result = study(sites_of({"a": rows}), penalty=penalty)
    flawed = {name: its.flaw for name, its in terms_of(result).items() if its.flaw}
    assert flawed == {"ward=west": Flaw.SEPARATES, "dose": Flaw.ALIASED, "twice": Flaw.ALIASED}
    assert "'ward=west' separate(s) the classes" in " ".join(notes(result))
    assert ("dose", None, None, None, None) in coefficients.lines_of(result)
    assert ("a penalised fit" in next(coefficients.method(result))) == (penalty is None)


def test_a_penalty_shrinks_the_model_and_its_coefficients_alike():
    result = study(sites_of({"a": table(1_000, 1)}), penalty=200)
    model, dose = result.predictor.by_site["a"], terms_of(result)["dose"].value
    weight = model.rule.weights[1, model.encoder.names.index(("dose", ""))]
    assert TRUTH["dose"] * 0.7 < dose == pytest.approx(weight, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"strength": 3}, {"kind": "number"}], ids=str)
def test_intervals_cover_under_default_noise(options):
    found = [its for seed in range(30) for its in covered(seed, rows=1_000, **options).values()]
    assert len(found) > 120
    assert np.mean(found) >= 0.9
