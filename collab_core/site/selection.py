"""Which rows a run may train on, and which it may test on.

A test needs rows that no run has touched, and they must be a fair sample of those that its claim
is about. Untouched rows need not be one: if runs have used up half of an old cohort, a new one has
more than its share of them. So runs take rows in the order of their random keys, and a test gets
only those beyond the highest key that has been touched. Every cohort and day has its share of
those. All other rows outside the reserve are spare, and training takes them first.

A claim's rows are chosen by when they arrived, and never by when they got their labels. Labels that
come late are no random sample.
"""

from dataclasses import dataclass, replace

import numpy as np

from collab_core.data.bitsets import bitset_of, mask_of
from collab_core.data.days import Period
from collab_core.data.rows import Bools, Floats, Ints
from collab_core.protocol.scope import Cohort, Scope, Stock, Supply, Use, scope_of
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Ledger
from collab_core.site.release.budget import PrivacyBudget
from collab_core.site.roll import Roll

_USUAL_DELTA = 0.05  # for a run whose ledger entries do not say
# Rows that have little privacy left raise the noise for all. They are left out if a total then has
# this many times the signal. Higher: more rows are reused, with more noise.
_WORTH_LEAVING_OUT = 2.0
_FEW_LEFT_OUT = 0.005  # of a claim's rows: the most of an error rate that they can hide


@dataclass(frozen=True, eq=False)
class Selected:
    """A scope's rows, each kind in the order in which a run gets them."""

    spare: Ints
    fair: Ints


class Selector:
    """Reads a roll in the light of its ledger. It changes neither."""

    def __init__(self, roll: Roll, ledger: Ledger, budget: PrivacyBudget | None) -> None:
        self._roll, self._ledger, self._budget = roll, ledger, budget

    def pinned(self, scope: Scope, block: int) -> tuple[Scope, Selected]:
        """The scope with all that the site decides, and its rows. Spare ones fill whole blocks."""
        scope = replace(scope, cohorts=len(self._roll.times), least_left=0.0)
        if scope.claim_cohort is None or scope.claim_cohort >= len(self._roll.times):
            scope = replace(scope, claim_cohort=self._best_claim(scope))
        scope = replace(scope, claim_cohort=self._after_any_hole(scope))
        scope = replace(scope, least_left=self._least_left(self.rows(scope)))
        rows = self.rows(scope)
        spare = len(rows.spare) // block * block
        return replace(scope, spare=spare), Selected(rows.spare[:spare], rows.fair)

    def rows(self, scope: Scope) -> Selected:
        roll, ledger = self._roll, self._ledger
        fair = self._fair(scope)
        others = self._inside(scope) & roll.is_open & ~fair & self._can_train(scope)
        others &= not scope.untouched_only
        # Rows that have said the most come first, so that a rerun discloses the least.
        released, asked = self._mask(ledger.released), self._mask(ledger.asked)
        written_off = self._mask(ledger.written_off)
        tiers = [released, asked & ~released, ~asked & ~written_off, ~asked & written_off]

        def in_order(rows: Bools) -> Ints:
            return np.concatenate([roll.shuffled(rows & tier) for tier in tiers])

        if not scope.is_split:
            return Selected(in_order(others), roll.shuffled(fair))
        is_later = roll.from_day(scope.test_from)
        for_estimates = in_order(others & is_later & (scope.use is Use.DRAFT))
        return Selected(in_order(others & ~is_later), np.append(for_estimates, roll.shuffled(fair)))

    def supply(self, scope: Scope) -> Supply:
        inside, claimed = self._inside(scope), self._claimed(scope)
        trains = inside & ~self._roll.from_day(scope.test_from) if scope.is_split else inside
        deltas = self._earlier_deltas(bitset_of(np.flatnonzero(claimed)))
        claimed &= ~self._mask(self._ledger.written_off & ~self._ledger.asked)
        periods = self._period(trains), self._period(claimed)
        return Supply(scope, int(claimed.sum()), *periods, len(deltas), sum(deltas))

    def stock(self) -> Stock:
        roll, ledger = self._roll, self._ledger
        usable, size = roll.is_usable, len(roll.times)
        untouched = usable & ~self._mask(ledger.touched)
        testable = self._fair(Scope(claim_cohort=self._best_claim(Scope())))
        counts = usable, untouched & roll.is_open, testable, untouched & ~roll.is_open
        rows, written_off = (
            np.bincount(roll.arrivals[among], minlength=size).tolist()
            for among in (usable, usable & self._mask(ledger.written_off))
        )
        days = np.unique([] if roll.days is None else roll.days[usable], return_counts=True)
        total, left, fair, reserve = (int(among.sum()) for among in counts)
        cohorts = tuple(map(Cohort, roll.times, rows, written_off))
        by_day = dict(zip(days[0].tolist(), days[1].tolist(), strict=True))
        return Stock(total, left, fair, reserve, cohorts, by_day, roll.days is not None)

    def _inside(self, scope: Scope) -> Bools:
        roll = self._roll
        in_cohorts = (scope.first_cohort <= roll.arrivals) & (roll.cohorts < self._last(scope))
        return np.asarray(roll.is_usable & in_cohorts & roll.from_day(scope.first_day))

    def _claimed(self, scope: Scope) -> Bools:
        is_new_enough = self._roll.arrivals >= (scope.claim_cohort or 0)
        claimed = self._inside(scope) & is_new_enough & self._roll.from_day(scope.test_from)
        is_too_late = scope.last_day is not None and self._roll.from_day(scope.last_day + 1)
        return np.asarray(claimed & np.logical_not(is_too_late))

    def _fair(self, scope: Scope) -> Bools:
        keys, claimed = self._roll.keys, self._claimed(scope)
        highest = keys[self._marks(scope)].max(initial=-1)
        return np.asarray(claimed & (keys > highest) & self._may_test(scope))

    def _may_test(self, scope: Scope) -> Bools:
        is_allowed = self._roll.is_open | (scope.use is Use.SIGN_OFF)
        return is_allowed & ~self._mask(self._ledger.touched)

    def _marks(self, scope: Scope) -> Bools:
        """The touched rows that show how far a claim's shuffle is used."""
        roll, among = self._roll, self._claimed(scope)
        # A row that has left has no day.
        if scope.first_day is None and scope.last_day is None and not scope.is_split:
            first = max(scope.first_cohort, scope.claim_cohort or 0)
            among |= ~roll.is_served & (first <= roll.arrivals) & (roll.cohorts < self._last(scope))
        return among & self._mask(self._ledger.asked & ~self._ledger.written_off)

    def _last(self, scope: Scope) -> int:
        known = len(self._roll.times)
        return known if scope.cohorts is None else min(known, scope.cohorts)

    def _best_claim(self, scope: Scope) -> int:
        """The cohort from which on the most rows can test. Old cohorts may be used up."""
        roll, scope = self._roll, replace(scope, claim_cohort=0)
        marked, highest = self._marks(scope), np.full(len(roll.times), -1.0)
        np.maximum.at(highest, roll.arrivals[marked], roll.keys[marked])
        highest = np.maximum.accumulate(highest[::-1])[::-1]
        free = self._claimed(scope) & self._may_test(scope)
        keys, cohorts = roll.keys[free], roll.arrivals[free]
        # Leaving a cohort out can help only if it lowers the highest key.
        firsts = np.flatnonzero(np.diff(highest, prepend=np.inf)).tolist()
        return int(max(firsts, key=lambda c: np.sum((cohorts >= c) & (keys > highest[c]))))

    def _after_any_hole(self, scope: Scope) -> int:
        """The claim's first cohort, moved past any whose written-off rows could hide a drift."""
        arrivals, claimed = self._roll.arrivals, self._claimed(scope)
        is_lost = claimed & self._mask(self._ledger.written_off & ~self._ledger.asked)
        is_hole = is_lost & (arrivals < arrivals[claimed & ~is_lost].max(initial=0))
        if is_hole.sum() <= _FEW_LEFT_OUT * claimed.sum():
            return scope.claim_cohort or 0
        return int(arrivals[is_hole].max()) + 1

    def _can_train(self, scope: Scope) -> Bools:
        roll = self._roll
        able = np.ones(len(roll), dtype=bool)
        if self._budget:
            able = ~self._budget.spent_rows(len(roll)) & (self._left >= scope.least_left)
        # With labels on demand, only rows that have them, and that no model chose, are free.
        return able & self._mask(self._ledger.labelled_at_random) if roll.on_demand else able

    def _least_left(self, rows: Selected) -> float:
        if self._budget is None or not len(rows.spare):
            return 0.0
        left = np.sort(self._left[np.append(rows.spare, rows.fair)])
        signals = np.arange(len(left), 0, -1) * np.sqrt(left)
        is_worth_it = signals.max() > _WORTH_LEAVING_OUT * signals[0]
        return float(left[signals.argmax()]) if is_worth_it else 0.0

    def _earlier_deltas(self, claimed: int) -> list[float]:
        tests = (e for e in self._ledger.history if e.action in (Action.CERTIFY, Action.WEIGH))
        streams = {entry.run_id: entry.stream_id for entry in tests}
        return [
            scope_of(stream).delta or _USUAL_DELTA
            for run_id, stream in streams.items()
            if self._ledger.touched_by(run_id) & claimed
        ]

    def _period(self, rows: Bools) -> Period | None:
        if self._roll.days is None or not rows.any():
            return None
        return Period(int(self._roll.days[rows].min()), int(self._roll.days[rows].max()))

    @property
    def _left(self) -> Floats:
        assert self._budget is not None
        return self._budget.left(len(self._roll))

    def _mask(self, rows: int) -> Bools:
        return mask_of(rows, len(self._roll))
