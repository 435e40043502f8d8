"""What both commands do alike at the terminal."""

import functools
import inspect
import io
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

import typer

from collab_core.base.errors import CollabError

_T = TypeVar("_T")


def new_app(summary: str) -> typer.Typer:
    # Typer's own tracebacks can print local variables, which here hold rows.
    app = typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    app.callback()(_options)
    return app


def with_options(
    **groups: Callable[..., object],
) -> Callable[[Callable[..., _T]], Callable[..., _T]]:
    """Replace each named parameter of a command with the options of the function that makes it."""
    members = {name: inspect.signature(make).parameters for name, make in groups.items()}

    def decorate(command: Callable[..., _T]) -> Callable[..., _T]:
        @functools.wraps(command)
        def expanded(**given: Any) -> _T:
            for name, make in groups.items():
                given[name] = make(**{option: given.pop(option) for option in members[name]})
            return command(**given)

        parameters = [
            option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for option in (members[name].values() if name in groups else [own])
        ]
        expanded.__dict__["__signature__"] = inspect.Signature(parameters)
        expanded.__annotations__ = {option.name: option.annotation for option in parameters}
        return expanded

    return decorate


def run_app(app: typer.Typer) -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we report gRPC's failures ourselves
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as tables are, whatever the locale
    try:
        app()
    except CollabError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)


def printable(text: str) -> str:
    """Tables and peers supply some of our text, so control codes are shown and not obeyed."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def show(result: str) -> None:
    print(printable(result), flush=True)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"Warning: {message}")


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
