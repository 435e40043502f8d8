"""One run, from the sites' descriptions to a result, over any network."""

import secrets
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from collab_core.algorithms.loop import learn_and_certify
from collab_core.algorithms.task import Conclusion, Task
from collab_core.base.errors import (
    CollabError,
    FaultError,
    InputError,
    NotRealizableError,
    PeerError,
    StoppedError,
    UnreachableError,
    WaitingError,
    listing,
)
from collab_core.certify.certifier import Certifier
from collab_core.protocol.description import Description
from collab_core.protocol.queries import Wave
from collab_core.protocol.usage import RunUsage
from collab_core.run.listener import SILENT, Listener
from coordinator.network.driver import Network, drive
from coordinator.options.settings import ConstantsName, Settings
from coordinator.results.result import RunResult, SiteResult, Status
from coordinator.study.folder import open_model
from coordinator.study.journal import DivergedError, Journal
from coordinator.study.preparation import NO_OVERRIDES, Overrides, prepare, stopping_policy
from coordinator.study.scoping import SignOff, scopes_to_train, selected
from coordinator.study.verdicts import result_of

_LEAST_USEFUL_ALPHA = 1e-6  # of delta


def new_run_id() -> str:
    """Never derived from the seed: nodes must be able to tell a repeated run from the first."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def conduct(
    settings: Settings,
    network: Network,
    run_id: str,
    listener: Listener = SILENT,
    overrides: Overrides = NO_OVERRIDES,
    journal: Journal | None = None,
) -> RunResult:
    """Make one run. With a `journal` it is written down as it goes, or resumed from there."""
    failure: CollabError | None = None
    warnings: list[str] = []

    def warn_and_keep(warning: str) -> None:
        listener.warn(warning)
        warnings.append(warning)

    replaces, sign_off = _replaced_by(settings, overrides), None
    if overrides.under_test:
        overrides = replace(overrides, under_test=overrides.under_test.aimed(settings.aim))
    try:
        whole = network.describe()
        if overrides.under_test:
            sign_off = SignOff.asked(network, whole, overrides.origin)
            scopes = partial(sign_off.scopes, settings, whole, overrides.under_test.outcome.aim)
        else:
            scopes = partial(scopes_to_train, settings, whole, warn_and_keep)

        def select() -> list[Description]:
            return selected(network, run_id, scopes())

        sites = journal.recognise(whole, select) if journal else select()
    except UnreachableError as error:
        failure, sites = error, journal.sites if journal else []
        if not sites:
            unknown = [SiteResult(site, Status.UNREACHABLE) for site in error.sites]
            return RunResult(run_id, settings, unknown, failure=error)
        absent = [site.name for site in sites if site.name not in error.answered] or error.sites
        failure = UnreachableError(absent, f"The run still needs {listing(absent, 20)}. {error}")

    asked = settings
    settings, task = prepare(asked, sites, run_id, replace(listener, warn=warn_and_keep), overrides)
    conclusion, unknown_at = Conclusion({}), []
    if sign_off and (unknown_at := sign_off.sites_that_cannot_tell(sites)) and not settings.unseen:
        raise sign_off.refusal(unknown_at)
    while not (failure or conclusion.fitted):
        if journal:
            task = _after_earlier_attempts(settings, task, journal)
        try:
            # One thread is faster on small fits, and sums in the same order on every machine.
            with threadpool_limits(1):
                sites_network = _Journaled(network, journal, task) if journal else network
                conclusion = _learn(settings, task, overrides, sites_network)
        except DivergedError:
            assert journal is not None
            listener.warn(
                "The replay differs from the run, perhaps after an upgrade. It goes on with new "
                "rows, and with the part of delta that the run had not spent."
            )
            journal.start_over()
            _, task = prepare(asked, sites, run_id, replace(listener, warn=SILENT.warn), overrides)
        except (NotRealizableError, PeerError, UnreachableError, WaitingError) as error:
            failure = error  # rows may have left their sites, so the bill is still saved
        except KeyboardInterrupt:
            failure = StoppedError(f"Run {run_id} was interrupted. Its bill so far is saved.")
        except Exception as error:
            if not task.run.billing.spent:
                raise
            failure = error if isinstance(error, CollabError) else _fault(error)

    if failure and not (overrides.under_test or isinstance(failure, WaitingError)):
        conclusion = _models_so_far(task)
    if failure and (labels := network.labels_so_far()):
        task.run.labelling.enter(labels)
    spends = task.certifier.spends
    if journal and journal.is_ahead:
        task.run.billing, spends = journal.billing(), tuple(journal.all_spends())
        task.run.labelling.progress.clear()  # only the nodes know how many were asked for by now
    usage = {} if failure else _node_counts(task, network, warn_and_keep)
    result = replace(
        result_of(settings, task, conclusion, usage, failure, overrides.under_test), spends=spends
    )
    result = replace(result, replaces=replaces, command=overrides.command)
    if overrides.under_test and not failure:
        result = replace(result, tested=overrides.origin, origin_unknown_at=unknown_at)
    for caution in result.cautions:
        listener.warn(caution)
    return replace(result, cautions=(*warnings, *result.cautions))


def _replaced_by(settings: Settings, overrides: Overrides) -> Mapping[str, str | None] | None:
    """The model that this run's takes the place of. One that is only tested keeps its own."""
    model, origin = overrides.under_test, overrides.origin
    if settings.replaces:
        model, origin = open_model(Path(settings.replaces))
    elif not settings.recalibrate:
        return origin.replaces
    return {"model_sha256": model.sha256, "run_id": origin.run_id} if model else None


def _fault(error: Exception) -> CollabError:
    where = traceback.extract_tb(error.__traceback__)[-1]
    fault = FaultError(
        f"The run met an unexpected {error!r:.300} in {where.name} ({Path(where.filename).name}, "
        f"line {where.lineno}). Its bill is saved. If that is not your own code, please report it."
    )
    fault.__cause__ = error
    return fault


def _models_so_far(task: Task) -> Conclusion:
    with suppress(Exception):  # there may be none yet, and the bill must be saved whatever happens
        return Conclusion({site: task.so_far[site]() for site in task.run.sites})
    return Conclusion({})


def _learn(settings: Settings, task: Task, overrides: Overrides, network: Network) -> Conclusion:
    if overrides.algorithm:
        return overrides.algorithm(task, network)
    return drive(learn_and_certify(stopping_policy(settings, task, overrides.under_test)), network)


@dataclass(frozen=True)
class _Journaled(Network):
    """A network that writes each wave down before it is sent."""

    network: Network
    journal: Journal
    task: Task

    def describe(self) -> list[Description]:
        return self.journal.sites

    def exchange(self, wave: Wave) -> Sequence[Any]:
        self.journal.before_sending(
            wave, self.task.run.round, self.task.certifier.spends, self.task.run.billing.sent
        )
        return self.network.exchange(wave)


def _after_earlier_attempts(settings: Settings, task: Task, journal: Journal) -> Task:
    """If the run has had to start over, what it spent before that stays spent."""
    run, billing = task.run, journal.billing(earlier=True)
    if not billing.spent:
        return task
    run.billing, run.round = billing, max(charge.round for charge in billing.charges())
    certifier = Certifier(run, settings.targets, settings.delta, journal.earlier_spends())
    spent = certifier.alpha_left < _LEAST_USEFUL_ALPHA * settings.delta
    if spent or settings.constants == ConstantsName.PROOF:
        raise InputError(
            "This run cannot be replayed as it was, and has already spent its delta. Start a new "
            "run."
        )
    return replace(task, certifier=certifier)


def _node_counts(task: Task, network: Network, warn: Callable[[str], None]) -> dict[str, RunUsage]:
    try:
        usage = drive(task.run.ask_usage(), network)
    except (PeerError, UnreachableError) as error:
        warn(
            "The result stands, but the nodes' own counts are unknown, and so is whether earlier "
            f"runs touched the test rows. {error}"
        )
        return {}
    for site, bill in task.run.bills().items():
        if usage[site].bill != bill:
            warn(
                f"{site} counts {usage[site].bill.as_dict()} for this run, and we count "
                f"{bill.as_dict()}. Ask its owner whether its ledger was changed."
            )
    return usage
