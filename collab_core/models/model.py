"""A classifier: an encoder, a rule and the classes that it chooses among."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold
from collab_core.data.rows import (
    MAX_CLASSES,
    MISSING_CODE,
    Bools,
    Coded,
    Features,
    Floats,
    Ints,
    Kind,
    Rows,
)
from collab_core.models.encoder import Encoder, require
from collab_core.models.rules import Linear, Rule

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
class Opaque:
    """A rule that is code, such as a user's own estimator. It never leaves this process."""

    score: Callable[[Features], Floats]
    columns: Mapping[str, Kind]
    token: str  # unique to one fit, since code cannot be hashed
    bias: Floats

    @property
    def cells_per_row(self) -> int:
        return len(self.bias)

    def check(self, encoder: Encoder, classes: int) -> None:
        require(len(self.bias) == classes, "its bias does not match its classes")


@dataclass(frozen=True, eq=False)
class Model:
    """A classifier as plain data. It is checked when it is made, so one that exists is safe to run.

    A `caseless` model takes all spellings of a column, category or class as one.
    """

    classes: tuple[str, ...]
    encoder: Encoder
    rule: Rule | Vote | Opaque
    caseless: bool = False

    def __post_init__(self) -> None:
        require(
            0 < len(self.classes) == len(set(self.classes)) <= MAX_CLASSES,
            f"it needs 1 to {MAX_CLASSES:,} distinct classes",
        )
        self.rule.check(self.encoder, len(self.classes))
        for member in self._members:
            require(set(member.classes) <= set(self.classes), "a voter has an unknown class")
            require(member.columns.items() <= self.columns.items(), "voters disagree on a column")
            require(not member.caseless, "a voter has its own rule for letter case")
        if self.caseless:
            self.exact  # noqa: B018 - making it checks that no two names fold into one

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
        if isinstance(self.rule, Opaque):
            return self.rule.columns
        return self.encoder.columns | {n: k for m in self._members for n, k in m.columns.items()}

    @cached_property
    def sha256(self) -> str:
        """A hash of what the model predicts with. Saved models carry it: it must never change."""
        if self.caseless:
            return hashlib.sha256(f"caseless {self.exact.sha256}".encode()).hexdigest()
        if isinstance(self.rule, Opaque):
            return hashlib.sha256(self.rule.token.encode() + self.rule.bias.tobytes()).hexdigest()
        if isinstance(self.rule, Vote):
            header: list[object] = [self.classes, "Vote", [m.sha256 for m in self._members]]
            return hashlib.sha256(json.dumps(header).encode()).hexdigest()
        arrays = [getattr(self.rule, name) for name in self.rule.ARRAYS]
        header = [
            self.classes,
            [[n.column, None if n.fill is None else n.fill.hex()] for n in self.encoder.numbers],
            self.encoder.missing_flags,
            [[category.column, category.levels] for category in self.encoder.categories],
            self.rule.NAME,
            [array.size for array in arrays],
        ]
        header += [[hinge.column, hinge.knot.hex()] for hinge in self.encoder.hinges]
        digest = hashlib.sha256(json.dumps(header).encode())
        for array in arrays:
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()

    def levels(self, column: str) -> set[str]:
        """The values of a categorical column that it tells apart."""
        encoders = [self.encoder, *(member.encoder for member in self._members)]
        return {v for e in encoders for c in e.categories if c.column == column for v in c.levels}

    def respelled(
        self,
        column: Callable[[str], str],
        level: Callable[[str, str], str],
        label: Callable[[str], str],
    ) -> "Model":
        rule = self.rule
        if isinstance(rule, Vote):
            rule = Vote(tuple(member.respelled(column, level, label) for member in rule.members))
        return Model(tuple(map(label, self.classes)), self.encoder.respelled(column, level), rule)

    def shifted(self, shifts: Floats) -> "Model":
        """With these added to its classes' scores, which moves its thresholds."""
        if not shifts.any() or isinstance(self.rule, Vote):
            return self
        return replace(self, rule=replace(self.rule, bias=self.rule.bias + shifts))

    def check_columns(self, available: Mapping[str, Kind]) -> None:
        if self.caseless:
            twins = Counter(map(fold, available))
            self.exact.check_columns(
                {fold(n): k for n, k in available.items() if twins[fold(n)] == 1}
            )
            return
        lacking = [
            f"{name[:80]!r} ({kind})"
            for name, kind in self.columns.items()
            if available.get(name) not in (kind, Kind.EMPTY)
        ]
        if lacking:
            raise InputError(
                f"The model reads columns that the table lacks: {listing(lacking)}. "
                "Use a table with the columns that the model was trained on. If it has them, "
                "read them as it did, with --categorical or --include."
            )

    def inputs(self, features: Features) -> Floats:
        return self.exact.encoder.encode(features.folded() if self.caseless else features)

    def scores(self, features: Features) -> Floats:
        """A column for each class."""
        exact, features = self.exact, features.folded() if self.caseless else features
        step = max(1, _CELLS_AT_ONCE // (self.encoder.width + self.rule.cells_per_row))
        if 0 < len(features) <= step:
            return exact._scores(features)
        scores = np.empty((len(features), len(self.classes)))
        for start in range(0, len(features), step):
            scores[start : start + step] = exact._scores(features[start : start + step])
        return scores

    def predict(self, features: Features) -> Coded:
        step = max(1, _CELLS_AT_ONCE // len(self.classes))
        if len(features) <= step:
            return Coded(self.classes, self.scores(features).argmax(axis=1).astype(np.int32))
        codes = np.zeros(len(features), dtype=np.int32)
        for start in range(0, len(features), step):
            codes[start : start + step] = self.scores(features[start : start + step]).argmax(axis=1)
        return Coded(self.classes, codes)

    def class_codes(self, labels: Coded) -> Ints:
        """Each label's place among the classes, or MISSING_CODE."""
        return (labels.folded() if self.caseless else labels).codes_in(self.exact.classes)

    def class_code(self, label: str | None) -> int:
        if label is None:
            return MISSING_CODE
        return int(self.class_codes(Coded((label,), np.zeros(1, dtype=np.int32)))[0])

    def mistakes(self, rows: Rows) -> Bools:
        """Which rows it gets wrong. A row of a class that it has never seen is one of them."""
        return np.not_equal(self.predict(rows.features).codes, self.class_codes(rows.labels))

    @property
    def exact(self) -> "Model":
        """The model that does this one's work on folded rows."""
        return self._folded if self.caseless else self

    @cached_property
    def ignoring_case(self) -> "Model":
        return self if self.caseless else replace(self, caseless=True)

    @cached_property
    def _folded(self) -> "Model":
        return self.respelled(fold, lambda _, level: fold(level), fold)

    @property
    def _members(self) -> tuple["Model", ...]:
        return self.rule.members if isinstance(self.rule, Vote) else ()

    def _scores(self, features: Features) -> Floats:
        if isinstance(self.rule, Vote):
            return self.rule.count(features, self.classes)
        if isinstance(self.rule, Opaque):
            return self.rule.score(features) + self.rule.bias
        return self.rule.scores(self.encoder.encode(features))
