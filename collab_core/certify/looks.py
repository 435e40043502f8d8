"""One look of several sites' tests at once: which fresh rows each gets, and what they show."""

import math
from collections.abc import Mapping
from typing import TypeAlias

from collab_core.certify.boundary_test import BoundaryTest
from collab_core.certify.site_tests import FixedSizeTest, LastLookTest, SequentialTest
from collab_core.certify.weighted_test import WeightedTest
from collab_core.models.model import Model
from collab_core.protocol.queries import Steps
from collab_core.run.state import RunState

PassOrFail: TypeAlias = BoundaryTest | SequentialTest | LastLookTest | WeightedTest
SiteTest: TypeAlias = PassOrFail | FixedSizeTest


def next_spans(
    run: RunState, tests: Mapping[str, SiteTest], spend_until: int, queries_kept: int
) -> dict[str, range]:
    """Fresh rows for each test that wants some and can have them.

    A weighted test's rows have no positions, so its span says only how many it may label.
    """
    spans, rows_left = {}, min(spend_until - run.labelling.charged, run.budget_left)
    for site, test in tests.items():
        block, looks = run.sites[site].block, run.queries_left(site) - queries_kept
        wanted = math.ceil(test.rows_wanted(looks) / block) * block if looks > 0 else 0
        paid = 0 if isinstance(test, WeightedTest) else run.paid_for(site)
        affordable = paid + max(0, rows_left)
        if rows := run.whole_blocks(site, min(wanted, run.fresh_rows(site), affordable)):
            spans[site] = range(start := run.test_frontier(site), start + rows)
            rows_left -= max(0, rows - paid)
    return spans


def look(
    run: RunState,
    spans: Mapping[str, range],
    tests: Mapping[str, SiteTest],
    models: Mapping[str, Model],
    portions: Mapping[str, float] | None = None,
) -> Steps[None]:
    """Scores the spans, and adds the counts to the tests."""
    weighted = {s: its for s in spans if isinstance(its := tests[s], WeightedTest)}
    plain = {s: its for s in spans if not isinstance(its := tests[s], WeightedTest)}
    to_score = {site: spans[site] for site in plain}
    looks = {site: test.next_look(len(spans[site])) for site, test in weighted.items()}
    for site, counts in (yield from run.labelling.weigh(looks, beside=to_score)).items():
        weighted[site].add(counts)
    scored = yield from run.score(to_score, models, certifying=True, portions=portions)
    for site, seen in scored.items():
        plain[site].add(seen)
