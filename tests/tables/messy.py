"""A synthetic table with cells as sites really keep them, which 0.3 read otherwise or kept back."""

import numpy as np
import polars as pl


def messy(size, seed=0):
    rng = np.random.default_rng(seed)
    crp, days = rng.exponential(30, size).round(1), rng.integers(1, 29, size)
    return pl.DataFrame(
        {
            "mark": np.arange(size) + 0.5,
            "crp": [f"{value}" if value >= 5 else "<5" for value in crp],
            "share": [f"{value}%" for value in rng.integers(1, 9, size) * 10],
            "fee": [f"${value:,}.50" for value in rng.integers(1, 9, size) * 400],
            "lactate": np.where(rng.random(size) < 0.7, ".", rng.integers(1, 9, size).astype(str)),
            "arrival": [f"{hour:02}:30" for hour in rng.integers(0, 12, size)],
            "seen": [f"{day:02}SEP2023:20:28:20" for day in days % 9 + 1],
            "born": [f"{day:02}/03/1980" for day in days],
            "pain": rng.choice([1, 2, 3, 99], size),
            "ward": rng.choice(["east wing", "east  wing", "west"], size),
            "label": np.where(
                crp > 25, "event", rng.choice(["no event", "no\u00a0event", "."], size)
            ),
        }
    )
