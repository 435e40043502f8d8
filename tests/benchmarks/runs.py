"""Seeded runs in memory, on a synthetic population or on NAME.csv.gz in a folder."""

from functools import cache

import numpy as np
from joblib import Parallel, delayed

from collab_core.base.errors import FaultError
from collab_core.data.rows import Rows
from collab_core.simulation.spec import SimulationSpec, SiteOptions, Synthetic
from collab_core.tables.labelled import by_site
from collab_core.tables.reader import Table
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Settings
from coordinator.study.conduct import conduct
from coordinator.study.simulate import checked


@cache
def tables_in(path):
    return by_site(Table.read(str(path), lambda _: None), "label", "site", 0)


def sites_of(source, seed, **options):
    """As `simulate` makes them, but a table is read only once."""
    if isinstance(source, Synthetic):
        return SimulationSpec.from_options(options, source=source, seed=seed).build()
    return SiteOptions.from_options(options).table_sites(tables_in(source), seed)


def run_on(sites, seed, **options):
    network = MemoryNetwork(site.player for site in sites.values())
    result = conduct(Settings.from_options(options, seed=seed), network, "run")
    if isinstance(result.failure, FaultError) or (result.failure and not result.predictor):
        raise result.failure
    return checked(result, sites, seed)


def run(source, seed, **options):
    return run_on(sites_of(source, seed, **options), seed, **options)


def over_seeds(measure, seeds, *arguments, **options):
    """`measure` takes the seed last."""
    return Parallel(-1, batch_size=1)(delayed(measure)(*arguments, s, **options) for s in seeds)


def served(site):
    """All the rows that a run may have, in their shuffled order."""
    return site.player._stream.read(range(site.player._stream.size))


def held_out(sites):
    return Rows.concat([site.held_out.rows for site in sites.values()])


def held_out_error(result, sites):
    sizes = [len(sites[site.name].held_out.rows) for site in result.sites]
    return float(np.average([site.holdout_error for site in result.sites], weights=sizes))


def cost(results):
    """The median bill, with the certified runs over all runs."""
    passed = sum(result.certified for result in results)
    return f"{np.median([r.bill.total for r in results]):,.0f} ({passed}/{len(results)})"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
