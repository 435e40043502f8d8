"""A run's options for publishing: checked before it starts, and applied to its coefficients."""

from collections.abc import Mapping
from dataclasses import replace

from collab_core.algorithms.task import Task
from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import did_you_mean, fold, spelled_like
from collab_core.data.site_input import SITE, level_of
from collab_core.data.truths import truth_of
from collab_core.learners.logistic.coefficients import Coefficients
from collab_core.learners.survey import joint_layout
from collab_core.outcomes.classes import Classes
from collab_core.run.state import RunState
from coordinator.options.settings import Settings
from coordinator.results.coefficients import SITE_TERM


def check_publishing(settings: Settings, task: Task) -> None:
    run = task.run
    if settings.reference and run.outcome.free != 1:
        raise InputError(
            "--reference is for coefficients, which need two classes, a number or an event, and "
            f"the label has {run.outcome.width} classes. Leave it out."
        )
    _baselines(settings, run)
    if not settings.leave_site_out:
        return
    if sum(map(task.trains_at, run.sites)) < 2:
        raise InputError("--leave-site-out needs two sites or more that can train. Leave it out.")
    if type(run.outcome) is Classes and run.outcome.width > 2 and run.positive is None:
        raise InputError("With more than two classes, --leave-site-out needs --positive. Give it.")


def published(found: Coefficients, settings: Settings, run: RunState) -> Coefficients:
    """For the class that is meant, with the users' spelling and baselines."""
    alignment, names = run.alignment, {level_of(site): site for site in run.sites}

    def level(column: str, key: str) -> str:
        return names[key] if column == SITE else alignment.level(column, key)

    is_flipped = isinstance(run.outcome, Classes) and run.reference != run.outcome.names[-1]
    return replace(
        found,
        encoder=found.encoder.respelled(alignment.column, level),
        weights=-found.weights if is_flipped else found.weights,
        with_others=frozenset(map(alignment.column, found.with_others)),
        baselines=_baselines(settings, run),
    )


def _baselines(settings: Settings, run: RunState) -> dict[str, str]:
    """By default each category's first level that is not rare. As the sites spell them."""
    alignment, layout = run.alignment, joint_layout((s.layout for s in run.sites.values()), [])
    offered = {
        alignment.column(column): [alignment.level(column, level) for level in levels]
        for column, levels in layout.levels.items()
    }
    of_sites = {SITE_TERM: list(run.sites)} if settings.personalized else {}
    found = dict(_baseline(*its, of_sites | offered) for its in settings.reference.items())
    usual = {column: min(levels, key=fold) for column, levels in offered.items()}
    return usual | {(its if its in offered else SITE): level for its, level in found.items()}


def _baseline(name: str, value: str, offered: Mapping[str, list[str]]) -> tuple[str, str]:
    if (column := spelled_like(name, offered)) is None:
        raise InputError(
            f"--reference names {name!r}, which is no input with categories."
            f"{did_you_mean(name, offered)} Those are: {listing(map(repr, offered), 40) or 'none'}."
            " A column of codes needs --categorical where it is read."
        )
    levels, truth = offered[column], truth_of(value)
    same_truth = (its for its in levels if truth is not None and truth_of(its) == truth)
    if (level := spelled_like(value, levels) or next(same_truth, None)) is None:
        raise InputError(
            f"--reference names {value!r}, which no site offers in {column!r}."
            f"{did_you_mean(value, levels)} They offer {listing(map(repr, levels), 40)}."
        )
    return column, level
