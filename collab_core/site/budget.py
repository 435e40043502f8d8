"""Sums with noise: each row's budget of differential privacy, for the life of the ledger.

Invariants:
- a request is answered only if every row that it covers can pay, whatever its cells hold;
- the reply and its cost are in the ledger entry, which is stored before the reply leaves;
- a repeat gets the stored reply, so noise cannot be averaged away.

A row pays for Laplace noise in dp-epsilon, until it first gets Gaussian noise. From then on it pays
in rho, which adds up also when each cost is chosen from earlier replies. It has spent the first
sum, plus what the second comes to.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from collab_core.base.errors import Reason, RefusalError
from collab_core.data.rows import Floats, Ints, Rows
from collab_core.protocol.policy import Privacy
from collab_core.protocol.queries import Floors, Request
from collab_core.protocol.sums.noisy import Mechanism, NoisyCells, NoisyQuery
from collab_core.protocol.sums.query import Summed
from collab_core.site.ledger import Entry
from collab_core.site.noise import Noise, cost, dp_epsilon_of, rho_within
from collab_core.site.streams import Stream

_BEYOND_ANY = 1_000  # a rho that is over every budget, and that need not be converted


class Spending:
    """What each row has paid, from the entries of a ledger."""

    def __init__(self, dp_delta: float, history: Iterable[Entry]) -> None:
        self._dp_delta = dp_delta
        self._paid = np.zeros((0, 2))  # dp-epsilon, and then rho
        for entry in history:
            self.remember(entry)

    @property
    def most(self) -> float:
        """The dp-epsilon of the row that has used the most."""
        return self._dp_epsilon(self._paid)

    def most_after(self, entry: Entry) -> float:
        return self._dp_epsilon(self._after(entry))

    def remember(self, entry: Entry) -> None:
        if "cost" in entry.note:
            after = self._after(entry)
            self._paid[np.asarray(entry.rows)] = after

    def _after(self, entry: Entry) -> Floats:
        rows, price = np.asarray(entry.rows), entry.note["cost"]
        self._paid = np.pad(self._paid, ((0, max(0, rows.max() + 1 - len(self._paid))), (0, 0)))
        paid = self._paid[rows]
        if entry.note["mechanism"] == Mechanism.GAUSSIAN:
            added = np.array([0, price])
        else:
            added = np.where(paid[:, 1:] > 0, [0, price**2 / 2], [price, 0])
        return np.asarray(np.where(added > 0, np.nextafter(paid + added, np.inf), paid))

    def _dp_epsilon(self, paid: Floats) -> float:
        # Of the rows that paid alike for Laplace noise, only the highest rho matters.
        pures = np.unique(paid[:, 0]).tolist()
        pairs = ((pure, float(paid[paid[:, 0] == pure, 1].max())) for pure in pures)
        spent = (p + (dp_epsilon_of(r, self._dp_delta) if r < _BEYOND_ANY else r) for p, r in pairs)
        return max(spent, default=0.0)


class Budget:
    """A private site's answers. `kin` are rows of people who were answered for by another row."""

    def __init__(
        self,
        stream: Stream,
        dp_epsilon: float,
        dp_delta: float,
        noise: Noise,
        history: Iterable[Entry],
        kin: Ints,
    ) -> None:
        self.privacy = Privacy(dp_epsilon, dp_delta, rho_within(dp_epsilon, dp_delta))
        self._stream, self._noise, self._kin = stream, noise, kin
        self._spending = Spending(dp_delta, ())
        self._replies: dict[str, bytes] = {}
        self._last_read: tuple[bytes, Rows] | None = None  # a fit asks about the same rows often
        for entry in history:
            self.remember(entry)

    def decide(self, entry: Entry, request: Request) -> Entry:
        """The entry, with its reply and its cost. Neither counts until it is remembered."""
        query, key = request.query, _key(entry)
        assert isinstance(query, NoisyQuery)
        if key in self._replies:
            return replace(entry, reply=self._replies[key])
        price = cost(query.mechanism, query.scale, query.sensitivity)
        entry = replace(entry, note={"mechanism": query.mechanism, "cost": price})
        is_over = self._spending.most_after(entry) > self.privacy.dp_epsilon
        if is_over or np.isin(entry.rows, self._kin).any():
            raise RefusalError(
                Reason.PRIVACY_LIMIT,
                f"That would take some of these rows past dp-epsilon {self.privacy.dp_epsilon:g}, "
                "which is for the ledger's life. Ask with more noise, or about untouched rows.",
            )
        with np.errstate(all="ignore"):  # a warning would depend on the cells
            exact = query.compute(self._read(entry), Floors()).cells
        noisy = self._noise.add(exact, query.mechanism, query.scale, key)
        return replace(entry, reply=noisy.astype("<i8").tobytes())

    def remember(self, entry: Entry) -> None:
        self._spending.remember(entry)
        if entry.reply:
            self._replies.setdefault(_key(entry), entry.reply)

    def reply(self, entry: Entry, request: Request) -> Summed[NoisyCells]:
        rows = len(request.span)
        return Summed(NoisyCells(np.frombuffer(entry.reply, "<i8")), rows, rows)

    def _read(self, entry: Entry) -> Rows:
        places = np.asarray(entry.rows).tobytes()
        if self._last_read is None or self._last_read[0] != places:
            self._last_read = places, self._stream.read(entry.rows)
        return self._last_read[1]


def _key(entry: Entry) -> str:
    rows = np.sort(entry.rows).astype("<i8").tobytes()
    return hashlib.sha256(f"{entry.model_sha256} {entry.detail}".encode() + rows).hexdigest()
