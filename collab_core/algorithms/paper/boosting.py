"""The multiplicative-weights variant that closes Section 3.2.

The paper gives no constants, so these are ours. A model with error at most epsilon'/16 on the
weighted mixture exceeds epsilon'/2 on at most 1/8 of the weight, and only those players can fail
TEST. So the total weight is at most k (9/8)^t after t rounds, and a player who failed b times has
2^b <= k (9/8)^t. The t below is the least for which that gives b < 0.4 t, as Algorithm 2 needs.
"""

import math

from collab_core.algorithms.paper.centralized import BAD_SHARE, majority_vote
from collab_core.algorithms.paper.constants import Constants, Learned, Players
from collab_core.protocol.queries import Steps


def boosting(
    constants: Constants, players: Players, epsilon: float, delta: float
) -> Steps[Learned]:
    t = math.floor(math.log2(len(players)) / (BAD_SHARE - math.log2(9 / 8))) + 1
    epsilon_prime = epsilon / 6
    failures = dict.fromkeys(players, 0)
    voters = []
    for _ in range(t):
        weights = {i: 2.0 ** failures[i] for i in players}
        f = yield from constants.learn([weights], epsilon_prime / 16, delta / (2 * t))
        good = yield from constants.test(f, players, epsilon_prime, delta / (2 * t))
        failures = {i: failures[i] + (i not in good) for i in players}
        voters.append(f)
        if (yield from constants.can_stop(voters)):
            break
    return majority_vote(voters, failures)
