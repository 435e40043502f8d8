"""The evidence of a test that labels each row with a chance that depends on the model's doubt.

Rows fall into strata by their features alone. Each multiplies the evidence by

    1 + bet * (limit - guess - picked * (mistake - guess) / chance)

whose mean is 1 + bet * (limit - error), whatever the guesses and chances are. So if the error is at
least the limit, the evidence ever reaches 1 / alpha with probability at most alpha. A picked row
that cannot be labelled counts as `limit` of a mistake, which leaves it out of the claim.
"""

from dataclasses import dataclass

import numpy as np

from collab_core.data.rows import Floats, Ints


@dataclass(frozen=True, eq=False)
class Wager:
    """It must be fixed before any row that it is applied to is seen. Arrays are by stratum."""

    limit: float
    bet: float
    guesses: Floats
    chances: Floats

    def __post_init__(self) -> None:
        are_chances = ((self.chances > 0) & (self.chances <= 1)).all()
        if not (are_chances and self.bet >= 0 and (self.bet * self.payoffs > -1).all()):
            raise ValueError("a wager needs chances in (0, 1], and must not be able to lose all")

    @property
    def payoffs(self) -> Floats:
        """What a unit bet wins, by stratum and Fate."""
        picked, mistakes = np.array([0, 1, 1, 1]), np.array([0, self.limit, 0, 1])
        guesses, chances = self.guesses[:, None], self.chances[:, None]
        return np.asarray(self.limit - guesses - picked * (mistakes - guesses) / chances)

    def log_evidence(self, counts: Ints) -> Floats:
        """The last two axes of the counts are the stratum and the Fate."""
        return np.asarray((counts * np.log1p(self.bet * self.payoffs)).sum(axis=(-2, -1)))
