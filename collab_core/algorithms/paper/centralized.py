"""Algorithm 2, Centralized Learning (Theorem 3.2).

Players are grouped by how many models have failed them, and each new model must suit every group.
So few players fail often, and a majority vote serves them all.
"""

import math
from collections.abc import Mapping, Sequence

from collab_core.algorithms.paper.constants import Constants, Learned, Players, uniform
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps

BAD_SHARE = 0.4  # of the rounds; below it, a vote has at most 6 times its good members' error


def algorithm_2(
    constants: Constants, players: Players, epsilon: float, delta: float
) -> Steps[Learned]:
    t = max(1, math.ceil(2.5 * math.log(len(players), 8 / 7)))
    epsilon_prime = epsilon / 6
    counters = dict.fromkeys(players, 0)  # alpha_i
    voters = []
    for _ in range(t):
        groups = [[i for i in players if counters[i] == c] for c in sorted(set(counters.values()))]
        mixtures = [uniform(group) for group in groups]  # one for each N_c that is not empty
        f = yield from constants.learn(mixtures, epsilon_prime / 16, delta / (2 * t**2))
        good = yield from constants.test(f, players, epsilon_prime, delta / (2 * t))  # G_r
        counters = {i: counters[i] + (i not in good) for i in players}
        voters.append(f)
        if (yield from constants.can_stop(voters)):
            break
    return majority_vote(voters, counters)


def majority_vote(voters: Sequence[Model], failures: Mapping[str, int]) -> Learned:
    proven = {i for i, count in failures.items() if count < BAD_SHARE * len(voters)}
    return Learned(dict.fromkeys(failures, Model.vote(voters)), proven)
