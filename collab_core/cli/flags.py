"""Command-line flags, made from declared options."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from collab_core.base.options import Option, OptionGroup, flag

_Command = Callable[..., None]
MORE = "More options"  # the panel of those that have no other
_METAVARS = {int: "N", float: "NUMBER", str: "TEXT"}
TABLE_HELP = (
    "A CSV, TSV, JSON, Parquet, Excel, Stata, SPSS or SAS file, or a database URL with --query."
)


def flags(group: type[OptionGroup], *, without: Collection[str] = ()) -> list[Option]:
    return [option for name, option in group.options().items() if name not in without]


def with_flags(*everyday: str, **groups: Sequence[Option]) -> Callable[[_Command], _Command]:
    """Replaces each named parameter of a command with some flags, which it gets as one `Given`.

    The `everyday` flags open its --help, in that order. The others follow, each in its panel.
    """

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def expanded(**given: Any) -> None:
            for name, options in groups.items():
                given[name] = {option.name: given.pop(option.name) for option in options}
            command(**given)

        parameters = [
            parameter.replace(kind=Parameter.KEYWORD_ONLY)
            for name, own in signature(command).parameters.items()
            for parameter in (
                [_parameter(o, o.name in everyday) for o in groups[name]]
                if name in groups
                else [own]
            )
        ]
        places = {name: place for place, name in enumerate(everyday)}
        parameters.sort(key=lambda parameter: places.get(parameter.name, len(places)))
        expanded.__dict__["__signature__"] = Signature(parameters)
        expanded.__annotations__ = {p.name: p.annotation for p in parameters}
        return expanded

    return decorate


def _parameter(option: Option, is_everyday: bool) -> Parameter:
    """Its default is None, so that a study file can set what the command line does not."""
    kind = list[str] if option.kind in (Sequence, Mapping) else option.kind
    described = typer.Option(
        flag(option.name),
        help=option.full_help,
        metavar=option.metavar or _METAVARS.get(option.kind, "NAME"),
        min=option.least,
        max=option.most,
        show_default=option.default_help or (str(option.default) if option.default else False),
        rich_help_panel=None if is_everyday else option.panel or MORE,
    )
    return Parameter(
        option.name,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if option.required else None,
        annotation=Annotated[kind | None, described],
    )
