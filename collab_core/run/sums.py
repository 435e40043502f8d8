"""Training rows as a learner sees them when they may not leave their sites."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

from collab_core.data.rows import Rows
from collab_core.protocol.queries import Floors, Steps
from collab_core.protocol.sums.query import SumQuery
from collab_core.run.state import RunState

_Reply = TypeVar("_Reply")


def total(by_site: Mapping[str, Any]) -> Any:
    """The one place where sites' replies are added up, and so where secure aggregation would go."""
    return reduce(operator.add, by_site.values())


class TrainingSums:
    """Sums over some sites' training rows. Rows that were released are summed here, alike."""

    def __init__(
        self,
        run: RunState,
        released: Mapping[str, Rows],
        summed: Mapping[str, range],
        positive: str | None,
    ) -> None:
        """Held-out rows are counted at every threshold for the `positive` class, if any."""
        self._run, self._released = run, released
        self.positive = positive
        own = {site: range(len(rows)) for site, rows in released.items()}
        self.spans = dict(sorted({**summed, **own}.items()))

    def is_released(self, site: str) -> bool:
        return site in self._released

    def each(
        self, queries: Mapping[str, SumQuery[_Reply]], spans: Mapping[str, range] | None = None
    ) -> Steps[dict[str, _Reply]]:
        """Each site's reply to its own query, unless its floors allow none.

        It is over all of the site's training rows, or over some `spans` of them.
        """
        spans = {site: (spans or self.spans)[site] for site in queries}
        remote = {site: span for site, span in spans.items() if site not in self._released}
        replies = yield from self._run.sum(remote, queries)
        for site in spans.keys() - remote.keys():
            rows, span = self._released[site], spans[site]
            rows = rows if len(span) == len(rows) else rows[span.start : span.stop]
            replies[site] = queries[site].compute(rows, Floors())
        return {site: replies[site] for site in spans if site in replies}

    def by_site(
        self, query: SumQuery[_Reply], spans: Mapping[str, range] | None = None
    ) -> Steps[dict[str, _Reply]]:
        return self.each(dict.fromkeys(self.spans if spans is None else spans, query), spans)
