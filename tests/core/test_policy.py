"""The owner's caps: a node enforces them, and a coordinator stays within them."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from collab_core.base.errors import InputError, Reason, RefusalError
from collab_core.models.model import Model
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.statistics.histograms import Histograms
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Ledger, Store
from coordinator.network.driver import MemoryNetwork
from coordinator.study.conduct import conduct
from tests.fuzz.codecs import statistics
from tests.support import by_name, frame, learn, settings_for, stream_for, table_player

SAMPLE, SCORE = Sample(), Sum(Mistakes(Model.constant("ill")), Action.SCORE)
SURVEY = Sum(Histograms(Model.constant("ill"), ()))


def ask(player, query, span, run="a"):
    return player.answer(Request(run, stream_for(player, run), span, query))


def reason(*query):
    with pytest.raises(RefusalError) as refusal:
        ask(*query)
    return refusal.value.reason


@pytest.mark.parametrize(
    ("share", "answered"),
    [
        (ShareLevel.ROWS, "rows mistakes margins calibrated"),
        (ShareLevel.TREES, "mistakes margins calibrated histograms gradient curvature residuals"),
        (ShareLevel.SUMMARIES, "mistakes margins calibrated histograms gradient curvature"),
        (ShareLevel.COUNTS, "mistakes margins"),
    ],
)
def test_each_share_level_answers_only_its_own_queries(share, answered):
    player, margins = table_player("a", frame(50), share), statistics()["margins"]
    sums = statistics() | {"calibrated": margins, "margins": replace(margins, calibration=None)}
    del sums["odd_cells"]  # which every level answers, but only for a monitor's units
    queries = {name: Sum(its, scale=10 * its.sensitivity) for name, its in sums.items()}
    for name, query in (queries | {"rows": SAMPLE}).items():
        if name in [*answered.split(), "profile", *["moments"] * (share is not ShareLevel.COUNTS)]:
            assert len(ask(player, query, range(20))) == (sums[name].size if name in sums else 20)
        else:
            assert reason(player, query, range(20)) is Reason.NOT_ALLOWED


def test_the_cap_on_released_rows_holds_across_runs_and_concurrent_calls():
    ledger = Ledger()
    player = table_player("a", frame(2_000), ledger=ledger, max_released=250)
    untouched = player.description.stream_id

    def take(start):  # each run asks for rows that no other has had
        with contextlib.suppress(RefusalError):
            request = Request(f"run-{start}", untouched, range(10), SAMPLE)
            return player.answer(request) and start

    with ThreadPoolExecutor(16) as threads:
        granted = [start for start in threads.map(take, range(0, 2_000, 10)) if start is not None]
    assert (len(granted), ledger.lifetime.total) == (25, 250)
    assert take(granted[-1]) is not None
    assert reason(player, SAMPLE, range(2_000)) is Reason.RELEASE_LIMIT


def test_the_cap_on_queries_spares_a_repeat():
    player = table_player("a", frame(50), max_queries=1)
    assert ask(player, SCORE, range(10)) == ask(player, SCORE, range(10))
    assert reason(player, SCORE, range(10), "b") is Reason.QUERY_LIMIT


@pytest.mark.parametrize("query", [SCORE, SURVEY], ids=["test", "sum"])
def test_no_range_or_difference_of_ranges_is_below_the_minimum(query):
    player = table_player("a", frame(200), ShareLevel.SUMMARIES, min_batch=25)
    for span in (range(10), range(30), range(1, 26)):
        with pytest.raises(InputError, match="multiples of 25"):
            ask(player, query, span)


def test_a_reply_waits_for_its_record():
    class FullDisk(Store):
        def append(self, entry):
            raise OSError

    ledger = Ledger(store=FullDisk())
    with pytest.raises(OSError):  # noqa: PT011
        ask(table_player("a", frame(50), ledger=ledger), SAMPLE, range(10))
    assert ledger.lifetime.total == 0


@pytest.mark.parametrize(
    ("share", "caps"),
    [
        (ShareLevel.ROWS, {"max_released": 35}),
        (ShareLevel.ROWS, {"max_released": 0}),
        (ShareLevel.ROWS, {"max_queries": 8}),
        (ShareLevel.ROWS, {"min_batch": 70}),
        (ShareLevel.COUNTS, {"max_queries": 8}),
        (ShareLevel.SUMMARIES, {"max_queries": 350}),
        (ShareLevel.SUMMARIES, {"max_queries": 8}),
    ],
    ids=str,
)
@pytest.mark.parametrize("options", [{}, {"algorithm": "paper", "mode": "personalized"}], ids=str)
def test_a_run_works_within_the_declared_caps(share, caps, options):
    """In memory a refusal would be raised, so a finished run met none."""
    exact_sums = options.get("algorithm") == "paper"
    capped = table_player("capped", frame(6_000, 1, 0), share, exact_sums=exact_sums, **caps)
    result = learn([capped, table_player("free", frame(6_000, 2, 0))], 0.2, **options)
    assert result.certified
    assert by_name(result)["capped"].bill == by_name(result)["capped"].usage.bill


def test_later_runs_reuse_released_rows_once_the_cap_is_reached():
    ledger = Ledger()
    network = MemoryNetwork([table_player("a", frame(9_000), ledger=ledger, max_released=150)])
    for seed in range(4):
        settings = settings_for(0.1, seed)
        result = conduct(settings, network, f"run-{seed}")
        assert 60 <= result.bill.released <= ledger.lifetime.released <= 150
        assert (result.certified, result.sites[0].usage.earlier_runs) == (True, 0)


def test_a_run_that_a_cap_cuts_short_says_so_and_stops_attempting():
    result = learn([table_player("a", frame(9_000, noise=0), max_released=20)], 0.03)
    assert (result.certified, result.advice.capped) == (False, ("a",))
    assert sum(spend.claim == "together" for spend in result.spends) <= 1
    spent = table_player("spent", frame(2_000), max_queries=0)
    advice = learn([spent, table_player("free", frame(2_000, 1))]).advice
    assert (advice.capped, advice.epsilon) == (("spent",), None)
