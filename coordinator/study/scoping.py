"""Choosing the rows that a run is about at each site, before it touches any."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from collab_core.base.errors import InputError, listing
from collab_core.data.days import day_of, day_text
from collab_core.outcomes.outcome import Aim
from collab_core.protocol.description import Description
from collab_core.protocol.scope import Scope, Use
from collab_core.protocol.usage import Select, Usage
from collab_core.run.compatibility import check_names
from coordinator.network.driver import Network
from coordinator.options.settings import ALL_ROWS, ConstantsName, Settings
from coordinator.predict.origin import Origin
from coordinator.study.periods import cuts_for, last_followed

_FEW_CORRECTED = 0.005  # of a table. More rows that are written off must be new people too.


def selected(network: Network, run_id: str, scopes: Mapping[str, Scope]) -> list[Description]:
    return list(network.exchange([(site, Select(run_id, its)) for site, its in scopes.items()]))


def scopes_to_train(
    settings: Settings, sites: Sequence[Description], warn: Callable[[str], None]
) -> dict[str, Scope]:
    check_names(sites)
    by_proof = settings.constants == ConstantsName.PROOF  # whose training rows are its evidence
    whole = Scope(Use.RUN, settings.delta, untouched_only=by_proof)
    whole = Scope(Use.DRAFT) if settings.draft else whole
    scopes = {site.name: _since(whole, site, settings.since) for site in sites}
    last_days = {site.name: last_followed(site, settings.aim) for site in sites}
    cuts = cuts_for(sites, settings.test_from, scopes[sites[0].name].first_day, last_days, warn)
    if cuts and by_proof:
        raise InputError(
            "The paper's theorems assume that a model trains on rows like those that it is for, so "
            "--constants proof cannot go with a --time-column. Leave out one of the two."
        )
    return {
        s: replace(its, test_from=cuts.get(s), last_day=last_days[s]) for s, its in scopes.items()
    }


@dataclass(frozen=True)
class SignOff:
    """What the sites' ledgers know of the runs behind a saved model."""

    origin: Origin
    trained: Mapping[str, Scope]  # the scope of the run that trained it, where that is known
    fitted: Mapping[str, Scope]  # and of the last that changed it

    @classmethod
    def asked(cls, network: Network, sites: Sequence[Description], origin: Origin) -> "SignOff":
        def scopes_of(run_id: str | None) -> dict[str, Scope]:
            if run_id is None:
                return {}
            replies = network.exchange([(site.name, Usage(run_id)) for site in sites])
            pairs = zip(sites, replies, strict=True)
            return {site.name: its.scope or Scope() for site, its in pairs if its.bill.total}

        check_names(sites)
        trained = scopes_of(origin.trained_in)
        later = scopes_of(origin.fitted_in) if origin.fitted_in != origin.trained_in else {}
        return cls(origin, trained, trained | later)

    def scopes(
        self, settings: Settings, sites: Sequence[Description], aim: Aim
    ) -> dict[str, Scope]:
        scopes = {}
        for site in sites:
            scope = Scope(Use.SIGN_OFF, settings.delta, last_day=last_followed(site, aim))
            if settings.since:
                scope = _since(scope, site, settings.since)
                scope = replace(scope, claim_cohort=scope.first_cohort)
            elif site.name in self.fitted:
                scope = _since_the_model(scope, site, self.fitted[site.name])
            elif not settings.unseen and (day := self._first_later_day(site)) is not None:
                scope = replace(scope, first_day=day)
            # A recalibration may use rows that a monitor has scored, and no training has had.
            may_reuse = settings.recalibrate and self._is_after_training(site.name, scope)
            scopes[site.name] = replace(scope, untouched_only=not may_reuse)
        return scopes

    def sites_that_cannot_tell(self, sites: Sequence[Description]) -> list[str]:
        """Those where neither a ledger nor a date shows that the model never saw the rows."""
        last = self.origin.last_day
        return [
            site.name
            for site in sites
            if site.name not in self.trained
            and (last is None or site.scope.first_day is None or site.scope.first_day <= last)
        ]

    def refusal(self, sites: Sequence[str]) -> InputError:
        cause = (
            "knows the run that first trained this model"
            if self.origin.trained_in
            else "can be asked which run made this model, since its result.json is not beside it"
        )
        dated = ""
        if (last := self.origin.last_day) is not None:
            dated = (
                f" Rows after {day_text(last)}, by a --time-column, would need no such word, and "
                "none were found."
            )
        return InputError(
            f"No ledger at {listing(sites)} {cause}. So it may have seen the rows that would test "
            "it, and a model from `simulate` has seen all of its tables. If a site took part in "
            "the run, serve it with the --state that it had then. If the model never saw these "
            f"people, as at a site that joins later, add --unseen.{dated}"
        )

    def _first_later_day(self, site: Description) -> int | None:
        last, days = self.origin.last_day, site.stock.days if site.stock else {}
        return last + 1 if last is not None and days and max(days) > last else None

    def _is_after_training(self, site: str, scope: Scope) -> bool:
        days, trained = self.origin.train_days, self.trained.get(site)
        is_later = days is not None and scope.first_day is not None and scope.first_day > days.last
        return is_later or (trained is not None and scope.first_cohort >= (trained.cohorts or 1))


def _since_the_model(scope: Scope, site: Description, model: Scope) -> Scope:
    """The rows that have arrived since. If none has, those that the model's own claim was about."""
    if site.stock is None:
        return scope
    day = model.test_from if model.is_split else model.first_day
    scope = replace(scope, first_day=day if site.is_dated else None)
    first_new = model.cohorts or 1  # a run of an earlier release had the ledger's first cohort
    later = site.stock.cohorts[first_new:]
    rows, written_off = sum(its.rows for its in later), sum(its.written_off for its in later)
    if rows - written_off >= site.block or written_off > _FEW_CORRECTED * site.stock.rows:
        return replace(scope, first_cohort=first_new, claim_cohort=first_new)
    return replace(scope, first_cohort=model.first_cohort)


def _since(scope: Scope, site: Description, since: str | None) -> Scope:
    """By the time column or, without one, by when each export was taken up."""
    if since is None or since == ALL_ROWS:
        return scope
    if site.is_dated:
        return replace(scope, first_day=day_of(since))
    cohorts = site.stock.cohorts if site.stock else ()
    later = [i for i, cohort in enumerate(cohorts) if _moment(cohort.time) >= _moment(since)]
    if not later:
        raise InputError(
            f"{site.name} has no --time-column, and has taken up no export since {since}. Give an "
            "earlier --since, or leave it out."
        )
    return replace(scope, first_cohort=later[0])


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
