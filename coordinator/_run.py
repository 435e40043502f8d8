"""One run, from the sites' descriptions to a result, over any network."""

import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from threadpoolctl import threadpool_limits

from collab_core._algorithms.contract import Outcome, Task
from collab_core._errors import (
    CollabError,
    NotRealizableError,
    PeerError,
    StoppedError,
    UnreachableError,
)
from collab_core._populations.hard import Domain
from collab_core._queries import RunUsage
from collab_core._roster import check_roster
from collab_core._seeds import generator
from collab_core._stats.certifier import Certifier
from collab_core._study import Study
from coordinator._catalogue import choose_algorithm, choose_learner
from coordinator._listener import SILENT, Listener
from coordinator._network import Network, drive
from coordinator._predictor import Predictor
from coordinator._result import Result, SiteResult, Status
from coordinator._settings import Settings


def new_run_id() -> str:
    """Never derived from the seed: nodes must be able to tell a repeated run from the first."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def conduct(
    settings: Settings,
    network: Network,
    run_id: str,
    listener: Listener = SILENT,
    domain: Domain | None = None,
) -> Result:
    warn = listener.warn
    try:
        sites = network.describe()
    except UnreachableError as error:
        unknown = [SiteResult(site, Status.UNREACHABLE) for site in error.sites]
        return Result(run_id, settings, unknown, failure=error)
    for warning in check_roster(sites):
        warn(warning)

    study = Study(sites, run_id, settings.budget, listener.observe)
    certifier = Certifier(study, settings.epsilon, settings.delta)
    rng = generator(settings.seed, "algorithm")
    learner = choose_learner(settings.learner, sites, domain)
    task = Task(study, certifier, learner, settings.mode, rng, listener.announce)
    outcome = Outcome({})
    absent: tuple[str, ...] = ()
    failure: CollabError | None = None
    try:
        # One thread is faster on small fits, and sums in the same order on every machine.
        with threadpool_limits(1):
            outcome = drive(choose_algorithm(settings)(task), network)
    except UnreachableError as error:
        failure, absent = error, error.sites
    except (NotRealizableError, PeerError) as error:
        failure = error  # rows may have left their sites, so the bill is still saved
    except KeyboardInterrupt:
        failure = StoppedError(f"Run {run_id} was interrupted. Its bill so far is saved.")
    usage = {} if failure else _node_counts(study, network, warn)

    results = _site_results(task, outcome, usage, absent)
    certified = tuple(site.name for site in results if site.status is Status.CERTIFIED)
    return Result(
        run_id,
        settings,
        results,
        rounds=study.round,
        predictor=Predictor(settings.mode, outcome.models, certified) if outcome.models else None,
        spends=certifier.spends,
        charges=study.charges(),
        advice=outcome.advice,
        failure=failure,
    )


def _node_counts(
    study: Study, network: Network, warn: Callable[[str], None]
) -> dict[str, RunUsage]:
    try:
        usage = drive(study.ask_usage(), network)
    except (PeerError, UnreachableError) as error:
        warn(
            "The result stands, but the nodes' own counts are unknown, and so is whether earlier "
            f"runs touched the test rows. {error}"
        )
        return {}
    for site, bill in study.bills().items():
        if usage[site].bill != bill:
            warn(
                f"{site} counts {usage[site].bill.as_dict()} for this run, and we count "
                f"{bill.as_dict()}. Ask its owner whether its ledger was changed."
            )
    return usage


def _site_results(
    task: Task, outcome: Outcome, usage: Mapping[str, RunUsage], absent: tuple[str, ...]
) -> list[SiteResult]:
    """Statuses and bounds come from the certifier, for the very models that are returned."""
    results = []
    for site, bill in task.study.bills().items():
        model = outcome.models.get(site)
        if site in absent:
            status = Status.UNREACHABLE
        elif model and task.certifier.is_certified(site, model):
            status = Status.CERTIFIED
        elif site in outcome.advice.rows_needed:
            status = Status.TOO_FEW_ROWS
        else:
            status = Status.NOT_CERTIFIED
        finding = task.certifier.finding(site, model) if model else None
        rows = task.study.sites[site].rows
        results.append(SiteResult(site, status, bill, rows, finding, usage.get(site)))
    return results
