"""Algorithm 1, Personalized Learning (Theorem 3.1).

A model that is good on the uniform mixture is good for more than half of its players. They keep
it, and the rest go round again.
"""

import math

from collab_core.algorithms.paper.constants import Constants, Learned, Players, uniform
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps


def algorithm_1(
    constants: Constants, players: Players, epsilon: float, delta: float
) -> Steps[Learned]:
    rounds = max(1, math.ceil(math.log2(len(players))))
    delta_prime = delta / (2 * rounds)
    remaining = list(players)  # N_r
    models: dict[str, Model] = {}
    for _ in range(rounds):
        f = yield from constants.learn([uniform(remaining)], epsilon / 4, delta_prime)
        good = yield from constants.test(f, remaining, epsilon, delta_prime)  # G_r
        models |= dict.fromkeys(remaining, f)
        remaining = [i for i in remaining if i not in good]
        if not remaining:
            break
    return Learned(models, proven=set(players) - set(remaining))
