"""A monitor's findings in words, for the terminal and the page alike."""

from collections.abc import Iterator

from collab_core.base.errors import listing
from coordinator.monitor.findings import Findings, SiteFinding, TargetFinding, Verdict
from coordinator.results.numerals import percent


def headline(findings: Findings) -> str:
    sites = findings.sites
    if alarmed := [site.name for site in sites if site.has_alarm]:
        return f"Alarm at {len(alarmed)} of {len(sites)} site(s): {listing(alarmed)}."
    if silent := [site.name for site in sites if site.record.problem or site.has_blind_spot]:
        return f"No alarm, but {listing(silent)} could not be checked in full."
    holding = sum(site.verdict is Verdict.HOLDS for site in sites)
    return f"No alarm. The model is shown to hold at {holding} of {len(sites)} site(s)."


def about(site: SiteFinding) -> Iterator[str]:
    """Whole sentences, the gravest first."""
    record = site.record
    yield from (_about_target(its) for its in site.targets if its.breached_on)
    yield from (f"The column {alarm.column!r} {alarm.text}." for alarm in site.inputs)
    if record.problem:
        yield record.problem
    if site.has_blind_spot:
        yield (
            f"{record.left_out:,} new row(s) cannot be scored, so a drift could be missed. The "
            "site's ledger has written them off, or their privacy budget is spent. Its node has "
            "told its owner why, and how --id-column or --new-people avoids that."
        )
    if site.rows:
        yield from (_about_target(its) for its in site.targets if not its.breached_on)
    elif not record.problem:
        yield "No row with a label has been scored yet."
    if record.waiting:
        yield f"{record.waiting:,} row(s) wait for their labels, or for more rows."


def promise(findings: Findings) -> str:
    reached = (site.record for site in findings.sites if site.record.first_cohort is not None)
    units = {"days" if record.is_dated else "cohorts" for record in reached}
    unit = " or ".join(sorted(units, reverse=True)) or "days"
    return (
        "However often this is run, while the model is within its limits, the chance of any false "
        f"breach in {findings.terms.span:,} {unit} is at most "
        f"{percent(findings.false_alarm_chance)}. A slow drift is slow to show."
    )


def _about_target(finding: TargetFinding) -> str:
    name, limit = finding.target.metric.words, percent(finding.target.limit)
    if finding.breached_on and finding.began:
        day, _, time = finding.began.partition("T")
        return (
            f"The {name} is over its limit of {limit}. That was shown on {finding.breached_on}, "
            f"and it began {'with the export of' if time else 'around'} {day}."
        )
    so_far = "" if finding.observed is None else f" So far it is {finding.observed:.1%}."
    if finding.verdict is Verdict.HOLDS:
        return f"The {name} is shown to be within its limit of {limit}.{so_far}"
    return f"The {name} is not yet shown to be within its limit of {limit}, nor over it.{so_far}"
