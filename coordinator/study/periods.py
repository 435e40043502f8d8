"""Where to cut dated tables, so that a model trains on the past and is tested on what followed."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from collab_core.base.errors import InputError, listing
from collab_core.data.days import FIRST_DAY, LAST_DAY, Period, day_of, day_text
from collab_core.data.formats import Content
from collab_core.outcomes.outcome import Aim
from collab_core.protocol.description import Description

# By default this share of all the rows tests, and at least the second of each site's. Higher:
# tighter bounds, for a model that has fewer and older rows.
_TEST_SHARE, _LEAST_TEST_SHARE = 0.3, 0.15
_LEAST_TO_TRAIN = 0.25  # of all the rows. With fewer before a common cut, each site gets its own.
_Days = Mapping[int, int]  # the rows of each


def cuts_for(
    sites: Sequence[Description],
    test_from: str | None,
    first_day: int | None,
    last_days: Mapping[str, int | None],
    warn: Callable[[str], None],
) -> dict[str, int]:
    """Each site's first day of testing. There are none without a time column."""
    if not _are_dated(sites, test_from, warn):
        return {}
    days = {site.name: _days_between(site, first_day, last_days[site.name]) for site in sites}
    in_all = sum(map(Counter, days.values()), Counter[int]())
    if test_from:
        cut = day_of(test_from)
        _require_both_periods(days, cut)
        return dict.fromkeys(days, cut)
    if len(in_all) < 2:
        raise InputError(
            "All the rows are of one day, so there is no later period to test on. Check "
            "--time-column and any --since."
        )
    cut = min(_cut(in_all, _TEST_SHARE), *(_cut(its, _LEAST_TEST_SHARE) for its in days.values()))
    if sum(rows for day, rows in in_all.items() if day < cut) >= _LEAST_TO_TRAIN * in_all.total():
        return dict.fromkeys(days, cut)
    warn(
        "The sites' periods differ too much for one cut, so each has its own. A day that tests at "
        "one site may then train at another. For one cut, give --test-from."
    )
    return {site: _cut(its, _TEST_SHARE) for site, its in days.items()}


def _are_dated(
    sites: Sequence[Description], test_from: str | None, warn: Callable[[str], None]
) -> bool:
    undated = [site.name for site in sites if not site.is_dated]
    if undated and (test_from or len(undated) < len(sites)):
        needs = "--test-from needs" if test_from else "Other sites have"
        raise InputError(
            f"{needs} a --time-column, and there is none at {listing(undated)}. Give it for every "
            "site's table, or for none."
        )
    if not undated and (asking := [site.name for site in sites if site.on_demand]):
        raise InputError(
            f"Labels on demand cannot go with a --time-column in a run that trains, as at "
            f"{listing(asking)}. Leave out one of the two."
        )
    formats = (pair for site in sites for pair in site.traits.formats.items())
    dates = sorted({n for n, its in formats if its.content is Content.DATE and not its.of_birth})
    if undated and dates:
        warn(
            f"{dates[0]!r} holds dates, and there is no --time-column. Training and test rows are "
            "then mixed at random, so the certificate is about the table's own period, and may "
            "flatter the model on later rows."
        )
    return not undated


def follow_up_days(aim: Aim) -> int:
    """How long a row must wait for its outcome. With a time column, follow-up is in days."""
    return min(math.ceil(aim.horizon or 0), LAST_DAY)


def last_followed(site: Description, aim: Aim) -> int | None:
    """The last day whose people can all have been followed to the horizon, if there is one."""
    if not (aim.horizon and site.stock and site.stock.days):
        return None
    period = Period(min(site.stock.days), max(site.stock.days))
    if (last := period.last - follow_up_days(aim)) < period.first:
        raise InputError(
            f"The rows of {site.name} are from {period}, so none is known to have been followed "
            f"for --horizon {aim.horizon:g} days. Give an earlier one. With a --time-column, "
            "follow-up must be in days."
        )
    return last


def _days_between(site: Description, first: int | None, last: int | None) -> _Days:
    assert site.stock is not None
    ends = FIRST_DAY if first is None else first, LAST_DAY if last is None else last
    days = {day: rows for day, rows in site.stock.days.items() if ends[0] <= day <= ends[1]}
    if not days:
        raise InputError(f"{site.name} has no labelled row from --since on. Give an earlier day.")
    return days


def _cut(days: _Days, share: float) -> int:
    """The last day from which on there is that share of the rows, but not the first of all."""
    latest_first = sorted(days, reverse=True)
    reached = np.cumsum([days[day] for day in latest_first])
    place = int(np.searchsorted(reached, share * reached[-1]))
    return latest_first[min(place, max(0, len(days) - 2))]


def _require_both_periods(days: Mapping[str, _Days], cut: int) -> None:
    if early := [site for site, its in days.items() if max(its) < cut]:
        period = Period(min(days[early[0]]), max(days[early[0]]))
        raise InputError(
            f"There is no row from {day_text(cut)} on at {listing(early)}: the rows of {early[0]} "
            f"are from {period}. Give an earlier --test-from."
        )
    if (first := min(map(min, days.values()))) >= cut:
        raise InputError(
            f"There is no row before {day_text(cut)} to train on: the first is of "
            f"{day_text(first)}. Give a later --test-from."
        )
