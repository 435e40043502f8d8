"""Synthetic rows with a number or an event, whose best models are known."""

import numpy as np
import polars as pl

HORIZON, _LONGEST = 100, 300
BEST_ERROR = (2 + 6) / 2 * (2 / np.pi) ** 0.5  # the mean absolute one


def _features(size, rng):
    x, other = rng.normal(size=(2, size)).round(4)
    return {"x": x, "other": other, "ward": rng.choice(["east", "west"], size)}


def numbers(size, seed=0, shift=0.0):
    """The noise is three times as large in the west."""
    rng = np.random.default_rng(seed)
    columns = _features(size, rng)
    noise = rng.normal(size=size) * np.where(columns["ward"] == "west", 6, 2)
    return pl.DataFrame(columns | {"label": (50 + 10 * columns["x"] + noise + shift).round(3)})


def _hazards(x, factor):
    """Cumulative ones, by the horizon."""
    return 0.3 * factor * np.exp(1.3 * x)


def risk_of(table, factor=1):
    return 1 - np.exp(-_hazards(table["x"].to_numpy(), factor))


def events(size, seed=0, censored=0.1, factor=1):
    """The hazard falls with time. About that share is lost before the horizon. Times have ties."""
    rng = np.random.default_rng(seed)
    columns = _features(size, rng)
    times = HORIZON * (rng.exponential(size=size) / _hazards(columns["x"], factor)) ** 2
    is_lost = rng.random(size) < 1.3 * censored
    last_seen = np.where(is_lost, rng.uniform(0, HORIZON, size), _LONGEST)
    outcome = {"time": np.minimum(times, last_seen).round(), "label": (times <= last_seen) * 1}
    return pl.DataFrame(columns | outcome)
