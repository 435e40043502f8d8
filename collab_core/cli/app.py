"""Making and running a command-line application."""

import io
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from collab_core.base.errors import CollabError
from collab_core.cli.output import say, warn
from collab_core.cli.streams import Outlet
from collab_core.tables.sources.database_url import shows_a_password

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _without_values(parameters: list[Any]) -> list[Any]:
    """A switch takes no value, so --help shows none beside it."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_values(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_values(super().get_params(ctx))


class Commands(typer.Typer):
    """Some commands under one name, with our way of showing their help."""

    def __init__(self, summary: str) -> None:
        super().__init__(
            cls=_Group,
            help=summary,
            no_args_is_help=True,
            add_completion=False,
            pretty_exceptions_enable=False,  # they can print local variables, which hold rows
        )

    def command(self, *names: Any, **options: Any) -> Callable[[_Function], _Function]:
        return super().command(*names, cls=_Command, **options)


def new_app(summary: str) -> typer.Typer:
    app = Commands(summary)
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
    if any(map(shows_a_password, sys.argv[1:])):
        warn("Other users of this machine can read a command line. Use --password-file.")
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
