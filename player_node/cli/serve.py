"""`collab-node serve`: from a table and its owner's choices to a running node."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from collab_core.base.errors import CollabError, InputError
from collab_core.cli.output import say, show, warn
from collab_core.data.traits import Caveat
from collab_core.protocol.description import Description, check_site_name
from collab_core.protocol.policy import BLOCK, Policy, ShareLevel
from collab_core.protocol.promises import (
    EXACT_SUMS_LEAK,
    LABELS_NOT_COVERED,
    ONLY_SINCE,
    the_promise,
    what_leaves,
)
from collab_core.site.player import Player
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.sources import open_source
from collab_core.transport.channels import Address
from collab_core.transport.same_user import UserKey
from collab_core.transport.tls.roles import Role
from player_node.cli.exports import Exports
from player_node.cli.options import ServeOptions
from player_node.serving.coordinators import Coordinators
from player_node.serving.dialer import Dialer
from player_node.serving.server import serving
from player_node.serving.service import NodeService
from player_node.state.adoption import Adopted, Examined, adopt, examine
from player_node.state.loader import Fixing, load_table
from player_node.state.store import NodeState, state_to_serve

if TYPE_CHECKING:
    from collab_core.transport.tls.credentials import Credentials

_LOOK_SECONDS = 0.25
_ANYONE = "whoever is at the other end, without encryption or authentication"


def serve_table(
    table: str,
    label: str | None,
    options: ReadOptions,
    policy: Policy,
    node: ServeOptions,
    folder: Path,
    min_batch: int | None,
) -> None:
    """`min_batch` is None unless the owner gave it."""
    address, name, keys, masks = node.address(), node.name, None, None
    user = None if node.credentials or node.insecure else UserKey.to_serve()
    if node.credentials:
        from collab_core.transport.tls.credentials import Credentials

        keys = Credentials(node.credentials, Role.SITE, warn)
        if name not in (None, keys.identity.name):
            raise InputError(
                f"--name is {name!r}, and the certificate is for {keys.identity.name!r}. "
                "Leave out --name, or use this site's own --credentials."
            )
        name = keys.identity.name
        if node.peers:
            from player_node.cli.peers import about_peers, masks_from

            masks = masks_from(node.peers, keys, policy.min_honest)
            say(about_peers(name, masks.peering))
    name = open_source(table).site_name() if name is None else name
    check_site_name(name)
    with state_to_serve(folder) as state:
        policy = state.with_privacy(policy)
        fewest = min_batch or state.min_batch
        fixing = Fixing(fewest) if policy.dp_epsilon else None
        load = partial(load_table, table, label, options, folder, on_demand=bool(node.worklist))
        adopted: Adopted

        def serve(examined: Examined) -> Player:
            nonlocal adopted
            adopted = adopt(
                state, examined, policy, min_batch=min_batch, worklist=node.worklist, say=say
            )
            if adopted.news:
                warn(adopted.news)
            served = adopted.stream, adopted.policy, adopted.ledger
            return Player(name, *served, labels=adopted.labels, masks=masks)

        exports = Exports(open_source(table), state, partial(load, fixing=fixing), serve)
        loaded = load(warn, fixing=fixing and Fixing(fewest, node.renew_layout))
        player = serve(examine(state, loaded, reserve=node.reserve, new_people=node.new_people))
        exports.note_served(loaded)
        del loaded  # the stream has its own copy of the rows
        policy, site, past = player.policy, player.description, adopted.ledger.lifetime
        assert site.stock is not None
        cap = "" if policy.max_released is None else f" of at most {policy.max_released:,}"
        if policy.max_queries is not None:
            cap += f"; {adopted.ledger.queries:,} queries of at most {policy.max_queries:,}"
        if policy.min_batch != BLOCK:
            cap += f"; --min-batch is {policy.min_batch:,}"
        coordinators, whom = None, "only this user" if user else _ANYONE
        if keys:
            coordinators, whom = _coordinators(keys, node, state)
        say(
            f"{site.stock.rows:,} rows, {len(site.columns)} feature columns, "
            f"{site.outcome.summary}. Ledger in {folder}: {past.total:,} rows touched so far, and "
            f"{past.released:,} released{cap}. Left: {site.stock}.\nIt answers {whom}.\n"
            f"{_promise(site)}"
        )
        if policy.exact_sums and policy.share is not ShareLevel.ROWS:
            warn(f"--exact-sums sends no noise. {EXACT_SUMS_LEAK}")
        if not site.privacy and state.log("privacy"):
            warn("This ledger has had a privacy budget. Its promise ends with the first reply now.")
        if node.renew_layout:
            warn(
                "The layout was fixed anew, and leaves without noise. Leave out --renew-layout "
                "from now on, or each export's layout will."
            )
        if node.new_people:
            warn(
                "--new-people speaks for this export, and for none that the node takes up as it "
                "runs. Leave it out from now on, or it would speak at the next start too."
            )
        if Caveat.DRAFTED in site.traits.caveats:
            warn("The codebook is still marked `drafted`. The noise does not hide what it says.")
        service = NodeService(player, note_refusal=state.note_refusal)
        service.catch_up = exports.catch_up

        def look() -> None:
            if adopted.labels:
                adopted.labels.look()
            exports.look(service)

        with _watching(look):
            asyncio.run(_until_stopped(service, address, coordinators or user, node))


def _coordinators(
    keys: "Credentials", node: ServeOptions, state: NodeState
) -> tuple[Coordinators, str]:
    """Also says in words who they are."""

    def pin(name: str) -> None:
        state.keep_coordinators([name])
        say(
            f"From now on it answers only the coordinator {name!r}. To add another, restart it "
            "with --coordinator for each one."
        )

    names = state.keep_coordinators(node.coordinator)
    whom = " and ".join(f"the coordinator {n!r}" for n in names) or "the first coordinator to call"
    authority = " or ".join(keys.authorities)
    return Coordinators(keys, names, pin), f"only {whom}, certified by the authority {authority}"


@contextmanager
def _watching(look: Callable[[], None]) -> Iterator[None]:
    stopped, last_problem = threading.Event(), ""

    def watch() -> None:
        nonlocal last_problem
        while not stopped.wait(_LOOK_SECONDS):
            try:
                look()
            except (CollabError, OSError) as error:  # a full disk, say: the files keep the labels
                if str(error) != last_problem:
                    warn(last_problem := str(error))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        watcher.join()


def _promise(site: Description) -> str:
    sentences = [f"With --share {site.share}: {what_leaves(site.share, noisy=bool(site.privacy))}"]
    if privacy := site.privacy:
        sentences.append(the_promise(privacy.dp_epsilon, privacy.dp_delta))
        if site.peering and site.peering.min_honest > 1:
            sentences.append("Where it shares its noise, that rests on --min-honest.")
        sentences += [f"But {ONLY_SINCE}"] * privacy.partial + [LABELS_NOT_COVERED] * site.on_demand
    return " ".join(sentences)


async def _until_stopped(
    service: NodeService,
    address: Address,
    callers: Coordinators | UserKey | None,
    node: ServeOptions,
) -> None:
    name = service.player.description.name
    task = asyncio.current_task()
    assert task is not None
    for signum in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task itself
            asyncio.get_running_loop().add_signal_handler(signum, task.cancel)
    with suppress(asyncio.CancelledError):
        if node.connect:
            show(f"{name} is dialling {address}")
            await Dialer(service, address, callers, say).attend()
        async with serving(service, address, callers) as bound:
            show(f"{name} is listening on {bound}")
            await asyncio.Event().wait()
