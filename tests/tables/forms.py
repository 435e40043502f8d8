"""One table, and the places where a site may keep it."""

import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import polars as pl

from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.sources import open_source
from tests.support import frame, here, saved

QUERY = "SELECT * FROM visits ORDER BY seen, age, dose"
VISITS = (
    frame(900)
    .with_columns(
        seen=pl.Series([date(2024, 1, 1) + timedelta(i % 300) for i in range(900)]),
        woke=pl.Series([datetime(2024, 1, 1) + timedelta(minutes=i * 7 % 500) for i in range(900)]),
        smokes=pl.when(pl.int_range(900) % 11 > 0).then(pl.int_range(900) % 3 == 0),
        site=pl.Series(["north", "south"] * 450),
    )
    .sort("seen", "age", "dose")
)


def write_sqlite(path, table=VISITS):
    texts = table.with_columns(pl.col(pl.Date, pl.Datetime, pl.Boolean).cast(str))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE visits ({', '.join(table.columns)})")
        marks = ", ".join("?" * table.width)
        database.executemany(f"INSERT INTO visits VALUES ({marks})", texts.iter_rows())
    return f"sqlite:///{path}"


def write_stata(path):
    """As Stata users keep it: categories as labelled codes, and measurements as 32-bit floats."""
    import pandas as pd

    table = pd.DataFrame(VISITS.with_columns(pl.col("smokes").cast(str)).to_dict(as_series=False))
    table["seen"] = pd.to_datetime(table["seen"])
    kinds = dict.fromkeys(["ward", "label", "smokes"], "category")
    kinds |= dict.fromkeys(["age", "dose", "spare"], "float32")
    table.astype(kinds).to_stata(
        path, write_index=False, version=118, convert_dates={"seen": "td", "woke": "tc"}
    )
    return path


def sheet(location, **options):
    return open_source(location).read(ReadOptions(**options), {"label"})


def cells(location, **options):
    return sheet(location, **options).frame.to_dict(as_series=False)


def simulate(folder, out, table, *more, transport="memory"):
    task = [
        "--label",
        "label",
        "--site-column",
        "site",
        "--epsilon",
        "0.3",
        "--seed",
        "1",
        "--learner",
        "linear",
    ]
    line = ["collab-pac", "simulate", table, *task, "--transport", transport, "--out", out, *more]
    return here(line, folder)


def model_hash(folder, out, table, *more, **options):
    done = simulate(folder, out, table, *more, **options)
    assert done.returncode == 0, done.stderr
    found = saved(folder / out)["model_sha256"]
    assert found
    return found
