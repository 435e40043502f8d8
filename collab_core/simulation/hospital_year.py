"""Synthetic hospitals with dates, for the demo of the monitor. One of them changes an assay."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from collab_core.data.seeds import generator

HOSPITALS = ("east", "north", "south", "west")
FIRST_DAY, IN_USE_FROM, NEW_ASSAY_FROM = date(2024, 1, 1), date(2025, 1, 1), date(2025, 7, 1)
LAST_DAY, WITH_NEW_ASSAY = date(2025, 12, 31), "south"
_ROWS_A_DAY = 30
_ASSAY_SHIFT = 17  # in the unit of creatinine, whose standard deviation is 15


def two_years(seed: int) -> pl.DataFrame:
    rng, tables = generator(seed, "hospital year"), []
    days = [FIRST_DAY + timedelta(i) for i in range((LAST_DAY - FIRST_DAY).days + 1)]
    dates = np.repeat(np.array(days, dtype="datetime64[D]"), _ROWS_A_DAY)
    for i, hospital in enumerate(HOSPITALS):
        age, creatinine, pulse = rng.normal([58 + 2 * i, 85, 78], [12, 15, 12], (len(dates), 3)).T
        has_diabetes = rng.random(len(dates)) < 0.25
        risk = (age - 60) / 24 + (creatinine - 85) / 15 + (pulse - 78) / 30 + 0.6 * has_diabetes
        is_ill = risk + rng.normal(0, 0.3, len(dates)) > 0.6
        is_shifted = (dates >= np.datetime64(NEW_ASSAY_FROM)) & (hospital == WITH_NEW_ASSAY)
        columns = {
            "hospital": np.full(len(dates), hospital),
            "date": dates,
            "age": age.round(),
            "creatinine": (creatinine + _ASSAY_SHIFT * is_shifted).round(1),
            "pulse": pulse.round(),
            "diabetes": np.where(has_diabetes, "yes", "no"),
            "kidney_injury": np.where(is_ill, "yes", "no"),
        }
        tables.append(pl.DataFrame(columns))
    return pl.concat(tables).sort("date", maintain_order=True)
