"""Random synthetic tables of independent rows, which no guard should touch."""

import numpy as np
import polars as pl

from collab_core.base.errors import InputError
from collab_core.data.traits import Caveat
from collab_core.tables.labelled import labelled
from tests.support import read_table

GUARDS = ("copies", "visits", "ids", "copies of the label", "identifiers")


def _with_label(rng, columns, strength=None):
    numbers = np.column_stack([its for its in columns.values() if its.dtype.kind in "if"])
    standard = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0).clip(1e-9)
    score = standard @ rng.normal(size=standard.shape[1])
    odds = (strength or rng.uniform(0.5, 3)) * score / score.std() + rng.uniform(-2, 0)
    return pl.DataFrame(columns | {"label": (rng.logistic(size=len(odds)) < odds).astype(int)})


def binary(rng, rows):
    """A few flags that go together."""
    frailty = rng.normal(size=rows)
    flags = (
        frailty + rng.normal(size=rows) > rng.uniform(0, 2) for _ in range(rng.integers(2, 13))
    )
    return _with_label(rng, {f"flag{i}": its.astype(int) for i, its in enumerate(flags)})


def clinical(rng, rows):
    """Rounded measurements, some computed from others, and some filled in with a usual value."""
    is_male, age = rng.random(rows) < 0.5, rng.normal(62, 14, rows).clip(18, 95).astype(int)
    height = (163 + 13 * is_male + rng.normal(0, 7, rows)).round()
    weight = (height - 95 + rng.normal(0, 12, rows)).round()
    is_unmeasured = rng.random(rows) < rng.choice([0, 0.15])
    height[is_unmeasured], weight[is_unmeasured] = 170, 75
    optional = {
        "birth_year": 2024 - age,
        "age_band": np.array([f"{n}s" for n in age // 10 * 10]),
        "age_squared": (age - 60) ** 2,
        "height": height,
        "weight": weight,
        "bmi": (weight / height**2 * 1e4).round(1),
        "pressure": (rng.normal(110 + age / 3, 18) / 10).round() * 10,
        "marker": rng.lognormal(size=rows).round(2),
        "smoker": rng.choice(["never", "former", "current"], rows),
        "admitted": np.datetime64("2023-01-01") + rng.integers(0, 400, rows),
    }
    chosen = {name: its for name, its in optional.items() if rng.random() < 0.6}
    return _with_label(rng, {"age": age, "sex": np.where(is_male, "M", "F")} | chosen)


def _shared(rng, rows, each, scales):
    """Columns whose values are shared by about so many rows each."""
    occasions = rng.integers(0, max(30, rows // each), rows)
    values = {
        name: rng.normal(0, scale, occasions.max() + 1).round(1) for name, scale in scales.items()
    }
    return occasions, {name: its[occasions] for name, its in values.items()}


def weather(rng, rows):
    """Each day's rows share its weather."""
    scales = {"temperature": 9, "humidity": 20, "wind": 4, "pressure": 10}
    if rng.random() < 0.5:  # under names that no guard knows
        scales = dict(zip(["t2m", "r2", "u10", "msl"], scales.values(), strict=True))
    days, columns = _shared(rng, rows, rng.integers(5, 40), scales)
    own = {"hour": rng.integers(0, 24, rows), "basket": rng.lognormal(3, 1, rows).round(2)}
    own |= {"age": rng.integers(18, 90, rows)} if rng.random() < 0.5 else {}
    dated = {"date": np.datetime64("2020-01-01") + days} if rng.random() < 0.5 else {}
    return _with_label(rng, columns | own | dated)


def stores(rng, rows):
    """A store's week has one row for each product."""
    scales = {"footfall": 90, "rival_price": 3, "advertising": 50}
    weeks, columns = _shared(rng, rows, rng.integers(5, 30), scales)
    own = {"brand": rng.choice(list("ABCDEFGH"), rows), "price": rng.uniform(1, 5, rows).round(2)}
    named = {"store": weeks % 10, "week": weeks // 10} if rng.random() < 0.5 else {}
    return _with_label(rng, columns | own | named)


def shoppers(rng, rows):
    """Many bought nothing, and so are alike in every column."""
    is_active = rng.random(rows) > rng.uniform(0.03, 0.4)
    spends = rng.lognormal(3, 1, (rng.integers(3, 10), rows)).round(2) * is_active
    return _with_label(rng, {f"spend{i}": its for i, its in enumerate(spends)})


def strong(rng, rows):
    """A measurement that all but decides the label, and a test that is right 19 times in 20."""
    table = _with_label(rng, {"marker": rng.normal(size=rows).round(3)}, strength=1_000)
    result = table["label"].to_numpy() ^ (rng.random(rows) < 0.05)
    return table.with_columns(age=rng.integers(18, 90, rows), rapid_test=result)


KINDS = {kind.__name__: kind for kind in (binary, clinical, weather, stores, shoppers, strong)}


def alarms(kind, seed):
    """The guards that change or refuse a table of that kind."""
    rng = np.random.default_rng(seed)
    table = KINDS[kind](rng, int(np.exp(rng.uniform(np.log(200), np.log(20_000)))))
    try:
        reading = labelled(read_table(table)[0], "label")
    except InputError as error:
        return {"visits" if "repeat together" in str(error) else "copies"}
    reasons = " ".join(reading.unused.values())
    found = {
        # Among rich rows, the odd pair of strangers is taken for a copy, which moves no rate.
        "copies": len(reading.caveats.get(Caveat.COPIES, ())) > 0.02 * len(table),
        "ids": Caveat.GUESSED_ID in reading.caveats,
        "copies of the label": "label" in reasons,
        "identifiers": any(word in reasons for word in ("identifiers", "birth", "postcodes")),
    }
    return {guard for guard, is_raised in found.items() if is_raised}
