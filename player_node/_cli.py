"""The `collab-node` command. Heavy imports wait until a command needs them."""

import asyncio
import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from collab_core._player import Player
from collab_core._queries import Share, check_site_name
from collab_core._streams import TableStream
from collab_core._tables.names import name_after
from collab_core._terminal import new_app, run_app, say
from collab_core._wire.channels import Address
from player_node import _audit
from player_node._loader import load_rows
from player_node._state import state_to_serve

_app = new_app("Serve one site's table to a collab-pac coordinator.")

_WHAT_LEAVES = {
    Share.ROWS: "Whoever can reach this port may ask for any row, with all its columns.",
    Share.COUNTS: "No row leaves: only the table's description and counts of mistakes.",
}


@_app.command()
def serve(
    table: Annotated[Path, Argument(help="A CSV or Parquet file.")],
    label: Annotated[str, Option(help="The column to predict.")],
    share: Annotated[
        Share, Option(help="What may leave: rows and error counts, or error counts only.")
    ],
    name: Annotated[
        str | None, Option(help="The site's name.", show_default="the file's name")
    ] = None,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where to listen. Port 0 picks a free one.")
    ] = "127.0.0.1:50051",
    state: Annotated[
        Path | None,
        Option(help="The folder for the ledger and shuffle seed.", show_default="node-state/NAME"),
    ] = None,
    insecure: Annotated[
        bool, Option("--insecure", help="Allow plaintext on an address other than loopback.")
    ] = False,
) -> None:
    """Answer sample and error-test requests from a table, until stopped."""
    address = Address.parse(listen, insecure=insecure)
    rows = load_rows(table, label)
    name = name_after(table) if name is None else name
    check_site_name(name)
    folder = state or Path("node-state", quote(name, safe=""))
    with state_to_serve(folder) as stored:
        stream = TableStream(rows, label, stored.seed)
        del rows  # the stream has its own, shuffled copy
        player = Player(name, stream, share, stored.ledger_for(stream.stream_id))
        asyncio.run(_serve_until_stopped(player, address, folder))


async def _serve_until_stopped(player: Player, address: Address, folder: Path) -> None:
    from player_node._server import serving

    stop = asyncio.Event()
    for signum in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task instead
            asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    site = player.description
    async with serving(player, address) as bound:
        say(
            f"{site.rows:,} rows, {len(site.columns)} feature columns, {len(site.classes)} "
            f"classes. Ledger in {folder}.\n{_WHAT_LEAVES[site.share]}"
        )
        print(f"{site.name} is listening on {bound}", flush=True)
        await stop.wait()


@_app.command()
def audit(
    state: Annotated[Path, Option(help="The node's state folder.")],
    run: Annotated[
        str | None, Option(metavar="ID", help="Count only this run, and list its requests.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how many rows each run touched, and how many left."""
    report = _audit.audit(state, run)
    print(json.dumps(report, indent=2) if as_json else _audit.audit_text(report))


def main() -> None:
    run_app(_app)
