"""In words: whether a model beats going alone, and how it does at a site that it has not seen."""

from collections.abc import Iterator
from statistics import median

from collab_core.base.errors import listing
from coordinator.results.estimates import gains_over_alone
from coordinator.results.numerals import amount
from coordinator.results.result import RunResult

_NOTABLE_LOSS = 0.001  # at the middle site, in its AUC or as a share of its error


def against_alone(result: RunResult) -> Iterator[str]:
    gains = gains_over_alone(site.validation for site in result.sites)
    losses = sum(gain < 0 for gain in gains)
    if (
        not result.settings.personalized
        and 2 * losses > len(gains)
        and median(gains) < -_NOTABLE_LOSS
    ):
        yield (
            f"At {losses} of {len(gains)} sites, a model from that site's rows alone did better "
            "than this one for all. Try --mode personalized, which lets each site's model differ."
        )


def left_out(result: RunResult) -> Iterator[str]:
    found = {name.removeprefix("left_out_"): value for name, value in result.left_out.items()}
    start = "At sites that a model was trained without, on their training rows:"
    if found["auc"] is not None:
        low, high = found["auc_interval"]
        yield f"{start} AUC {found['auc']:.3f} (95% interval {low:.3f} to {high:.3f})."
    elif found["mae"] is not None:
        yield f"{start} mean absolute error {amount(found['mae'])}."
    elif found["c_index"] is not None:
        yield f"{start} C-index {found['c_index']:.3f}."
    lacking: dict[str, list[str]] = {}
    for site in result.sites:
        if site.left_out and isinstance(site.left_out.joint, str):
            lacking.setdefault(site.left_out.joint, []).append(site.name)
    for reason, sites in lacking.items():
        yield f"No figure for a model without {listing(sites)}: {reason}."
