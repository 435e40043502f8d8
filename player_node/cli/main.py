"""The `collab-node` command. Heavy imports wait until a command needs them."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from collab_core.base.errors import InputError
from collab_core.base.options import Given, reject
from collab_core.base.safe_csv import csv_text
from collab_core.cli.app import new_app, run_app
from collab_core.cli.flags import MORE, TABLE_HELP, flags, with_flags
from collab_core.cli.keys import request_command
from collab_core.cli.output import show
from collab_core.protocol.policy import Policy, Protection, ShareLevel
from collab_core.tables.options import ReadOptions
from collab_core.transport.tls.roles import Role
from player_node.cli.options import ServeOptions

app = new_app("Serve one site's table to a collab-pac coordinator.")

_Table = Annotated[str, Argument(help=TABLE_HELP)]
_Label = Annotated[
    str | None, Option(metavar="COL", help="The column to predict.", show_default="the codebook's")
]


@app.command()
@with_flags(
    "label",
    "share",
    "state",
    "id_column",
    "codebook",
    "listen",
    "connect",
    "credentials",
    given=flags(Policy) + flags(ReadOptions) + flags(ServeOptions),
)
def serve(*, table: _Table, label: _Label = None, given: Given) -> None:
    """Answer a coordinator's queries from a table, until stopped."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the event loop takes over
    policy, node = Policy.from_options(given), ServeOptions.from_options(given)
    if node.state is None:
        raise InputError(
            "Give --state: a folder for the ledger, and the same one whenever these people are "
            "served. If a node has run here without it, its folder is in node-state."
        )
    if policy.share is ShareLevel.ROWS:
        reject("cannot go with --share rows, where no sum is sent", {"peers": node.peers})
    if not policy.adds_noise(policy.share):
        reject("is for a node with noise", {"renew_layout": node.renew_layout or None})
    if node.peers is None:
        reject("needs --peers", {"min_honest": policy.min_honest})
    from player_node.cli.serve import serve_table

    options = ReadOptions.from_options(given)
    serve_table(table, label, options, policy, node, node.state, given["min_batch"])


@app.command()
@with_flags(
    "label",
    "id_column",
    "codebook",
    given=flags(ReadOptions) + flags(Protection, without=["min_honest"]),
)
def check(
    *,
    table: _Table,
    label: _Label = None,
    given: Given,
    share: Annotated[ShareLevel | None, Option(help="Say what leaves at this level only.")] = None,
    epsilon: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Warn if always guessing would meet this error.",
            rich_help_panel=MORE,
        ),
    ] = None,
    write_codebook: Annotated[
        Path | None, Option(metavar="FILE", help="Draft a codebook from this reading.")
    ] = None,
    worklist: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Keep rows that have no label, as `serve` would.",
            rich_help_panel=MORE,
        ),
    ] = None,
) -> None:
    """Show how a table is read, and what would leave. Uses no network."""
    from player_node.cli import check as checking

    options, protection = ReadOptions.from_options(given), Protection.from_options(given)
    protection.check_protection(share or ShareLevel.TREES)
    show(
        checking.check(
            table,
            label,
            options,
            protection,
            share,
            epsilon,
            write_codebook,
            on_demand=bool(worklist),
        )
    )


@app.command()
def audit(
    state: Annotated[Path, Option(metavar="DIR", help="The node's state folder.")],
    run: Annotated[
        str | None, Option(metavar="ID", help="Count only this run, and list its requests.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show who asked for what, when, and what left."""
    from player_node.state import audit as auditing

    report = auditing.audit(state, run)
    show(json.dumps(report, indent=2) if as_json else auditing.audit_text(report))


@app.command()
def labels(state: Annotated[Path, Option(metavar="DIR", help="The node's state folder.")]) -> None:
    """Print the labels in a node's ledger, as a CSV. One that is impossible is a ?."""
    from player_node.state.store import state_to_read

    with state_to_read(state) as stored:
        answers = stored.labels.latest().values()
    lines = ((answer.id, answer.label or "?", answer.source or "table") for answer in answers)
    show(csv_text([("id", "label", "source"), *lines]).removesuffix("\n"))


@app.command()
def backup(
    state: Annotated[Path, Option(metavar="DIR", help="The node's state folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the copy.")],
) -> None:
    """Make a whole, consistent copy of a node's state, also while the node runs."""
    from player_node.state.database import back_up

    back_up(state, out)
    show(
        f"Copied {state} to {out}. Keep it as private as the table.\n"
        f"To restore it, stop the node and put it in the place of {state}. It will know that it "
        "is a backup, and take all its rows for touched until you `vouch` for it."
    )


@app.command()
def vouch(state: Annotated[Path, Option(metavar="DIR", help="The restored folder.")]) -> None:
    """Declare that no run was made after the backup that a state was restored from."""
    from player_node.state.store import state_to_read, state_to_serve

    with state_to_read(state):  # which makes no ledger where there is none
        pass
    with state_to_serve(state) as stored:
        stored.vouch()
    show(f"The ledger in {state} counts as whole again. Results will state that you said so.")


app.command()(request_command(Role.SITE))


def main() -> None:
    run_app(app)
