"""What a result says about the labels that people were asked for."""

from collections.abc import Iterator
from dataclasses import asdict

from collab_core.base.errors import listing
from coordinator.results.result import RunResult


def label_notes(result: RunResult) -> Iterator[str]:
    if result.labels is None:
        return
    sites = {site.name: site.labels for site in result.sites if site.labels}
    yield "People were asked for {total:,} labels, in {rounds} round(s).".format(
        **asdict(result.labels)
    )
    if impossible := [
        f"{its.impossible:,} at {site}" for site, its in sites.items() if its.impossible
    ]:
        yield f"Some rows were impossible to label: {listing(impossible, 20)}."
    if aside := [site for site, its in sites.items() if its.impossible or its.skipped]:
        yield f"At {listing(aside, 20)}, the claim is about rows that can be labelled."
    findings = {site.name: site.finding for site in result.sites if site.finding}
    if weighted := [
        f"{its.labelled:,} of {its.seen.rows:,} at {site}"
        for site, its in findings.items()
        if its.labelled is not None
    ]:
        yield (
            "The test labelled only some of its rows, mostly where the model was in doubt: "
            f"{listing(weighted, 20)}. Those observed rates are estimates. The bounds hold."
        )
    changes = ((site.name, site.usage.changed_labels) for site in result.sites if site.usage)
    if changed := [f"{count:,} at {site}" for site, count in changes if count]:
        yield (
            f"Labels of this run's rows were changed after they had been used: "
            f"{listing(changed, 20)}. The guarantee is void if a model's answers prompted that."
        )
    if any(its.chosen for its in sites.values()) and result.predictor:
        yield (
            "The model chose its training rows, so its probabilities are not known to be "
            "calibrated. For those, use `certify --recalibrate`, or --best."
        )
