"""Describing running nodes, or tables in this process."""

from collections.abc import Mapping

from collab_core.base.options import Given
from collab_core.data.traits import SiteTable
from collab_core.run.listener import Listener
from collab_core.simulation.spec import SiteOptions
from coordinator.describe.table_one import TableOne, table_one
from coordinator.network.driver import MemoryNetwork
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection
from coordinator.options.describing import DescribeOptions
from coordinator.study.conduct import new_run_id


def of_nodes(connection: Connection, asked: DescribeOptions, listener: Listener) -> TableOne:
    settings = asked.settings()
    with GrpcNetwork(connection, listener) as network:
        return table_one(settings, network, new_run_id(), listener, has_ledgers=True)


def of_tables(
    tables: Mapping[str, SiteTable], given: Given, asked: DescribeOptions, listener: Listener
) -> TableOne:
    """Without noise, no row is kept back for the sake of a whole block."""
    options, settings = SiteOptions.from_options(given), asked.settings()
    if not options.is_private and given.get("min_batch") is None:
        options = SiteOptions.from_options(given, min_batch=1)
    sites = options.table_sites(tables, settings.seed)
    network = MemoryNetwork(site.player for site in sites.values())
    return table_one(settings, network, new_run_id(), listener, has_ledgers=False)
