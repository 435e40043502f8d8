"""`collab-node serve`: from a table and its owner's choices to a running node."""

import asyncio
import signal
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from collab_core.cli.output import say, show, warn
from collab_core.protocol.policy import Policy
from collab_core.site.player import Player
from collab_core.tables.options import ReadOptions
from collab_core.transport.channels import Address
from player_node.cli.disclosure import WHAT_LEAVES
from player_node.serving.dialer import Dialer
from player_node.serving.server import serving
from player_node.serving.service import NodeService
from player_node.state.loader import load_table
from player_node.state.store import state_to_serve

if TYPE_CHECKING:
    from collab_core.transport.tls.credentials import Credentials


@dataclass(frozen=True)
class Link:
    address: Address
    dials_out: bool
    credentials: "Credentials | None"
    coordinators: Collection[str]


def serve(
    table: Path,
    label: str,
    options: ReadOptions,
    name: str,
    policy: Policy,
    link: Link,
    folder: Path,
) -> None:
    with state_to_serve(folder) as state:
        adopted = state.adopt(load_table(table, label, options, state.recognition))
        if adopted.news:
            warn(adopted.news)
        policy = state.keep_caps(policy)
        player = Player(name, adopted.stream, policy, adopted.ledger)
        site, past = player.description, adopted.ledger.lifetime
        cap = "" if policy.max_released is None else f" of at most {policy.max_released:,}"
        queries = (
            ""
            if policy.max_queries is None
            else f"; {adopted.ledger.queries:,} queries of at most {policy.max_queries:,}"
        )
        callers = (
            f"a coordinator certified by the authority {' or '.join(link.credentials.authorities)}"
            if link.credentials
            else "whoever is at the other end, without encryption or authentication"
        )
        say(
            f"{site.rows:,} rows, {len(site.columns)} feature columns, {len(site.classes)} "
            f"classes. Ledger in {folder}: {past.total:,} rows touched so far, and "
            f"{past.released:,} released{cap}{queries}.\nIt answers {callers}.\n"
            f"With --share {policy.share}, {WHAT_LEAVES[policy.share]}"
        )
        asyncio.run(
            _until_stopped(NodeService(player, note_refusal=state.note_refusal), link, name)
        )


async def _until_stopped(service: NodeService, link: Link, name: str) -> None:
    task = asyncio.current_task()
    assert task is not None
    for signum in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task itself
            asyncio.get_running_loop().add_signal_handler(signum, task.cancel)
    with suppress(asyncio.CancelledError):
        if link.dials_out:
            show(f"{name} is dialling {link.address}")
            await Dialer(service, link.address, link.credentials, link.coordinators, say).attend()
        async with serving(service, link.address, link.credentials, link.coordinators) as bound:
            show(f"{name} is listening on {bound}")
            await asyncio.Event().wait()
