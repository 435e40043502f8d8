"""The `collab-node` command. Heavy imports wait until a command needs them."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from collab_core.base.errors import InputError
from collab_core.cli.flags import TABLE_HELP, table_options
from collab_core.cli.output import new_app, run_app, show, warn, with_options
from collab_core.protocol.description import check_site_name
from collab_core.protocol.policy import Policy, Share
from collab_core.tables.names import name_after
from collab_core.tables.options import ReadOptions
from collab_core.transport.channels import Address
from collab_core.transport.tls.roles import Role

_app = new_app("Serve one site's table to a collab-pac coordinator.")

_LISTEN = "127.0.0.1:50051"
_SMALLEST_MESSAGE = 2**16
_Table = Annotated[Path, Argument(help=TABLE_HELP)]
_Label = Annotated[str, Option(help="The column to predict.")]


def _cap(meaning: str, least: int, most: int | None = None) -> Any:
    return Option(help=meaning, min=least, max=most, metavar="N", rich_help_panel="What may leave")


def _link(*names: str, **settings: Any) -> Any:
    return Option(*names, **settings, rich_help_panel="The link")


def _policy(
    share: Annotated[
        Share,
        Option(
            help="Besides counts of mistakes: rows, sums over rows, or nothing.",
            rich_help_panel="What may leave",
        ),
    ],
    max_released: Annotated[int | None, _cap("The most rows that ever leave.", 0)] = None,
    min_batch: Annotated[int, _cap("The fewest rows to score or sum.", 1)] = Policy.min_batch,
    max_queries: Annotated[int | None, _cap("The most queries ever to answer.", 0)] = None,
    max_message_bytes: Annotated[
        int, _cap("The largest message to accept.", _SMALLEST_MESSAGE, Policy.max_message_bytes)
    ] = Policy.max_message_bytes,
    max_concurrent: Annotated[int, _cap("The most calls at once.", 1)] = Policy.max_concurrent,
) -> Policy:
    return Policy(share, min_batch, max_released, max_queries, max_message_bytes, max_concurrent)


@_app.command()
@with_options(policy=_policy, options=table_options)
def serve(
    table: _Table,
    label: _Label,
    policy: Policy,
    options: ReadOptions,
    name: Annotated[
        str | None, Option(help="The site's name.", show_default="the certificate's or the file's")
    ] = None,
    state: Annotated[
        Path | None,
        Option(help="The folder for the ledger and shuffle seed.", show_default="node-state/NAME"),
    ] = None,
    listen: Annotated[
        str | None,
        _link(metavar="HOST:PORT", help="Port 0 picks a free one.", show_default=_LISTEN),
    ] = None,
    connect: Annotated[
        str | None, _link(metavar="HOST:PORT", help="Dial out to a coordinator instead.")
    ] = None,
    credentials: Annotated[
        Path | None, _link(metavar="DIR", help="This site's keys, for mutual TLS.")
    ] = None,
    coordinator: Annotated[
        list[str] | None, _link(metavar="NAME", help="Admit only this coordinator. Repeat it.")
    ] = None,
    insecure: Annotated[
        bool, _link("--insecure", help="Allow plaintext on an address other than loopback.")
    ] = False,
) -> None:
    """Answer a coordinator's queries from a table, until stopped."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the event loop takes over
    if listen and connect:
        raise InputError("A node either listens or dials out. Give --listen or --connect.")
    if coordinator and not credentials:
        raise InputError("Only a certificate can prove a --coordinator's name. Give --credentials.")
    if state is None and (policy.max_released, policy.max_queries) != (None, None):
        raise InputError(
            "A cap is counted in the ledger, and the default one changes with the file's name and "
            "the working folder. Give --state."
        )
    address = Address.parse(connect or listen or _LISTEN, insecure=insecure, tls=bool(credentials))
    keys = None
    if credentials:
        from collab_core.transport.tls.credentials import Credentials

        keys = Credentials(credentials, Role.SITE, warn)
        if name not in (None, keys.identity.name):
            raise InputError(
                f"--name is {name!r}, and the certificate is for {keys.identity.name!r}. "
                "Leave out --name, or use this site's own --credentials."
            )
        name = keys.identity.name
    name = name_after(table) if name is None else name
    check_site_name(name)
    from player_node.cli import serve as serving

    link = serving.Link(address, bool(connect), keys, coordinator or ())
    folder = state or Path("node-state", quote(name, safe=""))
    serving.serve(table, label, options, name, policy, link, folder)


@_app.command()
@with_options(options=table_options)
def check(
    table: _Table,
    label: _Label,
    options: ReadOptions,
    share: Annotated[Share | None, Option(help="Say what leaves at this level only.")] = None,
    epsilon: Annotated[float | None, Option(help="Warn if guessing would meet it.")] = None,
) -> None:
    """Show how a table is read, and what would leave. Uses no network."""
    from player_node.cli import check as checking

    show(checking.check(table, label, options, share, epsilon))


@_app.command()
def audit(
    state: Annotated[Path, Option(help="The node's state folder.")],
    run: Annotated[
        str | None, Option(metavar="ID", help="Count only this run, and list its requests.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show who asked for what, when, and what left."""
    from player_node.state import audit as auditing

    report = auditing.audit(state, run)
    show(json.dumps(report, indent=2) if as_json else auditing.audit_text(report))


@_app.command()
def request(
    folder: Annotated[Path, Argument(help="Where to keep this site's keys.")],
    name: Annotated[str, Option(help="The site's name in the study.")],
    host: Annotated[
        list[str] | None, Option(help="A host name to include. Only other gRPC clients need one.")
    ] = None,
) -> None:
    """Make this site's key, and a request for the study's authority to sign."""
    from collab_core.transport.tls.requests import make_request

    show(make_request(folder, Role.SITE, name, host or ()))


def main() -> None:
    run_app(_app)
