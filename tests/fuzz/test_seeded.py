"""The first few seeds of each target. `make fuzz` goes on from there."""

from random import Random

import pytest

from collab_core.base.errors import InputError
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.codebook.codebook import read_codebook
from coordinator.options.settings import CertifyOptions, LearningOptions, StudyOptions
from tests.fuzz import codecs, files, options, runs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # absurd numbers overflow


def for_seeds(count, target, *arguments):
    for seed in range(count):
        target(Random(seed), print, *arguments)


@pytest.mark.parametrize("kind", codecs.kinds())
def test_a_changed_reply_is_refused_or_sound(kind):
    for_seeds(80, codecs.a_reply, kind)


@pytest.mark.parametrize("kind", codecs.kinds())
def test_a_changed_request_is_refused_or_answered(kind):
    for_seeds(25, codecs.a_request, kind)


@pytest.mark.parametrize(
    "target", [codecs.a_model, files.a_model_file, files.a_codebook, files.a_worklist]
)
def test_a_changed_model_codebook_or_worklist_is_refused_or_sound(target):
    for_seeds(100, target)


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [(f"range = [0, {10**400}]", "the least and the most"), ('categories = {" " = 9}', "empty")],
    ids=["a vast range", "a nameless category"],
)
def test_a_codebook_that_few_seeds_reach_is_refused(tmp_path, entry, complaint):
    (path := tmp_path / "book.toml").write_text(f"[columns.age]\n{entry}")
    with pytest.raises(InputError, match=rf"columns\.age.*{complaint}"):
        read_codebook(path)


_EVERY_TIME = ("counts", "masked summaries", "noisy recalibration")


@pytest.mark.parametrize(
    "study",
    [s if s in _EVERY_TIME else pytest.param(s, marks=pytest.mark.slow) for s in runs.STUDIES],
)
def test_an_honest_run_ends_well_and_another_names_the_site(study):
    assert runs.honest(study)[0].failure is None
    for_seeds(2, runs.a_run, study)


@pytest.mark.parametrize("seeds", [range(30), [*range(100, 135), 2703, 3781, 4571, 31225]])
def test_a_run_with_any_options_ends_well_or_is_refused_untouched(seeds):
    assert sum(options.a_study(Random(seed), print) for seed in seeds) >= 5


def test_every_option_of_a_run_is_fuzzed():
    known = {*LearningOptions.options(), *CertifyOptions.options(), *SiteOptions.options()}
    known |= StudyOptions.options().keys() - {"replaces"}  # which only names a model
    assert known - options.OPTIONS == {"share", "exact_sums", "holdout"}  # chosen apart, or no part
