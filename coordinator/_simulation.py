"""A run over simulated sites, and a check of its result against what only a simulation knows."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from collab_core._models.model import Model
from collab_core._populations.truth import true_error
from collab_core._recipes import Recipe, SimulatedSite, Synthetic
from collab_core._study import Progress
from coordinator._cluster import local_nodes
from coordinator._grpc_network import GrpcNetwork
from coordinator._network import MemoryNetwork, Network
from coordinator._result import Result, SiteResult
from coordinator._run import conduct
from coordinator._settings import DEFAULT_TIMEOUT, Settings, Transport


def simulate(
    recipe: Recipe,
    settings: Settings,
    transport: Transport,
    run_id: str,
    observe: Callable[[Progress], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Result:
    sites = recipe.build(warn)
    with ExitStack() as stack:
        network: Network
        if transport is Transport.GRPC:
            addresses = stack.enter_context(local_nodes(recipe, list(sites)))
            network = stack.enter_context(GrpcNetwork(addresses, timeout, warn))
        else:
            network = MemoryNetwork(site.player for site in sites.values())
        result = conduct(settings, network, run_id, observe, warn)
    result = replace(result, synthetic=isinstance(recipe.source, Synthetic))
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
