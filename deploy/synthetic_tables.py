"""Write synthetic tables to practise with: `python deploy/synthetic_tables.py FOLDER`.

With `--a-year-later`, it adds new rows to those tables, and south has changed its assay.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import polars as pl

_SITES = ("north", "south", "west")
_ROWS, _LATER_ROWS = 6_000, 6_000
_ASSAY_SHIFT = 0.9


def rows_of(site: str, size: int, seed: int, shift: float = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    age, marker = rng.normal(50 + 5 * _SITES.index(site), 10, size), rng.normal(0, 1, size)
    smoker = rng.random(size) < 0.3
    risk = (age - 55) / 10 + 1.5 * marker + smoker + rng.normal(0, 0.3, size)
    columns = {
        "age": age.round(),
        "marker": (marker + shift).round(3),
        "smoker": np.where(smoker, "yes", "no"),
        "outcome": np.where(risk > 1, "ill", "well"),
    }
    return pl.DataFrame(columns)


def write_tables(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tables = {site: rows_of(site, _ROWS, seed) for seed, site in enumerate(_SITES)}
    tables["visits"] = pl.concat(t.with_columns(hospital=pl.lit(n)) for n, t in tables.items())
    paths = {name: folder / f"{name}.csv" for name in tables}
    if taken := [path for path in paths.values() if path.exists()]:
        sys.exit(f"{taken[0]} exists, and is never overwritten. Choose another folder.")
    for name, path in paths.items():
        tables[name].write_csv(path)


def add_a_year(folder: Path) -> None:
    paths = {site: folder / f"{site}.csv" for site in _SITES}
    for seed, (site, path) in enumerate(paths.items()):
        if not path.exists() or path.read_text() != rows_of(site, _ROWS, seed).write_csv():
            sys.exit(f"{path} is not as this program first wrote it, so nothing is added.")
    for seed, (site, path) in enumerate(paths.items(), len(_SITES)):
        later = rows_of(site, _LATER_ROWS, seed, _ASSAY_SHIFT * (site == "south"))
        with path.open("a") as file:
            file.write(later.write_csv(include_header=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--a-year-later", action="store_true")
    arguments = parser.parse_args()
    (add_a_year if arguments.a_year_later else write_tables)(arguments.folder)
