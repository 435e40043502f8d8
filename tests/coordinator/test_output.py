"""Output that cannot be written is reported, and costs no run."""

import os
import resource
import subprocess

import pytest

from tests.support import ROOT, saved

STUDY = ROOT / "tests/stored/release-0.3.0"


@pytest.mark.parametrize("unbuffered", ["1", ""])
def test_predictions_that_do_not_fit_are_an_error(spawn, tmp_path, unbuffered):
    with (tmp_path / "out.csv").open("w") as out:
        process = spawn(
            ["collab-pac", "predict", STUDY / "run", STUDY / "north.csv"],
            stdout=out,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000)),
        )
    message = process.stderr.read()
    assert (process.wait(), message.startswith("Error: The output is incomplete")) == (2, True)


@pytest.mark.slow
def test_a_run_is_saved_though_nobody_reads_its_output(spawn, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn(
        "collab-pac simulate --synthetic shifted --players 2 --epsilon 0.3 --learner linear "
        "--seed 1 --transport memory --out run",
        stdout=writer,
        stderr=subprocess.STDOUT,
    )
    os.close(writer)
    assert (process.wait(120), saved(tmp_path / "run")["certified"]) == (1, True)
