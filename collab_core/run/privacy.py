"""A run's side of privacy: what it may spend at each site, and which sites share their noise.

A run's allowance is `--spend` times what the site's rows have left. Each request names the portion
of that allowance which it uses, and the portions that one row pays for add up to at most 1.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from collab_core.base.errors import InputError, listing
from collab_core.protocol.description import Description
from collab_core.protocol.policy import DEFAULT_SPEND, LEAST_COST, LEAST_USEFUL, ShareLevel
from collab_core.protocol.sums import FEWEST_PEERS

_MARGIN = 0.999  # of an allowance, since a site rounds its costs up
# The least allowances, as shares of a row's whole budget. A fit asks hundreds of small questions.
_TO_TRAIN, _TO_TEST = 0.99 * DEFAULT_SPEND * LEAST_USEFUL, 20 * LEAST_COST


@dataclass(frozen=True)
class Party:
    """Sites whose replies are read only together: one by itself, or a roster with masks."""

    sites: tuple[str, ...]
    honest: int
    allowance: float  # the strictest site's, in rho; infinite if none adds noise

    @property
    def is_masked(self) -> bool:
        return len(self.sites) > 1

    def scale(self, sensitivity: float, portion: float) -> float:
        """Of the noise that each of its sites adds."""
        return sensitivity / math.sqrt(2 * portion * self.allowance * self.honest)

    @property
    def variance(self) -> float:
        """Of its total, for a sensitivity of 1 and the whole allowance."""
        return len(self.sites) * self.scale(1, 1) ** 2


class PrivacyPlan:
    """Who adds how much noise, from the sites' descriptions alone."""

    def __init__(self, sites: Mapping[str, Description], spend: float) -> None:
        self._sites, self._spend = sites, spend
        self._circles = _circles([site for site in sites.values() if site.peering])
        self.masked_with: dict[str, set[str]] = {}

    def allowance(self, site: str, *, untouched: bool = False) -> float:
        """In rho. Tests are on `untouched` rows, which have their whole budget."""
        if not (privacy := self._sites[site].privacy):
            return math.inf
        left = privacy.rho if untouched else privacy.rho_left
        return _MARGIN * self._spend * left

    def alone(self, site: str, *, untouched: bool = False) -> Party:
        return Party((site,), 1, self.allowance(site, untouched=untouched))

    def least_portion(self, site: str) -> float:
        """That the site charges for any request, however much noise it has."""
        privacy = self._sites[site].privacy
        return LEAST_COST * privacy.rho / self.allowance(site) if privacy else 0.0

    def parties(self, training: Collection[str], helpers: Collection[str]) -> list[Party]:
        """For a total over the `training` sites. `helpers` may add noise, and no rows."""
        parties = []
        levels = {ShareLevel.TREES, *(self._sites[site].share for site in training)}
        for circle in self._circles:
            own = [site for site in circle if site in training]
            able = {s for s in circle if s in helpers and self._sites[s].share in levels}
            if not any(self._sites[site].privacy for site in own):  # a sum with no noise at all
                able = {site for site in able if not self._sites[site].privacy}
            helped = [site for site in circle if site in own or site in able]
            rosters = [self._roster(its, own) for its in (own, helped) if len(its) >= FEWEST_PEERS]
            # Each listed peer that is left out lowers how many can be counted on.
            best = min(rosters, key=lambda roster: len(roster.sites) / roster.honest, default=None)
            if best and len(best.sites) / best.honest <= len(own):
                parties.append(best)
        masked = {site for party in parties for site in party.sites}
        return parties + [self.alone(site) for site in training if site not in masked]

    def check(self, training: Collection[str]) -> None:
        """Raises InputError if some site's rows have too little left for this run."""
        short = {}
        for name, site in self._sites.items():
            least = _TO_TRAIN if name in training else _TO_TEST
            allowance = self.allowance(name, untouched=name not in training)
            if site.privacy and allowance < least * site.privacy.rho:
                short[name] = site.privacy.rho_left / site.privacy.rho
        if used_up := [name for name, left in short.items() if left < LEAST_USEFUL]:
            if causes := [its for name in used_up if (its := self._sites[name].why_written_off)]:
                raise InputError("\n".join(causes))
            raise InputError(
                f"The privacy budget at {listing(used_up)} is used up: earlier runs have spent it "
                "for every row. Its owner can add new rows, or raise --dp-epsilon."
            )
        if short:
            enough = math.ceil(100 * 1.01 * _TO_TRAIN / min(short.values())) / 100
            raise InputError(
                f"--spend {self._spend:g} of what the rows at {listing(short)} have left is too "
                f"little of their privacy budget for this run. Give --spend {enough:g} or more."
            )

    def warnings(self) -> Iterator[str]:
        circled = {
            site for circle in self._circles if len(circle) >= FEWEST_PEERS for site in circle
        }
        if lone := [n for n, s in self._sites.items() if s.peering and n not in circled]:
            yield (
                f"{listing(lone)} will add all of their own noise, without masks: this run has no "
                f"{FEWEST_PEERS} sites that list each other's certificates in --peers."
            )

    def _roster(self, names: Sequence[str], training: Sequence[str]) -> Party:
        peerings = filter(None, (self._sites[name].peering for name in names))
        honest = min(peering.honest_among(len(names)) for peering in peerings)
        return Party(tuple(names), honest, min(map(self.allowance, training), default=math.inf))


def _circles(sites: Sequence[Description]) -> list[list[str]]:
    """Groups of sites that all list one another, each with the key that it really has."""

    def lists(one: Description, other: Description) -> bool:
        assert one.peering is not None
        assert other.peering is not None
        return one.peering.keys.get(other.name) == other.peering.keys[other.name]

    circles: list[list[Description]] = []
    for site in sites:
        fitting = (c for c in circles if all(lists(site, o) and lists(o, site) for o in c))
        if circle := next(fitting, None):
            circle.append(site)
        else:
            circles.append([site])
    return [sorted(site.name for site in circle) for circle in circles]
