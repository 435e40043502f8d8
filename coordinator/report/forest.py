"""Each site's AUC, beside that of a model from its rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from collab_core.stats.pooling import Pooled, auc_interval
from collab_core.stats.validation import Validation
from coordinator.report.scales import Scale
from coordinator.results.result import SiteResult

_FEWEST_FOR_RANGE = 5  # sites. With fewer, a prediction interval covers almost every AUC.
_LOWEST_SHOWN = 0.2  # so that one tiny site's interval does not squeeze the others
_ENOUGH_BINS = 6  # for curves that follow those of the rows


@dataclass(frozen=True)
class SiteAuc:
    name: str
    joint: Validation
    interval: tuple[float, float]
    own: Validation | None

    @property
    def gain(self) -> float | None:
        return self.joint.auc - self.own.auc if self.own else None


@dataclass(frozen=True)
class Forest:
    """The validated sites. `without_own` has those with no model of their own, by reason."""

    sites: Sequence[SiteAuc]
    pooled: Pooled
    without_own: dict[str, list[str]]
    scale: Scale

    @property
    def range_at_new_site(self) -> tuple[float, float] | None:
        return self.pooled.auc_range if len(self.sites) >= _FEWEST_FOR_RANGE else None

    @property
    def has_wide_bins(self) -> bool:
        return len(self.pooled.figures.bins) < _ENOUGH_BINS

    @property
    def gains(self) -> list[float]:
        return [site.gain for site in self.sites if site.gain is not None]

    @property
    def gaining(self) -> int:
        return sum(gain > 0 for gain in self.gains)

    @property
    def losing(self) -> int:
        return sum(gain < 0 for gain in self.gains)

    @property
    def median_gain(self) -> float:
        return median(self.gains)


def forest_of(sites: Sequence[SiteResult], pooled: Pooled) -> Forest:
    validated = []
    without_own: dict[str, list[str]] = {}
    for site in sites:
        joint, own = site.validation.joint, site.validation.own
        if not isinstance(joint, Validation):
            continue
        if own and isinstance(own, str):
            without_own.setdefault(own, []).append(site.name)
        alone = own if isinstance(own, Validation) else None
        validated.append(SiteAuc(site.name, joint, auc_interval(joint), alone))
    aucs = [found.auc for site in validated for found in (site.joint, site.own) if found]
    lowest_end = max(_LOWEST_SHOWN, min((site.interval[0] for site in validated), default=0))
    scale = Scale.covering(min(lowest_end, pooled.figures.auc, *aucs), 1)
    return Forest(validated, pooled, without_own, scale)
