"""The notes below a result: why it fell short, what would help, and what it assumes."""

from collections.abc import Container, Iterator
from decimal import Decimal

from collab_core.algorithms.other_rows import NEGLIGIBLE
from collab_core.algorithms.task import Withheld
from collab_core.base.errors import listing
from collab_core.base.options import flag
from collab_core.learners.registry import LearnerName
from collab_core.outcomes.metrics import ERROR, Target
from collab_core.protocol.policy import ShareLevel
from collab_core.protocol.promises import ONLY_SINCE
from collab_core.protocol.sums import FEWEST_PEERS
from coordinator.results import amounts, coefficients, course, travel
from coordinator.results.caveats import DECLARED, caveat_text
from coordinator.results.labels import label_notes
from coordinator.results.numerals import percent
from coordinator.results.result import FEWEST_SHOWN, RunResult, SiteResult, Status

_NEARLY_ALL = 0.985  # of a dp-epsilon: a row that has used more is surely spent


def notes(result: RunResult) -> Iterator[str]:
    advice = result.advice
    if small := [s for s in result.sites if s.status is Status.TOO_FEW_ROWS]:
        what = "rows" if result.simulated else "untouched rows"
        needs = listing(_shortage(result, site) for site in small)
        yield f"Too few {what} for these targets, even with a good model: {needs}."
    yield from course.next_steps(result)
    yield from amounts.censoring(result)
    yield from _withheld(result.withheld)
    yield from _subgroups(result)
    yield from _unmet_targets(result)
    for metric in (metric for metric in result.limits if metric.per_class):
        tested = [site for site in result.sites if site.tally(ERROR).rows]
        if unseen := [site.name for site in tested if not site.tally(metric).rows]:
            yield (
                f"The test had no {metric.counted_rows} at {listing(unseen)}, so it says nothing "
                f"of the {metric.words} there."
            )
    if advice.more_budget:
        yield f"The budget of {result.settings.budget:,} samples cut the run short. Raise --budget."
    if advice.capped:
        yield (
            f"The run reached the owner's --max-released or --max-queries at "
            f"{listing(advice.capped)}. Only they can raise it."
        )
    if advice.untried:
        yield (
            f"The owners' --max-queries left too few to try {listing(advice.untried)} too, so "
            f"{result.settings.learner} may not be the best learner. Only they can raise it."
        )
    if advice.personalize:
        yield "The sites seem to need different models. Try --mode personalized."
    yield from travel.against_alone(result)
    if result.settings.best or result.settings.needs_linear_model:  # the report always has these
        yield from coefficients.flaws(result)
    if advice.epsilon and not result.settings.coverage:
        yield (
            f"--epsilon {advice.epsilon:g} is likely to succeed (an estimate, not a guarantee). "
            "It comes from this run's test rows, so certify it on others. On nodes, a new run does."
        )
    tallies = (site.tally(metric) for site in result.sites for metric in result.metrics)
    if any(0 < tally.rows < FEWEST_SHOWN for tally in tallies):
        yield f"An observed rate from under {FEWEST_SHOWN} rows is not shown. Its bound holds."
    if any(site.bill.test < site.tally(ERROR).rows for site in result.sites):
        yield "A row is billed once: as `train` if it trained a later model after its own test."
    if result.settings.recalibrate and not result.failure:
        yield (
            "The model's offset, slope and threshold were fitted to each site, on rows that are "
            "billed as `test` and were not in its final test. This folder holds the changed model."
        )
    yield from _privacy(result)
    yield from label_notes(result)
    yield from _caveats(result)
    yield from _assumptions(result)


def _shortage(result: RunResult, site: SiteResult) -> str:
    needed = result.advice.rows_needed[site.name]
    if positives := result.advice.positives_needed.get(site.name):
        has, needs = positives
        if not has:
            few = "no" if site.share is ShareLevel.ROWS else "too few"
            return f"{site.name} has {few} positives and needs about {needs:,}"
        return (
            f"{site.name} has about {has:,} positives and needs about {needs:,} ({needed:,} rows)"
        )
    return f"{site.name} has {site.rows:,} and needs about {needed:,}"


def _unmet_targets(result: RunResult) -> Iterator[str]:
    """Where there is more than one thing that could have failed."""
    own = result.settings.targets
    within = [Target(its.metric.within(g), its.limit) for g in result.subgroups for its in own]
    for target in [*own, *within] if len(own) > 1 or within else ():
        metric, group = target.metric, target.metric.subgroup
        tested = [site for site in result.claiming(group) if site.tally(metric).rows]
        unmet = [site for site in tested if not result.meets(site, target)]
        over = [s.name for s in unmet if (s.tally(metric).rate or 0) > target.limit]
        what = f"{metric.words}{f' in {group!r}' if group else ''}"
        if over:
            yield f"The {what} was above its limit at {listing(over)}. Ease {flag(metric.option)}."
        if short := [site.name for site in unmet if site.name not in over]:
            yield f"At {listing(short)}, too few rows were tested to bound the {what} that low."


def _withheld(withheld: Withheld) -> Iterator[str]:
    for answer in sorted(set(withheld.one_answer.values())):
        sites = listing((s for s, its in withheld.one_answer.items() if its == answer), 20)
        found = f"the model answers {answer.label!r} for everyone, or nearly"
        if not answer.is_sure:
            found = (
                "always giving one answer might meet the target, and no rows or queries were left "
                "to show that the model does more"
            )
        yield (
            f"At {sites}, {found}. A model that gives everyone one answer is not certified. Name "
            "the class that matters with --positive, and give --max-miss-rate with "
            f"--max-false-alarm-rate.{'' if answer.is_sure else ' Or allow the run more rows.'}"
        )
    for (site, subgroup), share in withheld.other_rows.items():
        yield (
            f"At {site}, the rows in {subgroup!r} were too few to test (about "
            f"{max(0, share):.1%}), and could not be shown to be under {percent(NEGLIGIBLE)} of "
            "the site. Fill the column's gaps, name its other values, or serve more rows."
        )


def _subgroups(result: RunResult) -> Iterator[str]:
    for group in result.subgroups:
        tested = [site for site in result.claiming(group) if site.tally(ERROR).rows]
        if empty := [site.name for site in tested if not site.tally(ERROR.within(group)).rows]:
            yield (
                f"Subgroup {group!r} is empty in the test at "
                f"{listing(empty)}, so nothing is claimed for it there."
            )
        needs = [
            f"about {rows:,} of its rows at {site}"
            for (site, its_group), rows in result.advice.small_subgroups.items()
            if its_group == group
        ]
        if needs:
            yield f"Subgroup {group!r} is too small to certify. It would need {listing(needs)}."


def _has_spent_rows(site: SiteResult) -> bool:
    used = site.usage and site.usage.privacy
    return bool(used and site.privacy and used.spent > _NEARLY_ALL * site.privacy.dp_epsilon)


def _privacy(result: RunResult) -> Iterator[str]:
    if exact := [
        s.name for s in result.sites if s.share and s.share is not ShareLevel.ROWS and not s.privacy
    ]:
        yield (
            f"At {listing(exact)}, --exact-sums sent no noise, so nothing about privacy is proved."
        )
    if not (noisy := [site for site in result.sites if site.privacy]):
        return
    if drowned := [site for site in noisy if site.name in result.advice.noisy]:
        remedies = ["more rows"]
        if result.settings.spend < 1:
            remedies.append("a higher --spend")
        if len(drowned) >= FEWEST_PEERS and not all(site.peers for site in drowned):
            remedies.append("--peers at the sites, so that they share their noise")
        harm = "more than the data, held the model back"
        if result.settings.learner == LearnerName.TREES:
            harm = "more than the data, may have held the model back: it left room for few trees"
        yield (
            f"Noise at {listing(site.name for site in drowned)}, {harm}. "
            f"What would help: {'; '.join(remedies)}; fewer columns; or a higher --dp-epsilon."
        )
    yield (
        f"Counts from {listing(site.name for site in noisy)} have noise, for differential privacy. "
        "The bounds allow for it, and the observed rates and any estimates include it."
    )
    if result.simulated:
        yield "A simulation's noise follows from its seed, so this model is no private release."
        return
    if now_spent := [s.name for s in noisy if _has_spent_rows(s)]:
        yield f"Some rows at {listing(now_spent)} are spent, and later runs leave them out."
    if spent := [
        f"{s.privacy.spent_rows:,} at {s.name}" for s in noisy if s.privacy and s.privacy.spent_rows
    ]:
        yield f"Rows whose privacy budget is spent were left out: {listing(spent, 20)}."
    if partial := [site.name for site in noisy if site.privacy and site.privacy.partial]:
        yield f"At {listing(partial)}, {ONLY_SINCE}"


def declarations(result: RunResult) -> list[str]:
    return [*_caveats(result, DECLARED), *_declared_by_the_analyst(result)]


def _caveats(result: RunResult, only: Container[str] | None = None) -> Iterator[str]:
    by_caveat: dict[str, dict[str, int]] = {}
    for site in result.sites:
        for caveat, rows in site.caveats.items():
            if only is None or caveat in only:
                by_caveat.setdefault(caveat, {})[site.name] = rows
    for caveat, counts in by_caveat.items():
        total = sum(counts.values())
        text = caveat_text(caveat, total)
        if total and not all(counts.values()):
            text = text.replace(f"{total:,} rows", f"over {total:,} rows")
        yield f"At {listing(counts, 20)}: {text[0].lower()}{text[1:]}"


def _assumptions(result: RunResult) -> Iterator[str]:
    if result.earlier_tests and not result.settings.draft:
        confidence = percent(1 - Decimal(str(round(result.delta_over_all_runs, 9))))
        yield (
            f"{result.earlier_tests} earlier run(s) tested on other rows of these cohorts, and "
            f"each try has its own risk. Over all of them and this one, the confidence is "
            f"{confidence}. Drafts risk nothing."
        )
    yield from _declared_by_the_analyst(result)


def _declared_by_the_analyst(result: RunResult) -> Iterator[str]:
    if result.origin_unknown_at:
        yield (
            "Assumed, not checked: the model never saw the rows at "
            f"{listing(result.origin_unknown_at)}, as --unseen declares. No ledger there knows the "
            "run that made it."
        )
    if result.has_no_ledger and not (result.failure or result.settings.draft):
        yield "Assumed, not checked: no earlier run on these rows shaped this one's settings."
