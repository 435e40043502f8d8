"""Exports against `predict` on real tables: `python tests/benchmarks/exports.py DATA_FOLDER`.

The folder holds NAME.csv.gz for each table below, with a `site` and a `label` column.
Each engine scores every row, and then a tenth of them again with gaps and unseen categories.
Prints the rows on which it differs, and its seconds: the table in docs/figures.md.
Without a folder, it measures how an export grows with a model's columns and categories.
"""

import argparse
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

sys.path.insert(0, str(Path(__file__).parents[2]))

from collab_core.models.encoder import CategoryInput, Encoder, NumberInput
from coordinator.predict.predictor import Predictor
from tests.coordinator.test_export import as_sql, linear, run_onnx, run_postgres, run_sqlite, saved
from tests.postgres import postgres, postgres_programs
from tests.support import here

EPSILONS = {"stroke": 0.4, "air": 0.16}
LEARNERS = ("linear", "spline", "trees")
OPTIONS = "--site-column site --label label --budget 20000 --seed 1 --transport memory"


def with_gaps_and_unseen(rows):
    rng, more = np.random.default_rng(0), rows.sample(fraction=0.1, seed=0)
    for cells in more.drop("site", "label"):
        if cells.dtype == pl.String:
            cells = cells.set(pl.Series(rng.random(len(more)) < 0.1), "unseen")
        more = more.with_columns(cells.set(pl.Series(rng.random(len(more)) < 0.1), None))
    return pl.concat([rows, more])


def run(folder, *arguments):
    done = here(["collab-pac", *arguments], folder)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    return done.stdout


def measure(table, options, rows, database, folder):
    run(folder, "simulate", table, *options.split(), "--out", "run")
    rows.write_csv(folder / "rows.csv")
    wanted = run(folder, "predict", "run", "rows.csv").splitlines()[1:]
    for form in ("onnx", "sql"):
        run(folder, "export", "run", "--format", form, "--out", form)
    engines = [
        partial(run_onnx, folder / "onnx", rows),
        lambda: run_sqlite(folder / "sql", rows)[1],
        partial(run_postgres, database, folder / "sql", rows),
    ]
    rule = Predictor.load(folder / "run").model_for(None).rule
    yield f"{len(rule.roots)} trees, {len(rule.feature):,} nodes" if rule.NAME == "Trees" else ""
    for engine in engines:
        start, answers = time.perf_counter(), engine()
        differing = sum(row[0] != label for row, label in zip(answers, wanted, strict=True))
        yield f"{differing} ({time.perf_counter() - start:.1f} s)"


def growth():
    def size_and_seconds(numbers, columns, levels):
        encoder = Encoder(
            tuple(NumberInput(f"x{i}", 0.0) for i in range(numbers)),
            categories=tuple(
                CategoryInput(f"c{i}", tuple(f"v{j}" for j in range(levels)))
                for i in range(columns)
            ),
        )
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            size = as_sql(saved(linear(encoder)), Path(folder, "sql")).stat().st_size
            return np.array([encoder.width, size, time.process_time() - start])

    size_and_seconds(1, 1, 2)  # loads what the first export needs
    usual = size_and_seconds(10, 5, 10)
    print("| ten times the | inputs | bytes | time to write and check |\n|---|---|---|---|")
    for name, shape in {"columns": (100, 50, 10), "categories": (10, 5, 100)}.items():
        print(f"| {name} |", " | ".join(f"{r:.1f}" for r in size_and_seconds(*shape) / usual), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve(), nargs="?")
    if not (data := parser.parse_args().data):
        growth()
        return
    print("| table | rows | learner | size | onnxruntime | SQLite | PostgreSQL |")
    print("|---|---|---|---|---|---|---|")
    with (
        contextmanager(postgres_programs.__wrapped__)() as programs,
        contextmanager(postgres.__wrapped__)(programs) as server,
        server.connect() as database,
    ):
        for name, epsilon in EPSILONS.items():
            table = data / f"{name}.csv.gz"
            rows = with_gaps_and_unseen(pl.read_csv(table, infer_schema_length=None))
            for learner in LEARNERS:
                options = f"{OPTIONS} --epsilon {epsilon} --learner {learner}"
                with tempfile.TemporaryDirectory() as folder:
                    cells = [*measure(table, options, rows, database, Path(folder))]
                print("|", " | ".join([name, f"{len(rows):,}", learner, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
