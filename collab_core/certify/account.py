"""The run's allowance of failure probability."""

from dataclasses import dataclass
from fractions import Fraction


class OverdrawnError(RuntimeError):
    """A claim asked for more of delta than is left. This is a bug in the algorithm."""


@dataclass(frozen=True)
class Spend:
    """The part of delta that one claim took."""

    claim: str
    sites: tuple[str, ...]
    alpha: float


class DeltaAccount:
    """An append-only list of spends that never add up to more than delta."""

    def __init__(self, delta: float) -> None:
        self._left = Fraction(delta)  # exact, so rounding can never overdraw it
        self._spends: list[Spend] = []

    @property
    def spends(self) -> tuple[Spend, ...]:
        return tuple(self._spends)

    @property
    def left(self) -> float:
        """Just under what remains, so that any split of it in floating point can be spent."""
        return float(self._left) * (1 - 1e-12)

    def spend(self, claim: str, sites: tuple[str, ...], alpha: float) -> None:
        if not 0 < alpha <= self._left:
            raise OverdrawnError(f"cannot spend {alpha} with {float(self._left)} left")
        self._left -= Fraction(alpha)
        self._spends.append(Spend(claim, sites, alpha))
