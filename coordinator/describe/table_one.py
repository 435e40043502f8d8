"""Table 1 of a study: from the sites' descriptions to its figures, over any network."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from collab_core.base.errors import InputError, PeerError, UnreachableError, listing
from collab_core.outcomes.events import Events
from collab_core.protocol.description import Description
from collab_core.protocol.usage import Finish, RunUsage
from collab_core.run.alignment import SchemaAlignment, letter_case_for
from collab_core.run.compatibility import check_compatible
from collab_core.run.listener import Listener
from collab_core.run.state import RunState
from coordinator.describe.apart import Apart, standing_apart
from coordinator.describe.asking import Read, read, rows_to_read, why_not
from coordinator.describe.figures import ROWS, Figure, Figures, together
from coordinator.network.driver import Network, drive
from coordinator.options.settings import Settings
from coordinator.study.scoping import scopes_to_train, selected


@dataclass(frozen=True)
class TableOne:
    """Some sites' figures. The others have the reason why they have none but their rows."""

    run_id: str
    title: str | None
    sites: Mapping[str, Description]
    read: Mapping[str, Read]
    unread: Mapping[str, str]
    usage: Mapping[str, RunUsage]  # at nodes
    warnings: Sequence[str]

    @cached_property
    def by_site(self) -> dict[str, Figures]:
        rows = {
            name: Figure(site.stock.rows if site.stock else site.capacity)
            for name, site in self.sites.items()
        }
        return {
            name: {ROWS: rows[name], **(self.read[name].figures if name in self.read else {})}
            for name in self.sites
        }

    @cached_property
    def in_all(self) -> Figures:
        return together(self.by_site)

    @property
    def name_of_all(self) -> str:
        return "all" if "all" not in self.sites else "all sites"

    @cached_property
    def apart(self) -> list[Apart]:
        return list(standing_apart(self.read))


def table_one(
    settings: Settings, network: Network, run_id: str, listener: Listener, *, has_ledgers: bool
) -> TableOne:
    """It takes the rows that a draft would. Tables have no ledger, so there it reads them all."""
    whole = network.describe()
    has_dated_events = any(s.is_dated and isinstance(s.outcome, Events) for s in whole)
    if has_ledgers and has_dated_events and not (settings.horizon or settings.test_from):
        raise InputError(
            "With --follow-up and a time column, a run's test period starts earlier for a longer "
            "horizon. Give the study's --horizon or --test-from, so that those rows stay untouched."
        )
    sites = selected(network, run_id, scopes_to_train(settings, whole, listener.warn))
    case = letter_case_for(sites, match_case=settings.match_case)
    alignment = SchemaAlignment(sites, case, settings.inputs)
    run = RunState(sites, run_id, alignment=alignment, spend=settings.spend)
    try:
        warnings = check_compatible(sites, alignment)
    except InputError as error:  # a first look is how its cause is found
        warnings = [f"These sites cannot learn together yet. {error}"]
    unread = {name: reason for name in run.sites if (reason := why_not(run, name))}
    if len(unread) == len(sites):
        reasons = listing(f"at {name}, {reason}" for name, reason in unread.items())
        raise InputError(f"No site can be described: {reasons}. Ask its owner, or add a site.")
    run.privacy.check(())
    sizes = {
        name: rows_to_read(site, has_ledger=has_ledgers)
        for name, site in run.sites.items()
        if name not in unread
    }
    found, usage = drive(read(run, sizes), network), {}
    with suppress(PeerError, UnreachableError):  # the figures stand, and are paid for
        usage = drive(run.ask_usage(), network) if has_ledgers else {}
        network.exchange([(name, Finish(run_id)) for name in sizes])
    return TableOne(run_id, settings.title, run.sites, found, unread, usage, warnings)
