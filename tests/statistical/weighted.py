"""The weighted test, on a model whose doubt misleads it. It is told to expect a good model."""

from dataclasses import dataclass

import numpy as np

from collab_core.certify.site_tests import SequentialPlan
from collab_core.data.rows import Coded, Features, Rows
from collab_core.data.seeds import derive_seed, generator
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.site.labels.book import BookedStream, HiddenLabels, LabelBook
from collab_core.site.player import Player
from collab_core.site.streams import TableStream
from collab_core.stats.forecast import Belief
from coordinator.network.driver import drive
from tests.support import expecting, open_run, threshold_model

LIMIT, DELTA, ROWS = 0.2, 0.05, 12_000
MODEL, LOG_ODDS_AT_THE_ENDS = threshold_model(0), 8


@dataclass(frozen=True)
class Mistaken:
    """x is uniform in (-1, 1), and the model's mistakes all lie where |x| is `within` a range.

    Rows whose |x| is `impossible` cannot be labelled. The error is of the others.
    """

    within: tuple[float, float]
    impossible: tuple[float, float] = (0, 0)

    def player(self, error, seed):
        rng = generator(seed, "rows")
        x, (low, high) = rng.uniform(-1, 1, ROWS), self.within
        rate = error * (1 - np.ptp(self.impossible)) / (high - low)
        is_wrong = (low <= abs(x)) & (abs(x) < high) & (rng.random(ROWS) < rate)
        labels = Coded(("0", "1"), ((x > 0) != is_wrong).astype(np.int32))
        stream = TableStream(Rows(Features(("x",), x[:, None]), labels), "label", seed)
        book, sureness = HiddenLabels(stream), abs(stream.read(range(ROWS)).features.numbers[:, 0])
        is_impossible = (self.impossible[0] <= sureness) & (sureness < self.impossible[1])
        book.enter = lambda row, label: LabelBook.enter(
            book, row, None if is_impossible[row] else label
        )
        return Player("a", BookedStream(stream, book), Policy(ShareLevel.ROWS), labels=book)


WEIGHTED = {
    "weighted, honest doubt": Mistaken((0, 0.4)),
    "weighted, wrong only where surest": Mistaken((0.79, 1)),
    "weighted, wrong only where doubt is middling": Mistaken((0.3, 0.51)),
    "weighted, the surest cannot be labelled": Mistaken((0.2, 0.5), impossible=(0.5, 1)),
    "weighted, the doubted cannot be labelled": Mistaken((0.7, 1), impossible=(0, 0.3)),
}


def weighted_test(player, log_odds_per_score=LOG_ODDS_AT_THE_ENDS, most_labels=ROWS):
    """Gives the run, and the finding if the model has passed."""
    network, run, certifier = open_run([player], LIMIT, DELTA)
    estimate = expecting(Belief(24, 176), LIMIT)
    plan = SequentialPlan(
        MODEL, estimate, ROWS, ROWS, least_chance=0.001, log_odds_per_score=log_odds_per_score
    )
    drive(certifier.certify_together({"a": plan}, 0.999 * DELTA, most_labels), network)
    return run, certifier.finding("a", MODEL)


def audit_weighted(name, rate, run):
    _, finding = weighted_test(WEIGHTED[name].player(rate, derive_seed(run, name)))
    assert finding is None or finding.labelled is not None
    is_false = finding is not None and rate > LIMIT
    return {
        "attempts": 1,
        "certified": finding is not None,
        "false_certificate": is_false,
        "false_bound": is_false,
    }
