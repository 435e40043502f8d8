"""A classifier: an encoder, a rule and the classes that it chooses among."""

import hashlib
import json
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from collab_core._data import MAX_CLASSES, Bools, Coded, Features, Rows
from collab_core._models.encoder import Encoder, require
from collab_core._models.rules import Linear, Rule

_CELLS_AT_ONCE = 500_000  # bounds the memory of a prediction


@dataclass(frozen=True, eq=False)
class Model:
    """Checked on construction, so a Model that exists is safe to run."""

    classes: tuple[str, ...]
    encoder: Encoder
    rule: Rule

    def __post_init__(self) -> None:
        require(
            0 < len(self.classes) == len(set(self.classes)) <= MAX_CLASSES,
            f"it needs 1 to {MAX_CLASSES:,} distinct classes",
        )
        self.rule.check(self.encoder, len(self.classes))

    @classmethod
    def constant(cls, label: str) -> "Model":
        return cls((label,), Encoder(), Linear(np.zeros((1, 0)), np.zeros(1)))

    @cached_property
    def sha256(self) -> str:
        """A hash of what the model predicts with. Saved models carry it: it must never change."""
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

    def predict(self, features: Features) -> Coded:
        step = max(1, _CELLS_AT_ONCE // (self.encoder.width + self.rule.cells_per_row))
        codes = np.zeros(len(features), dtype=np.int32)
        for start in range(0, len(features), step):
            inputs = self.encoder.encode(features[start : start + step])
            codes[start : start + step] = self.rule.scores(inputs).argmax(axis=1)
        return Coded(self.classes, codes)

    def mistakes(self, rows: Rows) -> Bools:
        """Which rows it gets wrong. A row of a class that it has never seen is one of them."""
        predicted = self.predict(rows.features).codes
        return np.not_equal(predicted, rows.labels.codes_in(self.classes))
