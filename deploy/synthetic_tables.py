"""Write synthetic tables to practise with: `python deploy/synthetic_tables.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

_ROWS = 6_000


def write_tables(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tables = {}
    for seed, site in enumerate(["north", "south", "west"]):
        rng = np.random.default_rng(seed)
        age, marker = rng.normal(50 + 5 * seed, 10, _ROWS), rng.normal(0, 1, _ROWS)
        smoker = rng.random(_ROWS) < 0.3
        risk = (age - 55) / 10 + 1.5 * marker + smoker + rng.normal(0, 0.3, _ROWS)
        columns = {
            "age": age.round(),
            "marker": marker.round(3),
            "smoker": np.where(smoker, "yes", "no"),
            "outcome": np.where(risk > 1, "ill", "well"),
        }
        tables[site] = pl.DataFrame(columns)
    tables["visits"] = pl.concat(t.with_columns(hospital=pl.lit(n)) for n, t in tables.items())
    paths = {name: folder / f"{name}.csv" for name in tables}
    if taken := [path for path in paths.values() if path.exists()]:
        sys.exit(f"{taken[0]} exists, and is never overwritten. Choose another folder.")
    for name, path in paths.items():
        tables[name].write_csv(path)


if __name__ == "__main__":
    write_tables(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
