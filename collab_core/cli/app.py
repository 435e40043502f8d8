"""Making and running a command-line application."""

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from collab_core.base.errors import CollabError
from collab_core.cli.output import say


def new_app(summary: str) -> typer.Typer:
    # Typer's own tracebacks can print local variables, which here hold rows.
    app = typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    app.callback()(_options)
    return app


def run_app(app: typer.Typer) -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report gRPC's failures ourselves
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as tables are, whatever the locale
    try:
        app()
    except CollabError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("collab-pac"))
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass
