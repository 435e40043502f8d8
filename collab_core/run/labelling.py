"""Labels on demand, from the coordinator's side.

At such a site a position has no row until people have been asked to label one. `RunState` has every
span filled here before it asks anything about it, so algorithms and tests need not know. They see
only that the budget counts labels in place of rows, and that a test can afford few looks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from collab_core.protocol.labels import AskLabels, LabelProgress
from collab_core.protocol.queries import Steps
from collab_core.protocol.usage import Action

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
        without_position = self.progress[site].passed_over + self.progress[site].skipped
        return self._run.sites[site].capacity - without_position

    def fill(self, spans: Mapping[str, range]) -> Steps[dict[str, range]]:
        """Asks for the labels that the spans lack, and gives the parts of them that have some."""
        lacking = {
            site: span.stop - self.labelled_to(site)
            for site, span in spans.items()
            if site in self and site not in self._exhausted and span.stop > self.labelled_to(site)
        }
        if lacking:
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
        run, before = self._run, dict(self.progress)
        wanted = {site: query.doubted + query.following for site, query in queries.items()}
        affordable = max(0, run.budget_left - set_aside) / sum(wanted.values())
        wave = []
        for site, query in queries.items():
            start = before[site].ready
            most = None if run.budget is None else int(affordable * wanted[site])
            to_come = max(0, round(self.expected.get(site, 0) - start - wanted[site], -1))
            span = range(start, start + positions[site])
            asked = replace(query, most_labels=most, to_come=to_come)
            wave.append((site, run.request(site, span, asked)))
        run.round_trips += 1
        self.enter(dict(zip(queries, (yield wave), strict=True)))
        for site, query in queries.items():
            then, now = before[site], self.progress[site]
            if now.ready < then.ready + wanted[site] and not query.model:
                self._exhausted.add(site)
            if now.chosen > then.ready:
                run.billing.enter(run.round, site, Action.CHOOSE, range(then.ready, now.chosen))
            run.billing.enter_passed_over(run.round, site, now.passed_over - then.passed_over)

    def enter(self, replies: Mapping[str, LabelProgress]) -> None:
        """A site may need further worklists to replace impossible rows, and all wait for it."""
        more = (its.rounds - self.progress[site].rounds for site, its in replies.items())
        self._rounds += max(more)
        self.progress |= replies

    @property
    def _asked(self) -> int:
        return sum(its.asked for its in self.progress.values())
