"""A logistic model's inputs and their scaling, chosen from moments alone."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from collab_core.data.rows import Floats
from collab_core.learners.encoding import useful_levels
from collab_core.learners.logistic.penalty import indicator_scale
from collab_core.models.encoder import Encoder, HingeInput, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Linear
from collab_core.protocol.sums.logistic import MAX_WEIGHTS, Point, free_classes
from collab_core.protocol.sums.moments import Moments

# In standard deviations from the mean. Quantiles would be cells' values, which may not leave.
KNOTS = (-1.0, -0.4, 0.2, 1.2)


@dataclass(frozen=True, eq=False)
class Design:
    """A fit's inputs. Its weights are a row for each free class: the scaled inputs, then a bias."""

    class_counts: dict[str, int]
    encoder: Encoder
    centre: Floats
    scale: Floats

    @property
    def is_constant(self) -> bool:
        return len(self.class_counts) == 1 or not self.encoder.width

    @property
    def commonest(self) -> str:
        return max(self.class_counts, key=self.class_counts.__getitem__)

    @property
    def shape(self) -> tuple[int, int]:
        return free_classes(len(self.class_counts)), self.encoder.width + 1

    @property
    def names(self) -> list[tuple[str, str]]:
        """Of its inputs and bias. They outlast a change of scaling, and so of knots."""
        plain = self.encoder.names[: self.encoder.width - len(self.encoder.hinges)]
        knots = [(h.column, f"knot {i % len(KNOTS)}") for i, h in enumerate(self.encoder.hinges)]
        return [*plain, *knots, ("", "bias")]

    def point(self, weights: Floats) -> Point:
        return Point(self._linear(weights[:, :-1], weights[:, -1]), self.centre, self.scale)

    def model(self, weights: Floats) -> Model:
        unscaled = weights[:, :-1] / self.scale
        return self._linear(unscaled, weights[:, -1] - unscaled @ self.centre)

    def _linear(self, weights: Floats, bias: Floats) -> Model:
        return Model(tuple(self.class_counts), self.encoder, Linear.of(weights.copy(), bias.copy()))


def design_from(moments: Moments, *, bends: bool, most_inputs: int = MAX_WEIGHTS) -> Design:
    """The inputs that these moments call for. With `bends`, numeric columns get a linear spline."""
    classes, rows = dict(sorted(moments.classes.items())), moments.summed
    numbers, flags, hinges = {}, {}, {}  # each input's centre and scale
    for name, moment in sorted(moments.numeric.items()):
        among = max(moment.count, rows - moments.suppressed.get(name, 0))
        spread, present = math.sqrt(moment.squares / among), moment.count / among
        if spread > 1e-12 * abs(moment.mean):
            numbers[NumberInput(name, moment.mean)] = (moment.mean, spread)
            for knot in KNOTS if bends and not moment.has_two_values else ():
                # Its mean if the column were normal. Any centre gives the same fit.
                above = math.exp(-(knot**2) / 2) / math.sqrt(2 * math.pi) - knot * ndtr(-knot)
                hinges[HingeInput(name, moment.mean + knot * spread)] = (above * spread, spread)
        if 0 < present < 1:
            flags[name] = (1 - present, indicator_scale(present))
    room = (
        min(most_inputs, MAX_WEIGHTS // free_classes(len(classes)))
        - 1
        - len(numbers)
        - len(flags)
        - len(hinges)
    )
    kept = useful_levels(moments, max(0, room))
    shares = [
        moments.categories[c.column][v] / max(1, rows - moments.suppressed.get(c.column, 0))
        for c in kept
        for v in c.levels
    ]
    levels = [(share, indicator_scale(share)) for share in shares]
    scaling = np.array([*numbers.values(), *flags.values(), *levels, *hinges.values()])
    encoder = Encoder(tuple(numbers), tuple(flags), kept, tuple(hinges))
    return Design(classes, encoder, *scaling.reshape(-1, 2).T)
