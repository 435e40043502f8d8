"""An option is declared once, and reaches the commands, study.toml, Python and the estimator."""

import inspect
import pickle

import pytest
from sklearn.base import clone

import collab_pac
from collab_core.base.options import flag
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.options import CellOptions, ColumnOptions, ReadOptions
from coordinator.options.settings import LearningOptions, Settings
from coordinator.options.study_file import with_study_file
from tests.support import ROOT, frame, here


@pytest.mark.parametrize(
    ("command", "groups"),
    [("simulate", [LearningOptions, SiteOptions, ReadOptions]), ("run", [Settings])],
)
def test_a_command_and_its_call_take_the_same_options(command, groups, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    shown = here(f"collab-pac {command} --help", tmp_path).stdout
    keywords = inspect.signature(getattr(collab_pac, command)).parameters
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name in (name for group in groups for name in group.options()):
        assert name in keywords
        assert all(flag(name) in text for text in (shown, manual)), name


def test_the_estimator_has_every_option_that_suits_a_frame():
    groups = [LearningOptions, SiteOptions, CellOptions, ColumnOptions]
    declared = {name for group in groups for name in group.options()}
    own = {"random_state", "site_column"}
    assert collab_pac.CollabClassifier().get_params().keys() == declared | own


def test_the_estimator_obeys_share_and_id_column_through_a_clone_and_a_pickle():
    table = frame(2_000).with_row_index("person")
    twice = table.vstack(table)
    options = {"share": "summaries", "id_column": "person", "match_case": True}
    estimator = clone(collab_pac.CollabClassifier(0.2, random_state=1, **options))
    with pytest.warns(UserWarning, match="2,000 row.s. repeat an id"):
        estimator.fit(twice.drop("label"), twice["label"])
    result = estimator.result_.to_dict()
    assert (result["samples"]["released"], result["match_case"]) == (0, True)
    assert pickle.loads(pickle.dumps(estimator)).score(table, table["label"]) > 0.85


def test_an_unknown_keyword_is_named():
    with pytest.raises(collab_pac.CollabError, match="no option 'epsilom'"):
        collab_pac.simulate(frame(100), label="label", epsilom=0.1)


def test_every_setting_is_a_key_of_a_study_file(tmp_path):
    samples = {float: "0.1", int: "5", bool: "true"}
    lines = [
        f"{name} = {samples[option.kind]}"
        for name, option in Settings.options().items()
        if option.kind in samples
    ]
    (tmp_path / "study.toml").write_text("\n".join(lines))
    given = with_study_file({"study": tmp_path / "study.toml"})
    assert len(given) == len(lines) + len(["study", "sites"])
    assert given["max_false_discovery_rate"] == 0.1
