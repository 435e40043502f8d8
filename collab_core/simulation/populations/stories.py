"""The paper's two stories, as synthetic tables with named columns, gaps and noisy labels."""

from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import MISSING_CODE, Coded, Features, Floats, Rows
from collab_core.data.seeds import generator
from collab_core.simulation.populations.site import Shape, SyntheticSite, numbered

_MISSING_SHARE = 0.03
_LABEL_NOISE = 0.1  # against a signal whose standard deviation is about 1


@dataclass(frozen=True)
class _Story:
    site: str
    label: str
    classes: tuple[str, str]
    measures: dict[str, tuple[float, float]]  # the mean and standard deviation of each
    often_missing: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]

    @property
    def inputs(self) -> int:
        return len(self.measures) + sum(map(len, self.categories.values()))


_HOSPITALS = _Story(
    site="hospital-",
    label="diagnosis",
    classes=("healthy", "ill"),
    measures={
        "age": (58, 12),
        "albumin": (40, 5),
        "bmi": (27, 4),
        "calcium": (2.35, 0.12),
        "cholesterol": (5.2, 0.9),
        "creatinine": (85, 15),
        "diastolic": (80, 10),
        "glucose": (6.1, 1.1),
        "haemoglobin": (135, 15),
        "heart_rate": (78, 12),
        "oxygen": (93, 1.5),
        "platelets": (260, 50),
        "potassium": (4.2, 0.4),
        "respiration": (17, 3),
        "sodium": (139, 3),
        "systolic": (132, 17),
        "temperature": (37, 0.5),
        "urea": (5.8, 1.1),
        "weight": (78, 13),
        "white_cells": (7.8, 1.5),
    },
    often_missing=("albumin", "cholesterol", "smoker"),
    categories={
        "admission": ("elective", "emergency", "transfer"),
        "sex": ("female", "male"),
        "smoker": ("current", "former", "never"),
    },
)

_BRANCHES = _Story(
    site="branch-",
    label="outcome",
    classes=("lingers", "sells"),
    measures={
        "ad_spend": (500, 100),
        "brand_score": (60, 10),
        "discount": (20, 4),
        "lead_days": (21, 4),
        "margin": (35, 7),
        "online_views": (900, 180),
        "price": (45, 9),
        "rating": (3.6, 0.3),
        "return_rate": (8, 1.5),
        "rival_price": (47, 9),
        "shelf_height": (120, 24),
        "shelf_width": (80, 15),
        "stock": (150, 30),
        "weight": (900, 180),
    },
    often_missing=("rating", "rival_price", "season"),
    categories={
        "department": ("clothing", "garden", "home", "toys"),
        "season": ("autumn", "spring", "summer", "winter"),
    },
)


@dataclass(frozen=True, eq=False)
class _StorySite:
    name: str
    story: _Story
    effects: Floats  # one for each measure, then one for each level
    shift: Floats  # who this site sees, in standard deviations
    mixes: dict[str, Floats]

    @property
    def label(self) -> str:
        return self.story.label

    def draw(self, rng: np.random.Generator, size: int) -> Rows:
        story = self.story
        scores = self.shift + rng.standard_normal((size, len(self.shift)))
        codes = {name: rng.choice(len(mix), size, p=mix) for name, mix in self.mixes.items()}
        one_hot = [np.eye(len(self.mixes[name]))[column] for name, column in codes.items()]
        signal = np.column_stack([scores, *one_hot]) @ self.effects
        labels = (signal + rng.normal(0, _LABEL_NOISE, size) > 0).astype(np.int32)

        means, deviations = np.array(list(story.measures.values())).T
        numbers = np.round(means + deviations * scores, 2)
        for name in story.often_missing:
            gaps = rng.random(size) < _MISSING_SHARE
            if name in codes:
                codes[name][gaps] = MISSING_CODE
            else:
                numbers[gaps, list(story.measures).index(name)] = np.nan
        columns = {name: Coded(story.categories[name], column) for name, column in codes.items()}
        return Rows(Features(tuple(story.measures), numbers, columns), Coded(story.classes, labels))


def hospitals(shape: Shape) -> list[SyntheticSite]:
    """One disease, and hospitals that see different patients. The columns are fixed."""
    return _sites(_HOSPITALS, shape, tastes=1)


def branches(shape: Shape) -> list[SyntheticSite]:
    """Store branches in two kinds of town, where different goods sell. The columns are fixed."""
    return _sites(_BRANCHES, shape, tastes=2)


def _sites(story: _Story, shape: Shape, tastes: int) -> list[SyntheticSite]:
    rng = generator(shape.seed, "population")
    effects = rng.standard_normal((tastes, story.inputs))
    effects /= np.linalg.norm(effects[:, : len(story.measures)], axis=1, keepdims=True)
    return [
        _StorySite(
            name,
            story,
            effects[i % tastes],
            shift=rng.normal(0, 0.5, len(story.measures)),
            mixes={n: rng.dirichlet([4] * len(levels)) for n, levels in story.categories.items()},
        )
        for i, name in enumerate(numbered(story.site, shape.players))
    ]
