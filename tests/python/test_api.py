"""`collab_pac`, as a notebook uses it."""

import re
import runpy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

import collab_pac
from tests.support import ROOT, frame, here, saved

TABLE = frame(3_000).with_columns(site=pl.int_range(3_000) % 2)
PANDAS = pd.DataFrame(TABLE.to_dict(as_series=False))
RUN = {"label": "label", "site_column": "site", "epsilon": 0.2, "seed": 1, "learner": "linear"}
NUMBERS = ["age", "dose"]
CENTRES_EACH_BATCH = make_pipeline(
    FunctionTransformer(lambda x: x.to_numpy() - x.to_numpy().mean(0)), LogisticRegression()
)


@pytest.mark.slow
async def test_the_docs_examples_run_inside_an_event_loop(spawn, tmp_path, monkeypatch):
    runpy.run_path(str(ROOT / "deploy/synthetic_tables.py"))["write_tables"](tmp_path)
    node = spawn(
        "collab-node serve north.csv --label outcome --share rows --state s --listen 127.0.0.1:0"
    )
    names = {"nodes": [node.stdout.readline().split()[-1]]}
    monkeypatch.chdir(tmp_path)
    for page in ("README.md", "docs/analysts/python.md"):
        examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert examples
        for example in examples:
            exec(example, names)
    assert names["sign_off"].to_dict()["freshness"] == "counted"
    line = f"collab-pac certify converted --node {names['nodes'][0]} --epsilon 0.3 --unseen"
    done = here(line, tmp_path)
    assert (done.returncode, "Assumed, not checked" in done.stdout) == (0, True)


def test_every_kind_of_table_gives_the_commands_model(tmp_path):
    TABLE.write_csv(tmp_path / "t.csv")
    line = "--label label --site-column site --epsilon 0.2 --seed 1 --learner linear"
    here(f"collab-pac simulate t.csv {line} --transport memory --out run", tmp_path)
    by_name = {site: rows.drop("site") for (site,), rows in TABLE.group_by("site")}
    results = [
        collab_pac.simulate(TABLE, **RUN),
        collab_pac.simulate(PANDAS.astype({"ward": "category", "spare": "Float64"}), **RUN),
        collab_pac.simulate(tmp_path / "t.csv", **RUN),
        collab_pac.simulate(by_name, **RUN | {"site_column": None}),
    ]
    assert {result.model.sha256 for result in results} == {saved(tmp_path / "run")["model_sha256"]}
    assert isinstance(results[0].sites, pl.DataFrame)
    assert results[1].sites["total"].sum() == results[1].samples["total"]
    assert isinstance(results[1].sites, pd.DataFrame)
    assert "Certified at 2 of 2 sites" in results[0]._repr_html_()
    assert (collab_pac.load(tmp_path / "run").predict(PANDAS) == PANDAS["label"]).mean() > 0.8


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"epsilom": 0.1}, "no option 'epsilom'"),
        ({"epsilon": "small"}, "Give a number"),
        ({"mode": "both"}, "Choose from centralized"),
        ({"site_column": None}, "Give site_column"),
        ({"learner": object()}, "cannot be the learner"),
        ({"learner": LogisticRegression()}, "must handle their text"),
        ({"learner": FrozenEstimator(DummyClassifier().fit([[0]], ["ill"]))}, "frozen part"),
        ({"learner": CENTRES_EACH_BATCH, "columns": NUMBERS}, "other rows in the batch"),
        ({"algorithm": lambda session: None}, "fitted no model"),
        ({"algorithm": lambda session: session.draw({"east": 10})}, "no site 'east'"),
    ],
)
def test_a_bad_call_is_explained(change, complaint):
    with pytest.raises(collab_pac.CollabError, match=complaint):
        collab_pac.simulate(TABLE, **RUN | change)


def test_a_saved_model_reads_gaps_as_its_sites_did(tmp_path):
    gaps = TABLE.with_columns(pl.when(pl.int_range(3_000) % 9 > 0).then("dose"))
    marked = gaps.with_columns(pl.col("dose").fill_null(-999))
    collab_pac.simulate(marked, **RUN, missing="-999").save(tmp_path / "run")
    model = collab_pac.load(tmp_path / "run")
    assert model.sha256 == collab_pac.simulate(gaps, **RUN).model.sha256
    assert (model.predict(marked) == model.predict(gaps)).all()


def test_the_estimator_clones_and_keeps_the_users_labels():
    flipped = (PANDAS["label"] == "ill") ^ (PANDAS["site"] == 1)
    inputs, labels, sites = PANDAS[NUMBERS].to_numpy(), 7 * flipped.to_numpy(), PANDAS["site"]
    learner = make_pipeline(StandardScaler(), LogisticRegression(class_weight={0: 1, 7: 1}))
    original = collab_pac.CollabClassifier(
        0.3, mode="personalized", learner=learner, random_state=1
    )
    fitted = (
        clone(original)
        .set_params(learner__logisticregression__C=2.0)
        .fit(inputs, labels, sites=sites)
    )
    assert fitted.certified_
    assert set(fitted.predict(inputs, sites)) == set(fitted.classes_) == {0, 7}
    assert fitted.score(inputs, labels, sites=sites) > 0.7
    with pytest.raises(NotFittedError):
        original.predict(inputs)
    with pytest.warns(UserWarning, match="Not certified"):
        assert (
            not collab_pac.CollabClassifier(0.3, learner="linear")
            .fit(inputs, labels, sites)
            .certified_
        )


def test_an_own_learner_sees_only_training_rows_and_is_never_saved(tmp_path):
    seen = set()

    class Memoriser(KNeighborsClassifier):
        def fit(self, inputs, labels):
            seen.update(map(tuple, inputs.to_numpy()))
            return super().fit(inputs, labels)

    noise = PANDAS[[*NUMBERS, "site"]].assign(
        label=np.random.default_rng(5).integers(2, size=3_000)
    )
    memoriser = Memoriser(1).fit(noise[NUMBERS], noise["label"])
    seen.clear()
    result = collab_pac.simulate(noise, **RUN | {"learner": memoriser})
    assert not result.certified
    assert 0 < len(seen) <= result.samples["train"]
    with pytest.warns(UserWarning, match="no model.json"):
        result.save(tmp_path / "run")
    assert saved(tmp_path / "run")["model_sha256"] is None


def test_an_own_algorithm_that_refits_after_its_test_loses_the_certificate():
    def careless(session):
        session.draw(200)
        session.fit()
        assert session.certify(0.9)
        session.draw(200)
        session.fit()

    result = collab_pac.simulate(TABLE, **RUN | {"algorithm": careless}).to_dict()
    assert [claim["claim"] for claim in result["claims"]] == ["together", "bound", "bound"]
    assert sum(claim["alpha"] for claim in result["claims"]) <= 0.05


def prepared(scaler, **encoding):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), scaler)
    wards = OneHotEncoder(sparse_output=False, **encoding)
    return make_column_transformer(
        (wards, ["ward"]), (numbers, ["spare", "dose"]), remainder="passthrough"
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "steps",
    [
        (prepared(StandardScaler(), drop="first"), StandardScaler(), LogisticRegression()),
        (prepared(MinMaxScaler()), RidgeClassifier()),
        (prepared(RobustScaler()), RandomForestClassifier(7, min_samples_leaf=3, random_state=0)),
        (prepared("passthrough"), DecisionTreeClassifier(random_state=0)),
        (prepared(StandardScaler()), HistGradientBoostingClassifier(max_iter=9)),
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_a_converted_model_predicts_as_the_original_on_new_rows(tmp_path, steps, classes):
    inputs = PANDAS[["age", "dose", "ward", "spare"]]
    labels = (PANDAS["label"] == "ill") + (classes - 2) * (PANDAS["dose"] > 1)
    original = clone(make_pipeline(*steps)).fit(inputs[:500], labels[:500])
    collab_pac.convert(original, inputs[:50]).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="not certified"):
        ours = collab_pac.load(tmp_path / "model").predict(inputs)
    assert (ours.astype(int) != original.predict(inputs)).sum() <= 3


def test_a_model_that_cannot_be_converted_is_refused():
    with pytest.raises(collab_pac.CollabError, match="KNeighborsClassifier"):
        collab_pac.convert(
            KNeighborsClassifier().fit(PANDAS[NUMBERS], PANDAS["label"]), PANDAS[NUMBERS]
        )
    gaps = pd.DataFrame({"ward": ["east", "north", "north", "west", np.nan]}, dtype=object)
    steps = SimpleImputer(strategy="most_frequent"), OneHotEncoder(), DecisionTreeClassifier()
    imputing = make_pipeline(*steps).fit(gaps, [0, 1, 1, 0, 1])
    with pytest.raises(collab_pac.CollabError, match="differs from the original on 1 of 5"):
        collab_pac.convert(imputing, gaps)
