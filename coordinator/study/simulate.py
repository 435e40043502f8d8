"""A run over simulated sites, and a check of its result against what only a simulation knows."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import fold
from collab_core.protocol.description import Description
from collab_core.protocol.queries import Wave
from collab_core.protocol.scope import table_of
from collab_core.run.listener import SILENT, Listener
from collab_core.simulation.populations import DOMAINS
from collab_core.simulation.spec import SimulatedSite, SimulationSpec, Synthetic, Wards
from collab_core.simulation.truth import measured_rates, true_rates
from collab_core.transport.same_user import UserKey
from coordinator.network.driver import MemoryNetwork, Network
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import DEFAULT_TIMEOUT, Connection, Endpoint
from coordinator.options.settings import Settings
from coordinator.options.sites import Transport
from coordinator.results.result import RunResult, SiteResult
from coordinator.study.cluster import local_nodes
from coordinator.study.conduct import conduct
from coordinator.study.preparation import NO_OVERRIDES, Overrides


def simulate(
    spec: SimulationSpec,
    settings: Settings,
    transport: Transport,
    run_id: str,
    listener: Listener = SILENT,
    timeout: float = DEFAULT_TIMEOUT,
    overrides: Overrides = NO_OVERRIDES,
) -> RunResult:
    """Make the sites, start their nodes unless they stay in memory, and make one run."""
    source, sites = spec.source, spec.build(listener.warn)
    if isinstance(source, Synthetic) and source.name in DOMAINS:
        overrides = replace(overrides, domain=DOMAINS[source.name](source.shape(spec.seed)))
    with ExitStack() as stack:
        network: Network
        if transport is Transport.GRPC:
            secret = secrets.token_hex(32)
            addresses = stack.enter_context(local_nodes(spec, list(sites), secret))
            connection = Connection(
                [Endpoint(address) for address in addresses], timeout, key=UserKey(secret)
            )
            network = _SameRows(stack.enter_context(GrpcNetwork(connection, listener)), sites)
        else:
            network = MemoryNetwork(site.player for site in sites.values())
        result = checked(conduct(settings, network, run_id, listener, overrides), sites, spec.seed)
    return replace(result, synthetic=result.synthetic or isinstance(source, Wards))


@dataclass(frozen=True)
class _SameRows(Network):
    """Each node process reads the tables for itself, and a query may answer each differently.

    The rows held out here could then be rows that a node trains on.
    """

    network: Network
    sites: Mapping[str, SimulatedSite]

    def describe(self) -> list[Description]:
        served = self.network.describe()
        own = {name: site.player.description.stream_id for name, site in self.sites.items()}
        if others := [
            repr(site.name)
            for site in served
            if table_of(site.stream_id) != table_of(own[site.name])
        ]:
            raise InputError(
                f"The table of site {listing(others)} gave other rows, or another order, when its "
                "node read it again. End a --query with ORDER BY on a unique key, and keep the "
                "table unchanged while the simulation starts."
            )
        return served

    def exchange(self, wave: Wave) -> Sequence[Any]:
        return self.network.exchange(wave)


def checked(result: RunResult, sites: Mapping[str, SimulatedSite], seed: int) -> RunResult:
    """The result, with each site's true rates or its rates on the rows held out."""

    def check(site: SiteResult) -> SiteResult:
        if result.predictor is None:
            return site
        simulated, model = sites[site.name], result.predictor.by_site[site.name]
        positive = result.settings.positive
        if positive is not None and positive not in model.outcome.names:
            known = (*model.outcome.names, *simulated.player.description.outcome.names)
            positive = next((c for c in known if fold(c) == fold(positive or "")), positive)
        if simulated.population:
            return replace(site, true_rates=true_rates(simulated.population, model, seed, positive))
        if simulated.held_out:
            rows, days, period = simulated.held_out.rows, simulated.held_out.days, site.test_days
            rows = rows if days is None or period is None else rows[days >= period.first]
            rates = measured_rates(rows, model, positive)
            return replace(site, holdout_rates=rates, held_out=len(simulated.held_out.rows))
        return site

    synthetic = any(site.population for site in sites.values())
    return replace(result, sites=[*map(check, result.sites)], simulated=True, synthetic=synthetic)
