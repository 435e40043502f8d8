"""A classifier: an encoder, a rule and the classes that it chooses among."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from collab_core._data import MAX_CLASSES, Bools, Coded, Features, Floats, Kind, Rows
from collab_core._errors import InputError, listing
from collab_core._models.encoder import Encoder, require
from collab_core._models.rules import Linear, Rule

_CELLS_AT_ONCE = 500_000  # bounds the memory of a prediction
_MAX_VOTERS = 1_000


@dataclass(frozen=True, eq=False)
class Vote:
    """A rule made of whole models, each with its own encoder."""

    members: tuple["Model", ...]

    @property
    def cells_per_row(self) -> int:
        return len({label for member in self.members for label in member.classes})

    def check(self, encoder: Encoder, classes: int) -> None:
        require(0 < len(self.members) <= _MAX_VOTERS, f"a vote needs 1 to {_MAX_VOTERS:,} members")
        require(not any(isinstance(m.rule, Vote) for m in self.members), "a vote holds a vote")
        require(not encoder.width, "a vote has inputs of its own")

    def count(self, features: Features, classes: Sequence[str]) -> Floats:
        votes = np.zeros((len(features), len(classes)))
        for member in self.members:
            votes[np.arange(len(features)), member.predict(features).codes_in(classes)] += 1
        return votes


@dataclass(frozen=True, eq=False)
class Model:
    """Checked on construction, so a Model that exists is safe to run."""

    classes: tuple[str, ...]
    encoder: Encoder
    rule: Rule | Vote

    def __post_init__(self) -> None:
        require(
            0 < len(self.classes) == len(set(self.classes)) <= MAX_CLASSES,
            f"it needs 1 to {MAX_CLASSES:,} distinct classes",
        )
        self.rule.check(self.encoder, len(self.classes))
        for member in self._members:
            require(set(member.classes) <= set(self.classes), "a voter has an unknown class")
            require(member.columns.items() <= self.columns.items(), "voters disagree on a column")

    @classmethod
    def constant(cls, label: str) -> "Model":
        return cls((label,), Encoder(), Linear(np.zeros((1, 0)), np.zeros(1)))

    @classmethod
    def vote(cls, members: Sequence["Model"]) -> "Model":
        if len(members) == 1:
            return members[0]
        classes = tuple(sorted({label for member in members for label in member.classes}))
        return cls(classes, Encoder(), Vote(tuple(members)))

    @cached_property
    def columns(self) -> Mapping[str, Kind]:
        """The columns that it reads."""
        return self.encoder.columns | {n: k for m in self._members for n, k in m.columns.items()}

    @cached_property
    def work_per_row(self) -> int:
        """Roughly how many values one row's prediction computes."""
        own = self.encoder.width + self.rule.cells_per_row
        return own + sum(member.work_per_row for member in self._members)

    @cached_property
    def sha256(self) -> str:
        """A hash of what the model predicts with. Saved models carry it: it must never change."""
        if isinstance(self.rule, Vote):
            header: list[object] = [self.classes, "Vote", [m.sha256 for m in self._members]]
            return hashlib.sha256(json.dumps(header).encode()).hexdigest()
        arrays = [getattr(self.rule, field.name) for field in fields(self.rule)]
        header = [
            self.classes,
            [[n.column, None if n.fill is None else n.fill.hex()] for n in self.encoder.numbers],
            self.encoder.missing_flags,
            [[category.column, category.levels] for category in self.encoder.categories],
            type(self.rule).__name__,
            [array.size for array in arrays],
        ]
        digest = hashlib.sha256(json.dumps(header).encode())
        for array in arrays:
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()

    def levels(self, column: str) -> set[str]:
        """The values of a categorical column that it tells apart."""
        encoders = [self.encoder, *(member.encoder for member in self._members)]
        return {v for e in encoders for c in e.categories if c.column == column for v in c.levels}

    def check_columns(self, available: Mapping[str, Kind]) -> None:
        lacking = [
            f"{name[:80]!r} ({kind})"
            for name, kind in self.columns.items()
            if available.get(name) not in (kind, Kind.EMPTY)
        ]
        if lacking:
            raise InputError(
                f"The model reads columns that the table lacks: {listing(lacking)}. "
                "Use a table with the columns that the model was trained on."
            )

    def predict(self, features: Features) -> Coded:
        step = max(1, _CELLS_AT_ONCE // (self.encoder.width + self.rule.cells_per_row))
        codes = np.zeros(len(features), dtype=np.int32)
        for start in range(0, len(features), step):
            codes[start : start + step] = self._scores(features[start : start + step]).argmax(
                axis=1
            )
        return Coded(self.classes, codes)

    def mistakes(self, rows: Rows) -> Bools:
        """Which rows it gets wrong. A row of a class that it has never seen is one of them."""
        predicted = self.predict(rows.features).codes
        return np.not_equal(predicted, rows.labels.codes_in(self.classes))

    @property
    def _members(self) -> tuple["Model", ...]:
        return self.rule.members if isinstance(self.rule, Vote) else ()

    def _scores(self, features: Features) -> Floats:
        if isinstance(self.rule, Vote):
            return self.rule.count(features, self.classes)
        return self.rule.scores(self.encoder.encode(features))
