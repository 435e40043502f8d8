"""What the rows that a run saw suggest is wrong with its task."""

import math
from collections.abc import Iterator, Sequence

from collab_core.algorithms.one_answer import guessing
from collab_core.base.errors import listing
from collab_core.data.formats import Content
from collab_core.learners.groups.pool import TOGETHER
from collab_core.outcomes.metrics import Confusion, Target
from collab_core.run.state import RunState

_FEW_ROWS = 30  # a class can look rare in fewer than this by chance


def cautions(run: RunState, targets: Sequence[Target]) -> Iterator[str]:
    alignment = run.alignment
    for column, site, levels in alignment.spelled_apart():
        yield (
            f"In {column!r}, {site} has {listing(map(repr, levels))}, and no other site has any of "
            "those. If they mean the same things, join them in a --codebook."
        )
    yield from other_units(run)
    yield from run.subgroup_doubts
    guessable: dict[str, list[str]] = {}
    for site, seen in sorted(run.classes_seen.items()):
        if targets and seen.total():
            ((label, count),) = seen.most_common(1)
            guess = guessing(seen, label, run.positive)
            if all(_meets(guess, target) for target in targets):
                error = (
                    f" (error {1 - count / seen.total():.1%})" if seen.total() >= _FEW_ROWS else ""
                )
                guessable.setdefault(alignment.label(label), []).append(site + error)
    for label, sites in guessable.items():
        single = [site for site in sites if not site.startswith(TOGETHER)]
        found = f"would meet the target too, on the rows seen at {', '.join(single)}"
        if not single:
            found = f"would meet the target over {sites[0]}, and so at some of them"
        yield (
            f"Always guessing {label!r} {found}. A certificate says little there: lower the "
            "target, or set --positive and limit both --max-miss-rate and --max-false-alarm-rate."
        )


def other_units(run: RunState) -> Iterator[str]:
    for column, typical, site, ratio in run.spreads.other_units():
        site_of = run.sites[typical]
        if site_of.rows is not None and site_of.traits.format(column).content is not Content.DATE:
            factor = f"{max(ratio, 1 / ratio):,.1f} times {'higher' if ratio > 1 else 'lower'}"
            yield (
                f"{run.alignment.column(column)!r} is about {factor} at {site} than at {typical}, "
                "so it may be in another unit. If it is, convert it, and state its unit and range "
                "in a --codebook."
            )


def _meets(guess: Confusion, target: Target) -> bool:
    tally = target.metric.tally(guess)
    margin = math.sqrt(tally.mistakes) if tally.rows < _FEW_ROWS else 0
    return bool(tally.rows) and tally.mistakes + margin <= target.limit * tally.rows
