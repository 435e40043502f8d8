"""Proof constants: the sample sizes that the theorems need, on fresh rows every time."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from collab_core.algorithms.paper.constants import Constants, Construction, Mixture, Players, split
from collab_core.algorithms.paper.needs import needs
from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError, listing
from collab_core.data.rows import Rows
from collab_core.learners.oracles.oracle import Oracle
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Confusion
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.queries import Steps
from collab_core.stats.sample_sizes import most_mistakes_to_pass, rows_for_test

_CELLS_A_REQUEST = 2**22  # bounds a node's memory and the time of one call
MAX_CELLS_A_FIT = 2**30  # 8 GiB


class Proof(Constants):
    def __init__(self, task: Task, oracle: Oracle) -> None:
        self.always_consistent = True
        self.tallies: dict[tuple[str, str], Confusion] = {}
        self._run, self._rng, self._oracle = task.run, task.rng, oracle

    def learn(self, mixtures: Sequence[Mixture], epsilon: float, delta: float) -> Steps[Model]:
        self._run.round += 1
        self._run.report("training")
        m = self._oracle.capacity.rows_to_learn(epsilon, delta)
        counts = {i: n for mixture in mixtures for i, n in split(m, mixture, self._rng).items()}
        parts: dict[str, list[Rows]] = {i: [] for i in counts}
        for spans in self._fresh_spans(counts):
            for i, rows in (yield from self._run.sample(spans)).items():
                parts[i].append(rows)
        sizes = [sum(len(rows) for i in mixture for rows in parts[i]) for mixture in mixtures]
        sample = Rows.concat([rows for i in counts for rows in parts.pop(i)])
        f = self._oracle.fit_to_groups(sample, np.repeat(np.arange(len(sizes)), sizes))
        self.always_consistent &= _is_consistent(f, sample)
        return f

    def test(self, f: Model, players: Players, epsilon: float, delta: float) -> Steps[set[str]]:
        self._run.report("testing")
        sites = self._run.sites
        counts = {i: rows_for_test(epsilon, delta / len(players), sites[i].block) for i in players}
        tallies = dict.fromkeys(players, Confusion())
        for spans in self._fresh_spans(counts):
            for i, tally in (yield from self._run.score(spans, dict.fromkeys(spans, f))).items():
                tallies[i] += tally
        self.tallies |= {(i, f.sha256): tally for i, tally in tallies.items()}
        return {
            i for i, t in tallies.items() if t.mistakes <= most_mistakes_to_pass(epsilon, t.rows)
        }

    def _fresh_spans(self, counts: Mapping[str, int]) -> Iterator[dict[str, range]]:
        """The next rows, a request at a time. Rounding up to a block only adds constraints."""
        run, spans, steps = self._run, {}, {}
        for i, count in counts.items():
            site, start = run.sites[i], run.frontier(i)
            spans[i] = range(start, start + math.ceil(count / site.block) * site.block)
            steps[i] = site.block + run.whole_blocks(i, _CELLS_A_REQUEST / len(site.columns))
        while spans := {i: span for i, span in spans.items() if span}:
            yield {i: span[: steps[i]] for i, span in spans.items()}
            spans = {i: span[steps[i] :] for i, span in spans.items()}


def _is_consistent(f: Model, sample: Rows) -> bool:
    """The theorems rest on this, so it is checked here and not taken from the oracle."""
    return not f.failures(sample).any()


def check_supply(
    construction: Construction, task: Task, oracle: Oracle, delta: float, certificate: int
) -> None:
    """Say what the run may take, and refuse before the first row if it might run dry."""
    run, sites = task.run, task.run.sites.values()
    if closed := [site.name for site in sites if site.share is not ShareLevel.ROWS]:
        raise InputError(
            f"Proof constants draw rows from every site, and {listing(closed)} release none. "
            "Use --constants practical."
        )
    epsilon, k = task.certifier.epsilon, len(sites)
    by_block = [
        needs(construction, k, epsilon, delta, oracle.capacity, block)
        for block in {site.block for site in sites}
    ]
    most = max(need.most for need in by_block) + k * certificate
    at_one_site = max(need.most_at_one_site for need in by_block) + certificate
    statement = (
        f"With proof constants and VC dimension {oracle.capacity.vc_dimension}, this run needs "
        f"about {by_block[0].luckiest:,} samples if every test passes and at most {most:,}, "
        f"with up to {at_one_site:,} from one site."
    )
    columns = max(len(site.columns) for site in sites)
    supply = {site.name: min(site.capacity, run.training_cap(site.name)) for site in sites}
    if small := [f"{site} ({rows:,} rows)" for site, rows in supply.items() if rows < at_one_site]:
        problem = f"That is more than there is at {listing(small)}"
    elif most > run.budget_left:
        problem = f"That is more than the budget of {run.budget_left:,}"
    elif by_block[0].first_fit * columns > MAX_CELLS_A_FIT:
        problem = f"One fit would hold {by_block[0].first_fit:,} rows, which is over 8 GiB"
    else:
        task.announce(statement)
        return
    raise InputError(f"{statement} {problem}. Use --constants practical, or a larger epsilon.")
