"""`collab-pac`, as a user runs it."""

import contextlib
import csv
import json
import os
import pty

import polars as pl
import pytest

from tests.support import command, frame, here, saved


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two sites that disagree, and a personalized run on them in `run`."""
    folder = tmp_path_factory.mktemp("work")
    frame(3_000, seed=1).write_csv(folder / "[red]north.csv")
    south = frame(3_000, seed=2, flip=True)
    south.select(reversed(south.columns)).write_parquet(folder / "south.parquet")
    (folder / "empty.csv").touch()
    frame(50).drop("age").write_csv(folder / "narrow.csv")
    return folder


SIMULATE = (
    "collab-pac simulate [red]north.csv south.parquet --label label --learner linear --seed 1"
)


@pytest.fixture(scope="module")
def run(folder):
    return command(f"{SIMULATE} --epsilon 0.15 --mode personalized --out run", folder)


def test_a_run_ends_with_a_table_and_one_sentence(run):
    assert run.returncode == 0
    for word in ("status", "observed", "bound", "train", "test", "released", "[red]north"):
        assert word in run.stdout
    assert "With 95% confidence, each of the 2 sites' models has error at most 15%" in (run.stdout)
    assert run.stderr.startswith("Round 1")
    assert "\x1b" not in run.stdout + run.stderr


def test_its_files_agree_with_each_other(run, folder):
    result = saved(folder / "run")
    assert sorted(path.name for path in (folder / "run").iterdir()) == [
        "coefficients.csv",
        "model.json",
        "report.html",
        "result.json",
        "samples.csv",
    ]
    assert (result["format"], result["certified"], result["guarantee"]) == (1, True, "tested")
    model = json.loads((folder / "run/model.json").read_text())
    assert model["model_sha256"] == result["model_sha256"]
    samples = pl.read_csv(folder / "run/samples.csv")
    assert samples.columns == ["round", "site", "purpose", "rows", "bytes"]
    assert samples["rows"].sum() == result["samples"]["total"]
    assert result["sites"][0]["targets"][0]["rows"] == result["sites"][0]["samples"]["test"]


def test_predict_uses_each_rows_own_site(run, folder):
    sites = ["[red]north", "south"]
    parts = [frame(300, 5 + i, flip=bool(i)).with_columns(site=pl.lit(sites[i])) for i in (0, 1)]
    new = pl.concat(parts).sample(fraction=1, shuffle=True, seed=0)
    new.drop("label").write_csv(folder / "new.csv")

    def predictions(option):
        lines = here(f"collab-pac predict run new.csv {option}", folder).stdout.splitlines()
        return pl.Series([row["prediction"] for row in csv.DictReader(lines)])

    by_row, as_south = predictions("--site-column site"), predictions("--site south")
    assert (by_row != new["label"]).mean() < 0.15
    assert (by_row == as_south).filter(new["site"] == "south").all()
    assert (by_row == as_south).mean() < 0.7


def test_falling_short_exits_3_with_bounds_advice_and_a_model(folder):
    done = here(f"{SIMULATE} --epsilon 0.15 --transport memory --out short", folder)
    result = saved(folder / "short")
    assert (done.returncode, result["certified"]) == (3, False)
    assert "Not certified at 2 of 2 sites: [red]north, south" in done.stdout
    assert "--mode personalized" in done.stdout
    assert result["suggested_epsilon"] is None  # no model of both sites does better than guessing
    for site in result["sites"]:
        (line,) = [line for line in done.stdout.splitlines() if line.startswith(site["name"])]
        assert 0 <= float(line.split()[3]) - site["error_bound"] < 0.001
    predicted = here("collab-pac predict short south.parquet", folder)
    assert predicted.stdout.count("\n") == 3_001
    assert "not certified at '[red]north', 'south'" in predicted.stderr


def test_predict_announces_what_it_skips_or_does_not_know(run, folder):
    (folder / "odd.csv").write_text("age,dose,ward,spare\n50,1,annex,\n,,,\n40,0,annex,\n,,,\n")
    done = here("collab-pac predict run odd.csv --site south", folder)
    assert done.stdout.splitlines()[2::2] == ['""', '""']
    assert "line(s) 3, 5 of the output are for no row" in done.stderr
    assert "In 'ward', 100% of the cells are values that the model does not know" in done.stderr


def test_an_earlier_run_is_never_overwritten(run, folder):
    before = saved(folder / "run")
    done = here(f"{SIMULATE} --epsilon 0.3 --out run", folder)
    assert (done.returncode, "Choose a new --out" in done.stderr) == (2, True)
    assert saved(folder / "run") == before


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("simulate absent.csv --label label --epsilon 0.1", "absent.csv: No such file"),
        ("simulate empty.csv --label label --epsilon 0.1", "has no rows"),
        ("simulate south.parquet --label label --site-column s --epsilon 0.1", "--site-column to"),
        ("simulate south.parquet narrow.csv --label label --epsilon 0.1", "absent at narrow"),
        ("simulate narrow.csv narrow.csv --label label --epsilon 0.1", "both be the site"),
        ("simulate narrow.csv --epsilon 0.1", "--label is missing"),
        ("simulate --epsilon 0.1", "There are no sites"),
        ("simulate --synthetic shifted --epsilon 1", "between 0 and 1"),
        ("simulate --synthetic shifted --epsilon nan", "between 0 and 1"),
        ("simulate --synthetic shifted --epsilon 0.1 --delta 0", "--delta is 0"),
        ("simulate --synthetic shifted --epsilon 0.1 --label x", "cannot go with --synthetic"),
        ("simulate --synthetic nope --epsilon 0.1", "Choose from shifted"),
        ("run --node 50051 --epsilon 0.1", "HOST:PORT"),
        ("predict absent narrow.csv", "folder of a finished run"),
        ("predict run south.parquet", "--site or --site-column"),
        ("predict run south.parquet --site east", "no site 'east'"),
        ("predict run narrow.csv --site south", "lacks 'age'"),
    ],
)
def test_bad_input_exits_2_with_its_cause(run, folder, line, complaint):
    done = here(f"collab-pac {line}", folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
    assert not list(folder.glob("runs/*"))


@pytest.mark.parametrize(
    ("name", "mode"),
    [("", "centralized"), pytest.param("branches", "personalized", marks=pytest.mark.slow)],
)
def test_the_demo_shows_true_errors_and_the_cost_alone(tmp_path, name, mode):
    done = here(f"collab-pac demo {name} --seed 1", tmp_path)
    (folder,) = tmp_path.glob("runs/*")
    result = saved(folder)
    assert (done.returncode, result["mode"]) == (0, mode)
    assert all(site["true_error"] <= site["error_bound"] for site in result["sites"])
    for word in ("synthetic", "true", "Alone they spent"):
        assert word in done.stdout


@pytest.mark.slow
def test_a_terminal_gets_live_progress(spawn):
    ours, theirs = pty.openpty()
    line = "collab-pac simulate --synthetic shifted --epsilon 0.2 --transport memory --seed 1"
    run = spawn(line, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            screen += chunk
    assert run.wait(60) == 0
    assert b"\x1b[" in screen
    assert b"estimated error" in screen
