"""Making and running a command-line application."""

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from collab_core.base.errors import CollabError
from collab_core.cli.output import say
from collab_core.cli.streams import Outlet


def new_app(summary: str) -> typer.Typer:
    # Typer's own tracebacks can print local variables, which here hold rows.
    app = typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    app.callback()(_options)
    return app


def run_app(app: typer.Typer) -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report gRPC's failures ourselves
    results = None
    if isinstance(sys.stdout, io.TextIOWrapper):
        results = Outlet(sys.stdout)
        sys.stdout = results.as_text("utf-8")  # as tables are, whatever the locale
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr = Outlet(sys.stderr).as_text(sys.stderr.encoding)
    status = _exit_status(app)
    if results:
        sys.stdout.flush()
        if isinstance(results.failure, BrokenPipeError):  # its reader has had enough
            status = status or 1
        elif results.failure:
            say(
                f"Error: The output is incomplete: {results.failure.strerror}. Make room, or send "
                "it elsewhere. What the command saves in a folder is not affected."
            )
            status = CollabError.exit_status
    sys.exit(status)


def _exit_status(app: typer.Typer) -> int | str | None:
    try:
        app()
    except SystemExit as ended:
        return ended.code
    except CollabError as error:
        say(f"Error: {error}")
        return error.exit_status
    return 0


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
