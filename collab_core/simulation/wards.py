"""Synthetic hospitals whose label is a number, or the time to an event, for two demos."""

from collections.abc import Callable

import numpy as np
import polars as pl

from collab_core.data.rows import Floats
from collab_core.data.seeds import generator
from collab_core.data.traits import SiteTable
from collab_core.tables.labelled import by_site
from collab_core.tables.options import ReadOptions
from collab_core.tables.reader import Table

_HOSPITALS, _ROWS_EACH = ("east", "hill", "north", "river", "south", "west"), 5_000
_LONGEST_FOLLOW_UP, _MEAN_TIME_TO_LOSS = 730, 12_000  # in days


def _patients(rng: np.random.Generator) -> tuple[pl.DataFrame, Floats]:
    """With how ill each is."""
    places = np.arange(len(_HOSPITALS)).repeat(_ROWS_EACH)
    age, frailty = rng.normal(60 + 2 * places, 12).round(), rng.gamma(3, 1, len(places)).round(1)
    albumin, is_urgent = rng.normal(38, 5, len(places)).round(1), rng.random(len(places)) < 0.4
    columns = {"hospital": np.array(_HOSPITALS)[places], "age": age, "frailty": frailty}
    columns |= {"albumin": albumin, "admission": np.where(is_urgent, "urgent", "planned")}
    illness = (age - 65) / 20 + (frailty - 3) / 2 + (38 - albumin) / 8 + is_urgent
    return pl.DataFrame(columns), illness


def _stays(rng: np.random.Generator) -> tuple[pl.DataFrame, str, ReadOptions]:
    patients, illness = _patients(rng)
    days = np.exp(1.5 + 0.3 * illness + rng.normal(0, 0.25, len(illness))).round(1)
    return patients.with_columns(stay=days), "stay", ReadOptions(outcome="number")


def _survival(rng: np.random.Generator) -> tuple[pl.DataFrame, str, ReadOptions]:
    patients, illness = _patients(rng)
    death = 2_500 * (rng.exponential(size=len(illness)) / np.exp(1.2 * illness)) ** 1.3
    last_seen = rng.exponential(_MEAN_TIME_TO_LOSS, len(illness)).clip(max=_LONGEST_FOLLOW_UP)
    died, days = np.where(death <= last_seen, "yes", "no"), np.minimum(death, last_seen).round()
    return patients.with_columns(died=died, days=days), "died", ReadOptions(follow_up="days")


_STORIES: dict[str, Callable[[np.random.Generator], tuple[pl.DataFrame, str, ReadOptions]]] = {
    "stays": _stays,
    "survival": _survival,
}


def wards(story: str, seed: int) -> dict[str, SiteTable]:
    frame, label, options = _STORIES[story](generator(seed, "wards"))
    return by_site(Table(frame, "synthetic hospitals", lambda _: None, options), label, "hospital")
