"""Training rows as a learner sees them when they may not leave their sites."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

from collab_core.data.rows import Rows
from collab_core.protocol.queries import Floors, Steps
from collab_core.protocol.sums.moments import Moments, SumMoments
from collab_core.protocol.sums.query import SumQuery
from collab_core.run.state import RunState

_Reply = TypeVar("_Reply")


def total(by_site: Mapping[str, Any]) -> Any:
    """The one place where sites' replies are added up, and so where secure aggregation would go."""
    return reduce(operator.add, by_site.values())


class TrainingSums:
    """Sums over some sites' training rows. Rows that were released are summed here, alike."""

    def __init__(
        self, run: RunState, released: Mapping[str, Rows], moments: Mapping[str, Moments]
    ) -> None:
        self._run, self._released = run, released
        self.positive = run.positive
        own = {site: SumMoments().compute(rows, Floors()) for site, rows in released.items()}
        self.moments = dict(sorted({**moments, **own}.items()))
        self.spans = {site: range(len(summed)) for site, summed in self.moments.items()}

    def by_site(
        self, query: SumQuery[_Reply], spans: Mapping[str, range] | None = None
    ) -> Steps[dict[str, _Reply]]:
        """Over all of each site's training rows, or over some `spans` of them."""
        spans = self.spans if spans is None else spans
        remote = {site: span for site, span in spans.items() if site not in self._released}
        replies = yield from self._run.ask(remote, query)
        for site in spans.keys() - remote.keys():
            rows = self._released[site][spans[site].start : spans[site].stop]
            replies[site] = query.compute(rows, Floors())
        return {site: replies[site] for site in spans}

    def total(self, query: SumQuery[_Reply]) -> Steps[_Reply]:
        summed: _Reply = total((yield from self.by_site(query)))
        return summed
