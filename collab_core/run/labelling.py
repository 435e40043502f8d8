"""Labels on demand, from the coordinator's side.

At such a site a position has no row until people have been asked to label one. `RunState` has every
span filled here before it asks anything about it, so algorithms and tests need not know. They see
only that the budget counts labels in place of rows, and that a test can afford few looks.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from collab_core.data.rows import Ints
from collab_core.outcomes.classes import Classes
from collab_core.protocol.labels import AskLabels, LabelProgress
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Query, Request, Steps
from collab_core.protocol.scope import Use
from collab_core.protocol.usage import Action
from collab_core.protocol.weighing import Weigh

if TYPE_CHECKING:
    from collab_core.run.state import RunState

_ROUNDS = 10  # of asking, that a run aims to stay within
_FEWEST_LOOKS, _MOST_LOOKS = 5, 9


@dataclass(frozen=True)
class LabelBill:
    """Labels that people were asked for, and the times that they had to be waited for."""

    total: int
    rounds: int


class Labelling:
    """What a run has asked people for. It is empty, and false, if every site has its labels."""

    def __init__(self, run: "RunState") -> None:
        self._run = run
        self.progress = {
            name: LabelProgress(site.spare) for name, site in run.sites.items() if site.on_demand
        }
        self.expected: dict[str, int] = {}  # a guess at the last position that the run will need
        self._rounds = 0
        self._looked_at: Counter[str] = Counter()  # by weighted tests
        self._exhausted: set[str] = set()  # sites that could not fill all that was asked

    def __bool__(self) -> bool:
        return bool(self.progress)

    def __contains__(self, site: str) -> bool:
        return site in self.progress

    @property
    def bill(self) -> LabelBill | None:
        return LabelBill(self._asked, self._rounds) if self else None

    @property
    def charged(self) -> int:
        """What counts against the budget: labels here, and touched rows at the other sites."""
        footprints = self._run.billing.footprints
        touched_here = sum(footprints[site].bill.total for site in self.progress)
        return self._run.spent - touched_here + self._asked

    def prices(self, spans: Mapping[str, range]) -> dict[str, int]:
        """What touching each span adds to that. Rows that people label are charged when asked."""
        cost = self._run.billing.cost
        return {site: cost(site, span) for site, span in spans.items() if site not in self}

    @property
    def looks(self) -> int:
        """For a test that starts now. More looks save labels, and each costs a round."""
        return min(_MOST_LOOKS, max(_FEWEST_LOOKS, _ROUNDS - self._rounds)) if self else 0

    def labelled_to(self, site: str) -> int:
        """The position from which people would have to be asked."""
        return self.progress[site].ready if site in self else self._run.sites[site].capacity

    def end_of(self, site: str) -> int:
        """The position at which the site's rows run out."""
        if site not in self or site in self._exhausted:
            return self.labelled_to(site)
        progress = self.progress[site]
        without_position = progress.passed_over + progress.skipped + progress.weighed
        return self._run.sites[site].capacity - without_position

    def fill(self, spans: Mapping[str, range]) -> Steps[dict[str, range]]:
        """Asks for the labels that the spans lack, and gives the parts of them that have some."""
        if lacking := self._lacking(spans):
            queries = {site: AskLabels(rows) for site, rows in lacking.items()}
            yield from self.ask(queries, lacking, sum(self.prices(spans).values()))
        filled = {
            site: range(span.start, min(span.stop, self.labelled_to(site)))
            if site in self
            else span
            for site, span in spans.items()
        }
        return {site: span for site, span in filled.items() if span}

    def ask(
        self, queries: Mapping[str, AskLabels], positions: Mapping[str, int], set_aside: int
    ) -> Steps[None]:
        """One round of asking. Each site may fill so many `positions`, with free labels too.

        `set_aside` is the part of the budget that other sites' rows are about to take. The rest
        may go to replace rows that turn out to be impossible to label.
        """
        yield from self._round(self._requests(queries, positions, set_aside))

    def may_weigh(self, site: str) -> bool:
        """With noise, which rows were picked would tell of their cells. A reserve is too scarce."""
        described, run = self._run.sites[site], self._run
        may_choose = not described.privacy and described.share is not ShareLevel.COUNTS
        is_plain = type(run.outcome) is Classes and run.positive is None and not run.partitions
        return site in self and may_choose and is_plain and described.scope.use is not Use.SIGN_OFF

    def weigh(
        self, looks: Mapping[str, tuple[Weigh, int]], beside: Mapping[str, range]
    ) -> Steps[dict[str, Ints]]:
        """The counts of weighted tests, each on at most so many rows.

        The same round of asking fills the spans that other sites' tests are about to score.
        """
        if not looks:
            return {}
        lacking, most = self._lacking(beside), sum(query.most_labels for query, _ in looks.values())
        queries = {site: AskLabels(rows) for site, rows in lacking.items()}
        requests = self._requests(queries, lacking, most + sum(self.prices(beside).values()))
        for site, (query, rows) in looks.items():
            start = self._looked_at[site]
            requests[site] = self._run.request(site, range(start, start + rows), query)
        yield from self._round(requests)
        counts = {site: query.counts_in(self.progress[site]) for site, (query, _) in looks.items()}
        for site, its in counts.items():
            self._looked_at[site] += int(its.sum())
            self._run.billing.enter_bytes(self._run.round, site, "test", its.nbytes)
        return counts

    def _lacking(self, spans: Mapping[str, range]) -> dict[str, int]:
        return {
            site: span.stop - self.labelled_to(site)
            for site, span in spans.items()
            if site in self and site not in self._exhausted and span.stop > self.labelled_to(site)
        }

    def _requests(
        self, queries: Mapping[str, AskLabels], positions: Mapping[str, int], set_aside: int
    ) -> dict[str, Request]:
        run, requests = self._run, {}
        wanted = {site: query.doubted + query.following for site, query in queries.items()}
        for site, query in queries.items():
            start = self.progress[site].ready
            affordable = max(0, run.budget_left - set_aside) / sum(wanted.values())
            most = None if run.budget is None else int(affordable * wanted[site])
            to_come = max(0, round(self.expected.get(site, 0) - start - wanted[site], -1))
            asked = replace(query, most_labels=most, to_come=to_come)
            requests[site] = run.request(site, range(start, start + positions[site]), asked)
        return requests

    def _round(self, requests: Mapping[str, Request]) -> Steps[None]:
        before = dict(self.progress)
        self._run.round_trips += 1
        self.enter(dict(zip(requests, (yield list(requests.items())), strict=True)))
        for site, request in requests.items():
            self._bill(site, request.query, before[site], self.progress[site])

    def _bill(self, site: str, query: Query[Any], then: LabelProgress, now: LabelProgress) -> None:
        billing, round_ = self._run.billing, self._run.round
        if not isinstance(query, AskLabels):
            billing.queries[site] += 1
            return
        if now.ready < then.ready + query.following and not query.model:
            self._exhausted.add(site)
        if now.chosen > then.ready:
            billing.enter(round_, site, Action.CHOOSE, range(then.ready, now.chosen))
        if now.weighed < then.weighed:
            billing.train_on_weighed(site)
        more = now.passed_over - then.passed_over - max(0, then.weighed - now.weighed)
        billing.enter_passed_over(round_, site, more)

    def enter(self, replies: Mapping[str, LabelProgress]) -> None:
        """A site may need further worklists to replace impossible rows, and all wait for it."""
        more = (its.rounds - self.progress[site].rounds for site, its in replies.items())
        self._rounds += max(more)
        for (
            site,
            its,
        ) in replies.items():  # a weighted test's rows are touched while labels are owed
            touched = max(0, its.weighed - self.progress[site].weighed)
            self._run.billing.enter_weighed(self._run.round, site, touched)
        self.progress |= replies

    @property
    def _asked(self) -> int:
        return sum(its.asked for its in self.progress.values())
