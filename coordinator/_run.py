"""One run, from the sites' descriptions to a result, over any network."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from threadpoolctl import threadpool_limits

from collab_core._algorithms.as_it_is import certify_models
from collab_core._algorithms.contract import Outcome, Task
from collab_core._description import Description
from collab_core._errors import (
    CollabError,
    InputError,
    NotRealizableError,
    PeerError,
    StoppedError,
    UnreachableError,
)
from collab_core._queries import Reply, RunUsage, Wave
from collab_core._stats.certifier import Certifier
from coordinator._catalogue import choose_algorithm
from coordinator._journal import DivergedError, Journal
from coordinator._listener import SILENT, Listener
from coordinator._network import Network, drive
from coordinator._preparation import Method, models_under_test, prepare
from coordinator._result import Result, SiteResult, Status
from coordinator._settings import ConstantsName, Settings
from coordinator._verdicts import result_of

_LEAST_USEFUL_ALPHA = 1e-6  # of delta


def new_run_id() -> str:
    """Never derived from the seed: nodes must be able to tell a repeated run from the first."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def conduct(
    settings: Settings,
    network: Network,
    run_id: str,
    listener: Listener = SILENT,
    method: Method | None = None,
    journal: Journal | None = None,
) -> Result:
    method = method or Method()
    failure: CollabError | None = None
    try:
        sites = network.describe()
        sites = journal.recognise(sites) if journal else sites
    except UnreachableError as error:
        failure, sites = error, journal.sites if journal else []
        if not sites:
            unknown = [SiteResult(site, Status.UNREACHABLE) for site in error.sites]
            return Result(run_id, settings, unknown, failure=error)

    task, settings = prepare(settings, sites, run_id, listener, method)
    outcome = Outcome({})
    while not (failure or outcome.models):
        if journal:
            task = _after_earlier_attempts(task, settings, journal)
        try:
            # One thread is faster on small fits, and sums in the same order on every machine.
            with threadpool_limits(1):
                link = _Journaled(network, journal, task) if journal else network
                outcome = _learn(task, settings, method, link)
        except DivergedError:
            assert journal is not None
            listener.warn(
                "The replay differs from the run, perhaps after an upgrade. It goes on with new "
                "rows, and with the part of delta that the run had not spent."
            )
            journal.start_over()
            task, _ = prepare(settings, sites, run_id, replace(listener, warn=SILENT.warn), method)
        except (NotRealizableError, PeerError, UnreachableError) as error:
            failure = error  # rows may have left their sites, so the bill is still saved
        except KeyboardInterrupt:
            failure = StoppedError(f"Run {run_id} was interrupted. Its bill so far is saved.")

    spends = task.certifier.spends
    if journal and journal.is_ahead:
        task.study.books, spends = journal.books(), tuple(journal.all_spends())
    usage = {} if failure else _node_counts(task, network, listener.warn)
    result = replace(result_of(task, settings, outcome, usage, failure), spends=spends)
    if method.under_test and not failure:
        unseen = _unseen_origin(task, network, method.trained_in)
        result = replace(result, trained_in=method.trained_in, origin_unknown_at=unseen)
    for caution in result.cautions:
        listener.warn(caution)
    return result


def _learn(task: Task, settings: Settings, method: Method, network: Network) -> Outcome:
    if method.under_test:
        return drive(
            certify_models(models_under_test(method.under_test, task.study), task), network
        )
    if method.algorithm:
        return method.algorithm(task, network)
    return drive(choose_algorithm(settings)(task), network)


@dataclass(frozen=True)
class _Journaled(Network):
    network: Network
    journal: Journal
    task: Task

    def describe(self) -> list[Description]:
        return self.journal.sites

    def exchange(self, wave: Wave) -> Sequence[Reply]:
        self.journal.before_sending(wave, self.task.study.round, self.task.certifier.spends)
        return self.network.exchange(wave)


def _after_earlier_attempts(task: Task, settings: Settings, journal: Journal) -> Task:
    """If the run has had to start over, what it spent before that stays spent."""
    study, books = task.study, journal.books(earlier=True)
    if not books.spent:
        return task
    study.books, study.round = books, max(charge.round for charge in books.charges())
    certifier = Certifier(study, settings.targets, settings.delta, journal.earlier_spends())
    spent = certifier.alpha_left < _LEAST_USEFUL_ALPHA * settings.delta
    if spent or settings.constants is ConstantsName.PROOF:
        raise InputError(
            "This run cannot be replayed as it was, and has already spent its delta. Start a new "
            "run, with --fresh."
        )
    return replace(task, certifier=certifier)


def _node_counts(task: Task, network: Network, warn: Callable[[str], None]) -> dict[str, RunUsage]:
    try:
        usage = drive(task.study.ask_usage(), network)
    except (PeerError, UnreachableError) as error:
        warn(
            "The result stands, but the nodes' own counts are unknown, and so is whether earlier "
            f"runs touched the test rows. {error}"
        )
        return {}
    for site, bill in task.study.bills().items():
        if usage[site].bill != bill:
            warn(
                f"{site} counts {usage[site].bill.as_dict()} for this run, and we count "
                f"{bill.as_dict()}. Ask its owner whether its ledger was changed."
            )
    return usage


def _unseen_origin(task: Task, network: Network, trained_in: str | None) -> tuple[str, ...]:
    """Sites whose ledger cannot say which rows the model was fitted on."""
    try:
        usage = drive(task.study.ask_usage(trained_in), network) if trained_in else {}
    except (PeerError, UnreachableError):
        usage = {}
    return tuple(s for s in task.study.sites if s not in usage or not usage[s].bill.total)
