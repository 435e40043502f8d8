"""One run of the monitor: read its record, ask each site what is new, and write the findings.

Nothing is lost if it is cut short. Its files are replaced whole, and a node repeats for free any
reply that the record lacks.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from collab_core.base.errors import CollabError, InputError, UnreachableError, explained
from collab_core.base.files import locked, write_atomically
from collab_core.base.options import Given
from collab_core.data.seeds import derive_seed
from collab_core.data.traits import SiteTable
from collab_core.protocol.description import Description
from collab_core.run.compatibility import check_names
from collab_core.run.listener import Listener
from collab_core.simulation.spec import SiteOptions
from coordinator.monitor.findings import FORMAT, Findings, site_finding
from coordinator.monitor.page import render
from coordinator.monitor.record import Record, SiteRecord, Terms
from coordinator.monitor.repairs import Whereabouts, repairs
from coordinator.monitor.visit import Errand, Visit
from coordinator.network.driver import Attendance, MemoryNetwork, Network, drive_each
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection
from coordinator.options.monitoring import MonitorOptions
from coordinator.options.settings import CERTIFY, NOT_LEARNING, CertifyOptions, Settings
from coordinator.predict.aims import Aims
from coordinator.predict.origin import Origin
from coordinator.predict.predictor import Predictor
from coordinator.study.folder import open_model

MONITOR_FILE, PAGE_FILE, _LOCK = "monitor.json", "monitor.html", ".monitoring"
_DIGEST = "record_sha256"


class LocalSites(NamedTuple):
    """Tables on this machine, with all their rows, whether they have labels or not."""

    options: SiteOptions
    tables: Mapping[str, SiteTable]


def monitor(
    saved: Path,
    sites: Connection | LocalSites,
    given: Given,
    whereabouts: Whereabouts,
    listener: Listener,
) -> Findings:
    predictor, origin = open_model(saved)
    folder = saved if saved.is_dir() else saved.parent
    running = InputError(f"A monitor is still going in {folder}. Let it end, or stop it first.")
    with _writing(folder), locked(folder / _LOCK, running):
        record = _record(folder, given, predictor, origin)
        asked, options = CertifyOptions.from_options(given), MonitorOptions.from_options(given)
        positive = record.terms.aims.positive
        errand = Errand(predictor, origin, positive, asked.spend, options.label_wait, asked.unseen)
        with _network(sites, record, listener) as network:
            errors = visit_all(record, errand, network)
        if not any(site.first_cohort is not None for site in record.sites.values()):
            _raise_bad_input(list(errors.values()))
        findings = replace(findings_of(record, predictor), errors=errors)
        findings = replace(findings, repairs=repairs(findings, predictor, folder, whereabouts))
        content = findings.to_json()
        stored = content | {_DIGEST: _digest(content["record"])}
        write_atomically(folder / MONITOR_FILE, json.dumps(stored) + "\n")
        write_atomically(folder / PAGE_FILE, render(findings))
    return findings


def options_for(from_file: Given, direct: Given) -> Given:
    """A study file's targets are for its next run. A monitor's are those of the certificate."""
    kept = {name: from_file.get(name) for name in (*MonitorOptions.options(), "spend", "unseen")}
    return kept | {name: value for name, value in direct.items() if value is not None}


def visit_all(record: Record, errand: Errand, network: Network) -> dict[str, CollabError]:
    """Adds what is new at each site to the record, and gives what went wrong at any."""
    present = network.roll_call()
    check_names([its.answer for its in present if isinstance(its.answer, Description)])
    names = [_name_of(attendance, record) for attendance in present]
    # A site that was down on every night so far is known only by its address.
    record.sites = {n: s for n, s in record.sites.items() if s.first_cohort is not None}
    count = max(len(errand.predictor.by_site), len({*names, *record.sites}))
    visits, errors = {}, {}
    for name, (place, _, answer) in zip(names, present, strict=True):
        site = record.sites.setdefault(name, SiteRecord(name, record.terms.delta / count))
        site.place = place
        if isinstance(answer, Description):
            visits[name] = Visit(errand, answer, site).steps()
        else:
            errors[name] = answer
    errors |= drive_each(visits, network)
    for name, site in record.sites.items():
        site.problem = _problem(errors[name]) if name in errors else None
        if name not in names:
            site.problem = "It was not asked this time, so this is what was known before."
    return errors


def findings_of(record: Record, predictor: Predictor) -> Findings:
    sites = [site_finding(s, record.terms, predictor) for _, s in sorted(record.sites.items())]
    return Findings(record, sites, datetime.now(UTC).isoformat(timespec="seconds"))


def _name_of(attendance: Attendance, record: Record) -> str:
    earlier = (site.name for site in record.sites.values() if site.place == attendance.place)
    return attendance.name or next(earlier, attendance.place)


def _problem(error: CollabError) -> str:
    if isinstance(error, UnreachableError):
        return "It did not answer. Check that its node is running. Nothing is lost meanwhile."
    return str(error)


def _raise_bad_input(errors: Sequence[CollabError]) -> None:
    """Where no site has ever been watched, there is nothing to write down."""
    if errors and all(isinstance(error, InputError) for error in errors):
        raise errors[0]


@contextmanager
def _network(
    sites: Connection | LocalSites, record: Record, listener: Listener
) -> Iterator[Network]:
    if isinstance(sites, Connection):
        with GrpcNetwork(sites, listener) as network:
            yield network
        return
    # Any noise must be new each night.
    noise_seed = derive_seed(0, _digest(record.to_json()))
    built = sites.options.table_sites(sites.tables, 0, noise_seed)
    yield MemoryNetwork(site.player for site in built.values())


def _record(folder: Path, given: Given, predictor: Predictor, origin: Origin) -> Record:
    if not (path := folder / MONITOR_FILE).exists():
        return Record(
            _terms(given, Terms(predictor.sha256, _aims(predictor, origin), 0.05, 365), predictor)
        )
    anew = (
        f"To start anew, move {path} away. With the same --positive and --spend, no row pays again."
    )
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise InputError(f"{path} has format {stored['format']!r}. Upgrade collab-pac.")
        if stored[_DIGEST] != _digest(stored["record"]):
            raise KeyError(_DIGEST)
        record = Record.from_json(stored["record"])
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged, or was edited. Restore it. {anew}") from None
    if _terms(given, record.terms, predictor) != record.terms:
        raise InputError(
            f"{path} was begun with another model, targets, --delta or --span. Changing them after "
            f"a look at the data would void its alarms. Leave those options out. {anew}"
        )
    return record


def _aims(predictor: Predictor, origin: Origin) -> Aims:
    """Those that the folder's run certified, or else those that the model was made for."""
    return origin.aims if origin.aims.targets else predictor.aims


def _terms(given: Given, usual: Terms, predictor: Predictor) -> Terms:
    """The usual ones, as far as no others are given."""
    positive = usual.aims.positive or predictor.outcome.aim.positive
    defaults = {"delta": usual.delta, "span": usual.span, "positive": positive}
    given = defaults | {name: value for name, value in given.items() if value is not None}
    asked = Settings.from_options(given, algorithm=CERTIFY, since=None, **NOT_LEARNING)
    if predictor.aimed(replace(asked.aim, positive=None)) is not predictor:
        raise InputError("A monitor keeps the model's --tolerance. Certify it with another first.")
    if not (targets := asked.targets or usual.aims.targets):
        raise InputError("This model has no target to hold it to. Give one, such as --epsilon.")
    positive = asked.positive if any(its.metric.per_class for its in targets) else None
    if (
        positive
        and predictor.case.key(positive)
        not in predictor.outcome.respelled(predictor.case.key).names
    ):
        raise InputError(f"The model has no class {positive!r}. Check --positive.")
    span = MonitorOptions.from_options(given).span
    return Terms(predictor.sha256, Aims(targets, positive), asked.delta, span)


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _writing(folder: Path) -> AbstractContextManager[None]:
    return explained(f"Cannot write to {folder}", "Copy the run's folder to where you can.")
