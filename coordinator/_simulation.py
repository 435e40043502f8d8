"""A run over simulated sites, and a check of its result against what only a simulation knows."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from collab_core._populations import DOMAINS
from collab_core._populations.truth import measured_rates, true_rates
from collab_core._recipes import Recipe, SimulatedSite, Synthetic
from collab_core._spelling import fold
from coordinator._cluster import local_nodes
from coordinator._listener import SILENT, Listener
from coordinator._network import MemoryNetwork, Network
from coordinator._preparation import Method
from coordinator._remote.connection import Connection, Endpoint
from coordinator._remote.network import GrpcNetwork
from coordinator._result import Result, SiteResult
from coordinator._run import conduct
from coordinator._settings import DEFAULT_TIMEOUT, Settings, Transport


def simulate(
    recipe: Recipe,
    settings: Settings,
    transport: Transport,
    run_id: str,
    listener: Listener = SILENT,
    timeout: float = DEFAULT_TIMEOUT,
) -> Result:
    source, sites, method = recipe.source, recipe.build(listener.warn), Method()
    if isinstance(source, Synthetic) and source.name in DOMAINS:
        method = Method(domain=DOMAINS[source.name](source.shape(recipe.seed)))
    with ExitStack() as stack:
        network: Network
        if transport is Transport.GRPC:
            addresses = stack.enter_context(local_nodes(recipe, list(sites)))
            connection = Connection([Endpoint(address) for address in addresses], timeout)
            network = stack.enter_context(GrpcNetwork(connection, listener))
        else:
            network = MemoryNetwork(site.player for site in sites.values())
        return checked(conduct(settings, network, run_id, listener, method), sites, recipe.seed)


def checked(result: Result, sites: Mapping[str, SimulatedSite], seed: int) -> Result:
    def check(site: SiteResult) -> SiteResult:
        if result.predictor is None:
            return site
        simulated, model = sites[site.name], result.predictor.by_site[site.name]
        positive = result.settings.positive
        if positive is not None and positive not in model.classes:
            known = (*model.classes, *simulated.player.description.classes)
            positive = next((c for c in known if fold(c) == fold(positive or "")), positive)
        if simulated.population:
            return replace(site, true_rates=true_rates(simulated.population, model, seed, positive))
        if simulated.held_out:
            return replace(site, holdout_rates=measured_rates(simulated.held_out, model, positive))
        return site

    synthetic = any(site.population for site in sites.values())
    return replace(result, sites=[*map(check, result.sites)], simulated=True, synthetic=synthetic)
