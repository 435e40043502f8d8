"""A run over simulated sites, and a check of its result against what only a simulation knows."""

from contextlib import ExitStack
from dataclasses import replace

from collab_core._models.model import Model
from collab_core._populations import DOMAINS
from collab_core._populations.truth import true_error
from collab_core._recipes import Recipe, SimulatedSite, Synthetic
from coordinator._cluster import local_nodes
from coordinator._grpc_network import GrpcNetwork
from coordinator._listener import SILENT, Listener
from coordinator._network import MemoryNetwork, Network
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
    source, sites = recipe.source, recipe.build(listener.warn)
    domain = None
    if isinstance(source, Synthetic) and source.name in DOMAINS:
        domain = DOMAINS[source.name](source.shape(recipe.seed))
    with ExitStack() as stack:
        network: Network
        if transport is Transport.GRPC:
            addresses = stack.enter_context(local_nodes(recipe, list(sites)))
            network = stack.enter_context(GrpcNetwork(addresses, timeout, listener.warn))
        else:
            network = MemoryNetwork(site.player for site in sites.values())
        result = conduct(settings, network, run_id, listener, domain)
    result = replace(result, simulated=True, synthetic=isinstance(source, Synthetic))
    if result.predictor is None:
        return result
    models = result.predictor.by_site
    checked = [_check(site, sites[site.name], models[site.name], recipe) for site in result.sites]
    return replace(result, sites=checked)


def _check(result: SiteResult, site: SimulatedSite, model: Model, recipe: Recipe) -> SiteResult:
    if site.population:
        return replace(result, true_error=true_error(site.population, model, recipe.seed))
    if site.held_out:
        return replace(result, holdout_error=float(model.mistakes(site.held_out).mean()))
    return result
