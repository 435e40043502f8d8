"""Each row's budget of differential privacy, for the life of the ledger.

Costs are in rho, the measure of zero-concentrated privacy, which adds up also when each query is
chosen from earlier replies. Whether a row can pay never depends on its cells.
"""

import numpy as np

from collab_core.base.errors import Reason, RefusalError
from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.rows import Bools, Floats, Ints
from collab_core.protocol.policy import LEAST_COST, LEAST_USEFUL, Privacy
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import PrivacyUsed
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.release.noise import dp_epsilon_of, rho_within

_ROUNDED_UP = 1 + 1e-9  # far more than floating point, or a sum of discrete noises, can lose


class PrivacyBudget:
    """What each row has paid, from a ledger's entries."""

    def __init__(self, dp_epsilon: float, dp_delta: float, ledger: Ledger) -> None:
        self._dp_epsilon, self._dp_delta = dp_epsilon, dp_delta
        self._rho = rho_within(dp_epsilon, dp_delta)
        self._forfeited = ledger.forfeited
        self._paid = np.zeros((2, 0))  # with honest peers, and if they all collude
        self._is_partial = False
        for entry in ledger.history:
            self.enter(entry)

    def price(self, query: Sum, rows: range | Ints) -> dict[str, float]:
        """The note for a ledger entry, or a refusal if some of its rows cannot pay."""
        alone = (query.statistic.sensitivity / query.scale) ** 2 / 2 * _ROUNDED_UP
        cost = max(alone / query.honest, LEAST_COST * self._rho)
        most_paid = self._of(rows)[0].max(initial=-np.inf)
        if most_paid + cost > self._rho or (len(rows) and bitset_of(rows) & self._forfeited):
            raise RefusalError(
                Reason.PRIVACY_LIMIT,
                f"That would take some of these rows past dp-epsilon {self._dp_epsilon:g}, which "
                "is for the ledger's life. Start a new run, with a lower --spend.",
            )
        return {"cost": cost, "alone": max(alone, cost)}

    def enter(self, entry: Entry) -> None:
        if "cost" in entry.note:
            cost = entry.note["cost"]
            after = self._of(entry.rows) + np.array([[cost], [entry.note.get("alone", cost)]])
            self._paid[:, np.asarray(entry.rows, dtype=np.int64)] = np.nextafter(after, np.inf)
        elif entry.action.is_query:
            self._is_partial = True

    def spent_rows(self, size: int) -> Bools:
        """Which of the first so many rows have too little left to be worth asking about."""
        is_low = self._of(range(size))[0] > (1 - LEAST_USEFUL) * self._rho
        return np.asarray(is_low | mask_of(self._forfeited, size))

    def left(self, size: int) -> Floats:
        """What each of the first so many rows has left, in rho."""
        return np.where(mask_of(self._forfeited, size), 0, self._rho - self._of(range(size))[0])

    def can_pay(self, share: float, size: int) -> Bools:
        """Which of them have that share of a whole budget."""
        return self.left(size) >= share * self._rho

    def privacy(self, rows: Ints | None) -> Privacy:
        """As a site tells it of these rows. An endless one has None, and leaves no row out."""
        paid, spent = self._paid[0], np.zeros(0, dtype=bool)
        if rows is not None:
            spent = self.spent_rows(int(rows.max(initial=-1)) + 1)[rows]
            is_used_up = len(rows) and spent.all()
            paid = np.array([self._rho]) if is_used_up else self._of(rows)[0][~spent]
        left = max(0.0, self._rho - float(paid.max(initial=0)))
        budget = self._dp_epsilon, self._dp_delta, self._rho
        return Privacy(*budget, left, int(spent.sum()), self._is_partial)

    def used(self, rows: Ints | None) -> PrivacyUsed:
        most = self._paid.max(axis=1, initial=0).tolist()
        spent, colluding = (dp_epsilon_of(rho, self._dp_delta) for rho in most)
        return PrivacyUsed(spent, max(spent, colluding), self.privacy(rows).rho_left / self._rho)

    def _of(self, rows: range | Ints) -> Floats:
        places = np.asarray(rows, dtype=np.int64)
        if (lacking := int(places.max(initial=-1)) + 1 - self._paid.shape[1]) > 0:
            self._paid = np.pad(self._paid, ((0, 0), (0, lacking)))
        return self._paid[:, places]
