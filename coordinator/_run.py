"""One run, from the sites' descriptions to a result, over any network."""

import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from threadpoolctl import threadpool_limits

from collab_core._algorithms import adaptive
from collab_core._algorithms.contract import Algorithm, Outcome, Task
from collab_core._errors import UnreachableError
from collab_core._learners import Learner
from collab_core._learners.linear import fit_linear
from collab_core._learners.trees import fit_trees
from collab_core._queries import RunUsage
from collab_core._roster import check_roster
from collab_core._seeds import generator
from collab_core._stats.certifier import Certifier
from collab_core._study import Progress, Study
from coordinator._network import Network, drive
from coordinator._predictor import Predictor
from coordinator._result import Result, SiteResult, Status
from coordinator._settings import AlgorithmName, LearnerName, Settings

_ALGORITHMS: dict[AlgorithmName, Algorithm] = {
    AlgorithmName.ADAPTIVE: adaptive.adaptive,
    AlgorithmName.UNIFORM: adaptive.uniform,
    AlgorithmName.ALONE: adaptive.alone,
}
_LEARNERS: dict[LearnerName, Learner] = {
    LearnerName.TREES: fit_trees,
    LearnerName.LINEAR: fit_linear,
}


def new_run_id() -> str:
    """Never derived from the seed: nodes must be able to tell a repeated run from the first."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def conduct(
    settings: Settings,
    network: Network,
    run_id: str,
    observe: Callable[[Progress], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> Result:
    try:
        sites = network.describe()
    except UnreachableError as error:
        absent = [SiteResult(site, Status.UNREACHABLE) for site in error.sites]
        return Result(run_id, settings, absent, outage=str(error))
    for warning in check_roster(sites):
        warn(warning)

    study = Study(sites, run_id, settings.budget, observe)
    certifier = Certifier(study, settings.epsilon, settings.delta)
    rng = generator(settings.seed, "algorithm")
    task = Task(study, certifier, _LEARNERS[settings.learner], settings.mode, rng)
    outcome, usage, outage = Outcome({}), {}, None
    try:
        # One thread is faster on small fits, and sums in the same order on every machine.
        with threadpool_limits(1):
            outcome = drive(_ALGORITHMS[settings.algorithm](task), network)
        usage = drive(study.ask_usage(), network)
    except UnreachableError as error:
        outage = error

    results = _site_results(task, outcome, usage, outage.sites if outage else ())
    for site in results:
        if site.usage and site.usage.bill != site.bill:
            warn(
                f"{site.name} counts {site.usage.bill.as_dict()} for this run, and we count "
                f"{site.bill.as_dict()}. Ask its owner whether its ledger was changed."
            )
    return Result(
        run_id,
        settings,
        results,
        rounds=study.round,
        predictor=Predictor(settings.mode, outcome.models) if outcome.models else None,
        spends=certifier.spends,
        charges=study.charges(),
        advice=outcome.advice,
        outage=str(outage) if outage else None,
    )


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
