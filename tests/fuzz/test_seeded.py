"""The first few seeds of each target. `make fuzz` goes on from there."""

from random import Random

import pytest

from tests.fuzz import codecs, files, runs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # absurd numbers overflow


def for_seeds(count, target, *arguments):
    for seed in range(count):
        target(Random(seed), print, *arguments)


@pytest.mark.parametrize("kind", codecs.kinds())
def test_a_changed_reply_is_refused_or_sound(kind):
    for_seeds(80, codecs.a_reply, kind)


@pytest.mark.parametrize("kind", codecs.kinds())
def test_a_changed_request_is_refused_or_answered(kind):
    for_seeds(15, codecs.a_request, kind)


@pytest.mark.parametrize("target", [codecs.a_model, files.a_model_file, files.a_codebook])
def test_a_changed_model_or_codebook_is_refused_or_sound(target):
    for_seeds(100, target)


@pytest.mark.parametrize("study", runs.QUICK)
def test_an_honest_run_ends_well_and_another_names_the_site(study):
    assert runs.honest(study)[0].failure is None
    for_seeds(2, runs.a_run, study)
