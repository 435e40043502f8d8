"""From a request for a sum to the reply that leaves. No statistic has any other way out.

Invariants:
- with a privacy budget, every cell has noise that every row of the request has paid for;
- a reply with noise or masks, or to a monitor, is stored with its cost before it leaves;
- a repeat gets the stored reply, so noise cannot be averaged away, nor a mask used twice.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.data.letter_case import LetterCase
from collab_core.data.rows import Ints, Rows
from collab_core.data.site_input import with_site
from collab_core.protocol.policy import DP_DELTA, DP_EPSILON, Policy
from collab_core.protocol.queries import Request
from collab_core.protocol.statistics.summing import Summer
from collab_core.protocol.sums import ALL_ROWS, RunKey, Sum, decode_cells, encode_cells
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Entry, Ledger
from collab_core.site.release.budget import PrivacyBudget
from collab_core.site.release.noise import Noise
from collab_core.site.streams import Stream

if TYPE_CHECKING:
    from collab_core.site.release.masks import Masks

# Values to compute, at a site with noise. They bound how far a request could magnify small
# differences in time between rows.
_MOST_WORK_A_ROW, _MOST_WORK = 10**6, 2 * 10**10


class Release:
    """A site's sums, with its budget, its noise and its masks."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        policy: Policy,
        ledger: Ledger,
        noise: Noise,
        masks: "Masks | None",
    ) -> None:
        self.budget: PrivacyBudget | None = None
        if policy.adds_noise(policy.share):
            self.budget = PrivacyBudget(
                policy.dp_epsilon or DP_EPSILON, policy.dp_delta or DP_DELTA, ledger
            )
        self._summers = {
            case: Summer(partial(self._read, case), steady=bool(self.budget)) for case in LetterCase
        }
        self._stream = stream
        self._name, self._block = name, policy.min_batch
        self._ledger, self._noise, self._masks = ledger, noise, masks

    def run_key(self, run_id: str, caller: str) -> RunKey:
        """The secret behind it stays in the ledger until the run is finished."""
        if self._masks is None:
            raise InputError("This site has no --peers. Ask it for no key.")
        entry = Entry(run_id, Action.JOIN, range(0), who=caller)
        if not self._ledger.first(entry):
            self._ledger.record(replace(entry, reply=self._masks.new_run_secret()))
        return self._masks.run_key(run_id, self._run_secret(run_id))

    def prepared(self, entry: Entry, request: Request, query: Sum) -> Entry:
        """The entry, with its cost and its reply if that must be stored. Or a refusal."""
        if self.budget:
            self._check_private(query, len(entry.rows))
            entry = replace(entry, note={**entry.note, **self.budget.price(query, entry.rows)})
        # A monitor may ask again when the table has changed.
        if not (query.scale or query.roster or query.action is Action.WATCH):
            return entry
        mask: Ints | int = 0
        if query.roster:
            secret = self._run_secret(entry.run_id)
            assert self._masks is not None
            mask = self._masks.mask(request, query.roster, secret, query.statistic.size)
        cells = self._exact(entry, query, request.case)
        noisy = self._noise.add(cells, query.scale) if query.scale else cells
        return replace(entry, reply=encode_cells(noisy + mask))

    def reply(self, entry: Entry, query: Sum, case: LetterCase) -> Ints:
        """To a request that the ledger has recorded."""
        if entry.reply:
            return decode_cells(entry.reply, query.statistic)
        if self.budget:  # it was first answered while the owner allowed exact sums
            raise _needs_noise()
        return self._exact(entry, query, case)

    def _exact(self, entry: Entry, query: Sum, case: LetterCase) -> Ints:
        places = np.asarray(entry.rows, dtype=np.int64)
        if query.fold != ALL_ROWS:
            places = places[query.fold.of(len(places), self._block, self._name)]
        return self._summers[case].sum(query.statistic, places)

    def _read(self, case: LetterCase, places: Ints) -> Rows:
        rows = with_site(self._stream.read(places), self._name)
        # Under a budget, the table's other rows, and so their rare categories, must take no time.
        return case.rows(rows.compact() if self.budget else rows)

    def _run_secret(self, run_id: str) -> bytes:
        joined = self._ledger.first(Entry(run_id, Action.JOIN, range(0)))
        if joined is None or self._masks is None:
            raise RefusalError(
                Reason.NOT_ALLOWED,
                "This site has no key for this run's masks. If it was restarted without its "
                "--peers, put them back. Otherwise start a new run.",
            )
        return joined.reply

    def _check_private(self, query: Sum, rows: int) -> None:
        if not query.scale:
            raise _needs_noise()
        work = query.statistic.work_per_row
        if work > _MOST_WORK_A_ROW or work * rows > _MOST_WORK:
            raise RefusalError(
                Reason.TOO_LARGE,
                "That is more work than a site with noise does for one request. Use a smaller "
                "model, or fewer rows with --budget.",
            )


def _needs_noise() -> RefusalError:
    return RefusalError(
        Reason.NOT_ALLOWED,
        "This site answers only with noise. If its owner has left out --exact-sums since this run "
        "began, start a new run.",
    )
