"""The baseline of Section 1: enough rows from each player to learn its task alone, then one fit."""

from collab_core.algorithms.paper.constants import Constants, Learned, Players, uniform
from collab_core.protocol.queries import Steps


def naive(constants: Constants, players: Players, epsilon: float, delta: float) -> Steps[Learned]:
    f = yield from constants.learn([uniform([i]) for i in players], epsilon, delta / len(players))
    return Learned(dict.fromkeys(players, f), proven=set(players))
