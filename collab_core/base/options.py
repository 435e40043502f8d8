"""Declaring an option once.

An option is a field of the `OptionGroup` that it configures:

    budget: Annotated[int | None, Option("The most rows to touch.")] = None

Its flag, its key in study.toml, its Python keyword and its place in stored files follow from that.
"""

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from enum import StrEnum
from types import UnionType
from typing import Annotated, Any, Self, TypeAlias, get_args, get_origin

from collab_core.base.errors import InputError

# Options by name, as a user gave them. None means that one was not given.
Given: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Option:
    """How a field is offered to users."""

    help: str
    metavar: str | None = None
    panel: str | None = None  # its heading in --help
    default_help: str | None = None  # where the default is no plain value
    least: int | None = None
    most: int | None = None
    # These come from the field. `kind` is the first type that it names.
    name: str = ""
    kind: Any = None
    default: Any = None
    required: bool = False

    def parse(self, value: Any) -> Any:
        if issubclass(self.kind, StrEnum) and value not in list(self.kind):
            choices = ", ".join(self.kind)
            raise InputError(f"There is no {self.name} {value!r}. Choose from {choices}.")
        try:
            return _PARSERS.get(self.kind, self.kind)(value)
        except (TypeError, ValueError):
            raise InputError(f"{flag(self.name)} is {value!r}. Give {self.wanted}.") from None

    @property
    def full_help(self) -> str:
        """With its choices, where it has some."""
        has_choices = issubclass(self.kind, StrEnum)
        return f"{self.help} Choices: {', '.join(self.kind)}." if has_choices else self.help

    @property
    def wanted(self) -> str:
        if self.kind is Mapping:
            return f"{self.metavar}, with both names"
        return _WANTED.get(self.kind, "text in quotes")


class OptionGroup:
    """The base of a dataclass whose fields are options."""

    @classmethod
    def options(cls) -> dict[str, Option]:
        found = {}
        for member in fields(cls):  # type: ignore[arg-type]
            if get_origin(member.type) is Annotated:
                hint, option = get_args(member.type)
                first = get_args(hint)[0] if isinstance(hint, UnionType) else hint
                found[member.name] = replace(
                    option,
                    name=member.name,
                    kind=get_origin(first) or first,
                    default=None if member.default is MISSING else member.default,
                    required=member.default is member.default_factory is MISSING,
                )
        return found

    @classmethod
    def from_options(cls, given: Given, **fixed: Any) -> Self:
        """Takes its own options from among others. The `fixed` fields are taken as they are."""
        parsed = {
            name: option.parse(given[name])
            for name, option in cls.options().items()
            if given.get(name) is not None and name not in fixed
        }
        return cls(**parsed, **fixed)

    def as_options(self) -> dict[str, Any]:
        """Those that differ from their defaults, as JSON would give them back."""
        values, defaults = vars(self), vars(type(self)())
        return {
            name: json.loads(json.dumps(value, default=str))
            for name, value in values.items()
            if value != defaults[name]
        }


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def reject(reason: str, given: Given) -> None:
    for name, value in given.items():
        if value is not None:
            raise InputError(f"{flag(name)} {reason}. Leave it out.")


def _texts(value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def _pairs(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(name): str(its) for name, its in value.items()}
    pairs = [[part.strip() for part in text.split("=", 1)] for text in _texts(value)]
    if not all(map(all, pairs)):
        raise ValueError
    return dict(pairs)


_PARSERS: dict[type, Callable[[Any], Any]] = {
    int: operator.index,
    Sequence: _texts,
    Mapping: _pairs,
}
_WANTED: dict[type, str] = {
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    Sequence: "a list",
}
