"""report.html, and users' text wherever it is shown."""

import csv
import io
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

import collab_pac
from collab_core.algorithms.task import SiteValidation
from collab_core.base.errors import CollabError
from collab_core.base.safe_csv import as_text
from collab_core.data.formats import ColumnFormat, Content
from collab_core.data.moments import Moment
from collab_core.data.rows import Features
from collab_core.learners.logistic.coefficients import Coefficients
from collab_core.models.encoder import CategoryInput, Encoder, HingeInput, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Linear, Node, Trees
from collab_core.outcomes.calibration import Calibration
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import ERROR
from collab_core.protocol.policy import ShareLevel
from collab_core.stats.validation import (
    RiskHistogram,
    log_odds_edges,
    validation_of,
)
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import CERTIFY, Settings
from coordinator.report.contrasts import contrasts_of
from coordinator.report.curves import _in_equal_groups, curves_of, net_benefit
from coordinator.report.effects import effects_of
from coordinator.report.importances import importances
from coordinator.report.page import render
from coordinator.results import numerals
from coordinator.results.result import SiteResult, Status
from coordinator.study.conduct import conduct
from coordinator.study.preparation import Overrides
from tests.support import (
    frame,
    here,
    learn,
    noisy_player,
    on_synthetic,
    saved,
    simulated,
    table_player,
    threshold_model,
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_the_page_the_terminal_and_the_csv_files(tmp_path):
    sites, case = ["<script>alert(1)</script>", "=SUM(A1)", "[red]{{7*7}}"], "@<img src=x>\x1b[2J"
    table = frame(3_000).with_columns(
        pl.col("label").replace("ill", case), site=pl.Series(sites * 1_000)
    )
    table.write_csv(tmp_path / "t.csv")
    line = "simulate t.csv --label label --site-column site --learner linear --seed 1 --out run"
    targets = ["--epsilon", "0.3", "--max-miss-rate", "0.4", "--positive", case]
    done = here(["collab-pac", *line.split(), "--transport", "memory", *targets], tmp_path)
    page, result = Page((tmp_path / "run/report.html").read_text()), saved(tmp_path / "run")
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href"}
    for shown in (page.text, done.stdout):
        assert all(site in shown for site in sites)
        assert "\x1b" not in shown
    for fact in (
        result["model_sha256"],
        "With 95% confidence",
        "scikit-learn",
        "What left",
    ):
        assert fact in page.text
    assert "'=SUM(A1)" in pl.read_csv(tmp_path / "run/samples.csv")["site"]
    predicted = csv.reader(io.StringIO(here("collab-pac predict run t.csv", tmp_path).stdout))
    assert {label for (label,) in predicted} == {"prediction", "well", f"'{case}"}


@pytest.mark.parametrize("cell", ["-1", "+ve", "-0.5", "-1e-05", "-", "a=b"])
def test_a_harmless_cell_is_left_alone(cell):
    assert as_text(cell) == cell


@pytest.mark.parametrize("cell", ["=1", "@x", "-2+3", "+cmd|'x'!A0", "\t=1"])
def test_a_formula_is_quoted(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("count", [1, 40])
def test_every_site_and_bound_of_a_failed_run_is_in_the_report(count):
    result = on_synthetic("shifted", count, 2, 0.1, noise=0.3)
    text = Page(render(result)).text
    assert f"Not certified at {'any of ' * (count > 1)}{count} synthetic site" in text
    assert ("Appendix" in text) == (count > 24)
    assert all(site.name in text and f"{site.observed_error:.3f}" in text for site in result.sites)


def text_of(result):
    """Of the whole page, after the checks that hold for any result in either form."""
    for html in (render(result, whole_page=False), render(result)):
        page = Page(html)
        assert not page.tags & {"script", "img", "link", "iframe"}
        assert not page.attributes & {"src", "href", "onload"}
        assert not re.search(r"\b(nan|inf)\b|>None<", html)
    return " ".join(page.text.split())


def logistic_table(size, seed):
    """Its true odds ratios are in TRUE_RATIOS."""
    rng = np.random.default_rng(seed)
    age, smokes = rng.normal(60, 10, size).round(1), rng.random(size) < 0.3
    ward = rng.choice(["east", "north", "west"], size, p=[0.15, 0.6, 0.25])
    odds = 2 ** ((age - 60) / 10) * 3.0**smokes * 0.5 ** (ward == "east") / 2
    label = np.where(rng.random(size) < odds / (1 + odds), "ill", "well")
    return pl.DataFrame({"age": age, "smokes": smokes.astype(int), "ward": ward, "label": label})


TRUE_RATIOS = {
    ("age", "per 10 more"): 2,
    ("smokes", "1 against 0"): 3,
    ("ward", "east against north"): 0.5,
    ("ward", "west against north"): 1,
}


def best_of(tables, share=ShareLevel.SUMMARIES, exact_sums=True, **options):
    players = [
        table_player(f"site-{i}", table, share, exact_sums=exact_sums)
        for i, table in enumerate(tables)
    ]
    return learn(players, None, best=True, **options)


@pytest.fixture(scope="module")
def best():
    tables = [logistic_table(2_500, seed) for seed in range(3)]
    return best_of(tables, positive="ill", subgroup=["age:60"])


@pytest.mark.parametrize("share", [ShareLevel.SUMMARIES, ShareLevel.ROWS])
def test_odds_ratios_and_their_intervals_match_a_known_truth(share):
    result = best_of(
        [logistic_table(4_000, seed) for seed in (1, 2)],
        share,
        positive="ill",
        reference=["ward=north"],
    )
    found = {(its.column, its.words): its.estimate for its in effects_of(result).contrasts}
    assert found.keys() == TRUE_RATIOS.keys()

    # The textbook's standard errors, for as many rows, with north as the reference.
    rows = logistic_table(result.bill.train, 3)
    columns = [rows["age"] / 10 - 6, rows["smokes"], rows["ward"] == "east", rows["ward"] == "west"]
    inputs = np.column_stack([*columns, np.ones(len(rows))]).astype(float)
    risks = expit(inputs @ np.log([*TRUE_RATIOS.values(), 0.5]))
    errors = np.sqrt(np.linalg.inv((inputs.T * risks * (1 - risks)) @ inputs).diagonal())
    for (name, truth), error in zip(TRUE_RATIOS.items(), errors[:-1], strict=True):
        assert found[name].value == pytest.approx(np.log(truth), abs=3 * error)
        assert found[name].error == pytest.approx(error, rel=0.1)
    low, high = np.exp(found["smokes", "1 against 0"].interval)
    assert f"{low:.2f} to {high:.2f}" in text_of(result)


def test_a_saved_models_odds_ratios_follow_the_class_that_is_meant_and_the_calibration(best):
    def ratios(slope, reference):
        calibrations = dict.fromkeys(best.predictor.by_site, Calibration(slope, (0, 0)))
        predictor = replace(best.predictor, calibrations=calibrations)
        result = replace(best, reference=reference, predictor=predictor, coefficients=None)
        return {its.words: its.estimate.value for its in effects_of(result).contrasts}

    assert ratios(1, "ill")["1 against 0"] == pytest.approx(np.log(3), abs=0.2)
    assert ratios(0.5, "well") == pytest.approx({n: -x / 2 for n, x in ratios(1, "ill").items()})


def test_a_splines_ratios_and_a_gaps_are_what_the_model_predicts():
    hinges = tuple(HingeInput("age", knot) for knot in (45.0, 56.0, 62.0))
    encoder = Encoder((NumberInput("age", 60.0),), ("age",), hinges=hinges)
    weights = np.array([-0.1, 0.7, 0.05, 0.2, -0.08])
    model = Model(Classes(("a", "b")), encoder, Linear.of(weights, -1.0))
    ages = Features(("age",), np.array([[50], [70], [np.nan], [60]]))
    scores = logit(Calibration(1, (0, 0)).probabilities(model.scores(ages))[:, 1])
    usual = {"age": Moment(100, 100 * 60.0, 100 * 10.0**2)}
    found = contrasts_of(Coefficients.of_weights(encoder, weights), usual, {})
    assert [its.words for its in found] == [
        "50 against 60",
        "70 against 60",
        "missing against the average",
    ]
    assert [its.estimate.value for its in found] == pytest.approx(scores[:3] - scores[3])
    assert not any(its.estimate.interval for its in found)
    dated = contrasts_of(
        Coefficients.of_weights(encoder, weights), usual, {"age": ColumnFormat(Content.DATE)}
    )
    assert dated[0].words == "1970-02-20 against 1970-03-02"


def test_importances_divide_a_trees_variance_among_its_columns():
    encoder = Encoder((NumberInput("a"), NumberInput("unused")), (), (CategoryInput("c", ("x",)),))
    nodes = [Node(0, 0, 1, 2), Node(cut=-2), Node(2, 0.5, 3, 4), Node(cut=1), Node(cut=3)]
    # The score is -2, -2, 1 or 3, with variance 4.5. Knowing `a` leaves 0.5 of that.
    found = importances(encoder, Trees.from_nodes(np.zeros(2), nodes))
    assert found == pytest.approx({"a": 4 / 4.5, "c": 0.5 / 4.5})


def test_trees_lean_on_the_columns_that_made_the_label():
    result = learn([table_player("a", frame(1_500))], 0.2, learner="trees")
    shares = effects_of(result).importances
    assert set(list(shares)[:2]) == {"age", "dose"}
    assert shares.get("spare", 0) < 0.1
    assert "variance of the trees' scores" in text_of(result)


def test_curves_from_bins_follow_those_from_the_rows():
    rng = np.random.default_rng(0)
    risks = expit(rng.normal(-1, 1.5, 20_000))
    is_ill = rng.random(len(risks)) < risks
    edges = log_odds_edges(noisy=False)
    places = np.searchsorted(edges, logit(risks))
    counts = [np.bincount(places[kind], minlength=len(edges) + 1) for kind in (is_ill, ~is_ill)]
    found = validation_of(RiskHistogram.of(np.array(counts, float), edges, len(risks), 0.2))
    curves = curves_of(found)
    assert (curves.roc[0], curves.roc[-1]) == ((0, 0), (1, 1))
    assert curves.roc_area == pytest.approx(roc_auc_score(is_ill, risks), abs=0.003)
    for threshold in (0.1, 0.3, 0.6):
        worth = np.where(is_ill, 1, -threshold / (1 - threshold)) * (risks >= threshold)
        assert net_benefit(found.bins, threshold) == pytest.approx(worth.mean(), abs=0.003)
    assert len(curves.calibration) == 10
    for point, group in zip(curves.calibration, _in_equal_groups(found.bins), strict=True):
        assert group.rows == pytest.approx(2_000, rel=0.5)
        assert point.observed == pytest.approx(point.predicted, abs=0.03)
        wilson = binomtest(group.positives, group.rows).proportion_ci(method="wilson")
        assert point.interval == pytest.approx(tuple(wilson), abs=1e-4)


def test_bins_of_one_risk_make_no_curve(best):
    counts = np.array([[0, 50.0, 0], [0, 50, 0]])
    histogram = RiskHistogram.of(counts, np.array([-1.0, 1]), 100, 0.5)
    tied = SiteValidation(validation_of(histogram), histogram=histogram)
    sites = [replace(site, validation=tied) for site in best.sites]
    assert "too few for a curve" in text_of(replace(best, sites=sites))


def test_a_best_run_shows_its_estimates_apart_from_its_bounds(best):
    text = text_of(best)
    for heading in ("Each site's bounds", "Subgroups"):
        assert f"{heading} guaranteed" in text
    for heading in ("How well it ranks cases", "decision curves", "What the model leans on"):
        assert f"{heading} estimate" in text
    assert "fixed beforehand" in text
    assert "as soon as it passes" not in text
    assert f"≤ {numerals.bound(max(site.error_bound for site in best.sites))}" in text
    gaining = sum(s.validation.joint.auc > s.validation.own.auc for s in best.sites)
    assert f"higher together at {gaining} of 3 sites" in text
    for site in best.sites:
        assert all(f"{its.auc:.3f}" in text for its in (site.validation.joint, site.validation.own))
        assert all(
            numerals.bound(site.bound(ERROR.within(group))) in text for group in best.subgroups
        )


def test_the_notebook_form_is_a_fragment_with_the_sites_figures(best):
    page = Page(render(best, whole_page=False))
    assert not page.tags & {"html", "head", "body"}
    assert "Together against alone" in page.text
    assert "Model card" not in page.text
    assert "appendix" not in page.text.lower()


def test_with_many_sites_every_auc_is_in_the_appendix(best):
    sites = [replace(best.sites[i % 3], name=f"clinic-{i:02}") for i in range(30)]
    appendix = text_of(replace(best, sites=sites)).partition("The AUC at every site")[2]
    assert all(site.name in appendix for site in sites)


@pytest.mark.parametrize("learner", ["linear", "trees"])
def test_names_of_columns_levels_and_groups_stay_text(learner):
    column, level = "<img src=x>{{7*7}}", '"><script>alert(1)</script>'
    table = frame(1_200).with_columns(pl.col("ward").replace("east", level))
    result = best_of(
        [table.rename({"ward": column})], ShareLevel.ROWS, learner=learner, subgroup=[column]
    )
    text = text_of(replace(result, cautions=["a\x1b[2Jb"]))
    assert f"{column} = {level}" in text
    leans_on = text.partition("What the model leans on")[2].partition("Model card")[0]
    assert column in leans_on
    assert level in leans_on or learner == "trees"
    assert "a\\x1b[2Jb" in text


def test_an_ordinary_run_says_why_it_has_no_estimates():
    text = text_of(learn([table_player("a", frame(1_000))], 0.3))
    assert "may stop as soon as it passes" in text
    assert "no AUC or curves, because a test that stops" in text
    assert "No subgroup was checked" in text


def test_a_site_without_validation_is_named():
    players = [table_player("a", frame(1_000)), table_player("b", frame(500, 1), ShareLevel.COUNTS)]
    text = text_of(learn(players, None, best=True))
    assert "No validation at b: it shares only counts" in text


def test_a_run_that_did_not_finish_claims_nothing(best):
    sites = [SiteResult(site.name, Status.UNREACHABLE) for site in best.sites]
    text = text_of(replace(best, sites=sites, predictor=None, failure=CollabError("It is down.")))
    assert "It is down." in text
    assert "≤" not in text
    assert "intended population" not in text


def test_personalized_models_that_differ_say_whose_effects_are_shown():
    tables = [logistic_table(1_000, seed) for seed in (1, 2)]
    apart = best_of(tables, ShareLevel.ROWS, mode="personalized", algorithm="alone")
    assert "the one for site-0" in text_of(apart)
    assert "models differ" not in text_of(best_of(tables, ShareLevel.ROWS, mode="personalized"))


def test_many_classes_get_no_odds_ratios():
    table = frame(1_000).with_columns(label=pl.col("label") + pl.col("ward"))
    assert "only for a model of two classes" in text_of(best_of([table], ShareLevel.ROWS))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Model.vote([threshold_model(0), threshold_model(1)]), "a vote of several models"),
        (Model.constant("ill"), "every row the same answer"),
        (replace(threshold_model(0), outcome=Classes(("ill", "well"))), "need not be log odds"),
    ],
)
def test_a_model_with_no_effects_to_show_says_why(best, model, reason):
    models = dict.fromkeys(best.predictor.by_site, model)
    predictor = replace(best.predictor, by_site=models, calibrations={})
    assert reason in text_of(replace(best, predictor=predictor, coefficients=None))


@pytest.mark.filterwarnings("ignore")
def test_a_users_own_estimator_is_not_looked_into():
    table = frame(1_000).select("age", "dose", "label")
    result = collab_pac.simulate({"a": table}, label="label", epsilon=0.3, learner=GaussianNB())
    assert "the report cannot look into" in text_of(result._result)


NOISE, NO_NOISE = "Every count and sum has noise", "there was no noise"
PROMISE, MASKED, LAYOUT = "is differentially private", "were masked", "layout has no noise"


@pytest.mark.parametrize(
    ("options", "count", "said"),
    [
        ({"share": "rows"}, 3, {NO_NOISE, "Every row that left"}),
        ({"share": "summaries"}, 3, {NOISE, PROMISE, LAYOUT, MASKED, "peers are honest"}),
        ({"share": "summaries"}, 2, {NOISE, PROMISE, LAYOUT}),
        ({"share": "summaries", "exact_sums": True}, 3, {NO_NOISE, LAYOUT, "work out people's"}),
    ],
    ids=["rows", "masks", "noise", "exact sums"],
)
def test_the_report_says_what_left_each_site_and_no_more(options, count, said):
    sites = simulated({f"site-{i}": frame(800, i) for i in range(count)}, **options)
    result = learn([site.player for site in sites.values()], None, best=True)
    text = text_of(result)
    claims = {NOISE, NO_NOISE, PROMISE, MASKED, LAYOUT, "peers are honest", "Every row that left"}
    assert {claim for claim in claims | {"work out people's"} if claim in text} == said
    assert not re.search("floor|batch|suppress", text, re.IGNORECASE)
    in_simulation = text_of(replace(result, simulated=True))
    assert PROMISE not in in_simulation
    assert ("no private release" in in_simulation) == (NOISE in said)


def test_curves_under_noise_say_so():
    players = [noisy_player(name, 0.1, i, ShareLevel.TREES, 3) for i, name in enumerate("ab")]
    text = text_of(learn(players, None, learner=None, best=True, budget=8_000))
    assert "Some counts include noise" in text
    assert "could not be judged without spending privacy" in text


@pytest.mark.parametrize("recalibrate", [False, True])
def test_a_model_certified_at_a_new_site_has_estimates_and_no_intervals_of_odds(best, recalibrate):
    settings = Settings(
        algorithm=CERTIFY, positive="ill", recalibrate=recalibrate, unseen=True, seed=0
    )
    network = MemoryNetwork([table_player("new", logistic_table(2_000, 9), ShareLevel.SUMMARIES)])
    overrides = Overrides(under_test=best.predictor)
    result = conduct(settings, network, "run", overrides=overrides)
    text = text_of(result)
    assert f"AUC {result.sites[0].validation.joint.auc:.3f}" in text
    assert "made before this run" in text
    assert "There are no intervals" in text
    assert "Together against alone" not in text


def test_a_bound_by_theorem_is_not_put_down_to_a_test():
    options = {"algorithm": "paper", "constants": "proof", "learner": "halfspace"}
    text = text_of(on_synthetic("shifted", 2, 2, 0.3, **options))
    assert "It comes from the theorem" in text
    assert "as soon as it passes" not in text
