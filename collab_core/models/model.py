"""A model: the outcome that it predicts, an encoder of columns, and a rule that gives scores."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from collab_core.base.errors import InputError, listing, require
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import (
    Bools,
    Coded,
    Features,
    Floats,
    Kind,
    Measured,
    Rows,
)
from collab_core.models.encoder import Encoder
from collab_core.models.rules import Linear, Rule, Trees
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.numbers import Numbers
from collab_core.outcomes.outcome import Outcome, joint_outcome

_CELLS_AT_ONCE = 500_000  # bounds the memory of a prediction
_MAX_VOTERS = 1_000


@dataclass(frozen=True, eq=False)
class Vote:
    """A rule made of whole models, each with its own encoder."""

    members: tuple["Model", ...]

    @property
    def candidates(self) -> Classes:
        """The classes that some member may vote for."""
        return joint_outcome(member.outcome for member in self.members).as_classes()

    @property
    def cells_per_row(self) -> int:
        return self.candidates.width

    def check(self, encoder: Encoder, scores: int) -> None:
        require(0 < len(self.members) <= _MAX_VOTERS, f"a vote needs 1 to {_MAX_VOTERS:,} members")
        require(not any(isinstance(m.rule, Vote) for m in self.members), "a vote holds a vote")
        require(not encoder.width, "a vote has inputs of its own")

    def count(self, outcome: Outcome, predict: Callable[["Model"], Coded]) -> Floats:
        """Each row's votes for each class, from what each member `predict`s."""
        ballots = (outcome.truth(predict(member))[:, None] for member in self.members)
        return np.asarray(sum(its == np.arange(outcome.width) for its in ballots), dtype=float)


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

    def check(self, encoder: Encoder, scores: int) -> None:
        require(len(self.bias) == scores, "its bias does not match its classes")


@dataclass(frozen=True, eq=False)
class Model:
    """A model as plain data. It is checked when it is made, so one that exists is safe to run.

    Within a run, every model matches names exactly. Only a finished one may ignore their `case`.
    """

    outcome: Outcome
    encoder: Encoder
    rule: Rule | Vote | Opaque
    case: LetterCase = LetterCase.MATCHED

    def __post_init__(self) -> None:
        self.outcome.check()
        self.rule.check(self.encoder, self.outcome.width)
        for member in self._members:
            require(type(self.outcome) is type(member.outcome) is Classes, "only classes can vote")
            knows_its_classes = set(member.outcome.names) <= set(self.outcome.names)
            require(knows_its_classes, "a voter has an unknown class")
            require(member.columns.items() <= self.columns.items(), "voters disagree on a column")
            require(not member.case.is_ignored, "a voter has its own rule for letter case")
        self.exact  # noqa: B018 - making it checks that no two names have one key

    @classmethod
    def constant(cls, label: str) -> "Model":
        return cls(Classes((label,)), Encoder(), Linear(np.zeros((1, 0)), np.zeros(1)))

    @classmethod
    def vote(cls, members: Sequence["Model"]) -> "Model":
        rule = Vote(tuple(members))
        return members[0] if len(members) == 1 else cls(rule.candidates, Encoder(), rule)

    @cached_property
    def columns(self) -> Mapping[str, Kind]:
        """The columns that it reads."""
        if isinstance(self.rule, Opaque):
            return self.rule.columns
        return self.encoder.columns | {n: k for m in self._members for n, k in m.columns.items()}

    @cached_property
    def sha256(self) -> str:
        """A hash of what the model predicts with. Saved models carry it: it must never change."""
        if self.case.is_ignored:
            return self.case.model_hash(self.exact.sha256)
        if isinstance(self.rule, Opaque):
            return hashlib.sha256(self.rule.token.encode() + self.rule.bias.tobytes()).hexdigest()
        if isinstance(self.rule, Vote):
            header: list[object] = [
                self.outcome.identity,
                "Vote",
                [m.sha256 for m in self._members],
            ]
            return hashlib.sha256(json.dumps(header).encode()).hexdigest()
        arrays = [getattr(self.rule, name) for name in self.rule.ARRAYS]
        header = [
            self.outcome.identity,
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
        return Model(self.outcome.respelled(label), self.encoder.respelled(column, level), rule)

    def shifted(self, shifts: Floats) -> "Model":
        """The model with these added to its scores, which moves its thresholds."""
        if not shifts.any() or isinstance(self.rule, Vote):
            return self
        return replace(self, rule=replace(self.rule, bias=self.rule.bias + shifts))

    def with_widths(self, widths: Rule) -> "Model":
        """This model of a number, with intervals. The second score of `widths` is theirs."""
        own, outcome = self.rule, self.outcome
        assert isinstance(outcome, Numbers)
        rule: Rule
        if isinstance(own, Linear) and isinstance(widths, Linear):
            weights = np.vstack([own.weights, widths.weights[1:]])
            rule = Linear(weights, np.append(own.bias, widths.bias[1:]))
        else:
            assert isinstance(own, Trees)
            assert isinstance(widths, Trees)
            rule = replace(own, bias=np.append(own.bias, 0)) + widths
        return replace(self, outcome=outcome.with_intervals(), rule=rule)

    def check_columns(self, available: Mapping[str, Kind]) -> None:
        available = self.case.columns(available) if self.case.is_ignored else available
        lacking = [
            f"{name[:80]!r} ({kind})"
            for name, kind in self.exact.columns.items()
            if available.get(name) not in (kind, Kind.EMPTY)
        ]
        if lacking:
            raise InputError(
                f"The model reads columns that the table lacks: {listing(lacking)}. "
                "Use a table with the columns that the model was trained on. If it has them, "
                "read them as it did, with --categorical or --include."
            )

    def inputs(self, features: Features) -> Floats:
        return self.exact.encoder.encode(self.case.features(features))

    def scores(self, features: Features) -> Floats:
        """A line for each row, and a column for each of the outcome's names."""
        features = self.case.features(features)
        step = max(1, _CELLS_AT_ONCE // (self.encoder.width + self.rule.cells_per_row))
        if 0 < len(features) <= step:
            return self.exact._scores(features)
        scores = np.empty((len(features), self.outcome.width))
        for start in range(0, len(features), step):
            scores[start : start + step] = self.exact._scores(features[start : start + step])
        return scores

    def predict(self, features: Features) -> Coded:
        parts = [
            self.outcome.predictions(self.scores(features[at])) for at in self._parts(features)
        ]
        codes = np.concatenate([part.codes for part in parts])
        if isinstance(parts[0], Measured):
            return Coded.concat(parts)
        return replace(parts[0], codes=codes)

    def failures(self, rows: Rows) -> Bools:
        """Which rows it gets wrong."""
        outcome, features = self.exact.outcome, rows.features
        truth = outcome.truth(self.case.cells(rows.labels))
        parts = (outcome.failures(self.scores(features[at]), truth[at]) for at in self._parts(rows))
        return np.concatenate(list(parts))

    @property
    def exact(self) -> "Model":
        """The model that does this one's work on the keys of names."""
        return self._on_keys if self.case.is_ignored else self

    @cached_property
    def _on_keys(self) -> "Model":
        key = self.case.key
        return self.respelled(key, lambda _, level: key(level), key)

    def _parts(self, rows: Sized) -> list[slice]:
        """With many classes, the scores of all the rows at once might not fit in memory."""
        step = max(1, _CELLS_AT_ONCE // self.outcome.width)
        return [slice(start, start + step) for start in range(0, max(1, len(rows)), step)]

    @property
    def _members(self) -> tuple["Model", ...]:
        return self.rule.members if isinstance(self.rule, Vote) else ()

    def _scores(self, features: Features) -> Floats:
        if isinstance(self.rule, Vote):
            return self.rule.count(self.outcome, lambda member: member.predict(features))
        if isinstance(self.rule, Opaque):
            return self.rule.score(features) + self.rule.bias
        return self.rule.scores(self.encoder.encode(features))
