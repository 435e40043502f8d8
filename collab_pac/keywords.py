"""The signatures of the Python calls, made from the declared options.

Each class here is never made. It only lends its arguments to a call, for editors and `help`.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any, ParamSpec, TypeVar, get_args, get_origin

from collab_core.base.errors import InputError
from collab_core.simulation.spec import SiteOptions
from collab_core.tables.options import CellOptions, ColumnOptions, ReadOptions
from collab_core.tables.sources.sources import Location
from coordinator.options.connection import LinkOptions
from coordinator.options.describing import DescribeOptions
from coordinator.options.monitoring import MonitorOptions
from coordinator.options.settings import CertifyOptions, LearningOptions, Settings, StudyOptions

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass(frozen=True)
class _Method:
    self: Any


@dataclass(frozen=True, kw_only=True)
class _Out:
    out: Location | None = None


@dataclass(frozen=True, kw_only=True)
class _Objects:
    """Python may give these as any class label, a function of a Session, and a classifier."""

    positive: Any = None
    algorithm: Any = "adaptive"
    learner: Any = None


@dataclass(frozen=True, kw_only=True)
class _Seeded(_Objects):
    seed: int | None = None


@dataclass(frozen=True)
class Simulate(_Seeded, ReadOptions, SiteOptions, StudyOptions, LearningOptions):
    table: Any
    _: KW_ONLY
    label: str | None = None
    site_column: str | None = None


@dataclass(frozen=True)
class Run(_Seeded, _Out, LinkOptions, Settings):
    nodes: Sequence[str] = ()


@dataclass(frozen=True)
class Resume(LinkOptions):
    folder: Location
    nodes: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class _OnTables(ReadOptions, SiteOptions):
    table: Any = None
    label: str | None = None
    site_column: str | None = None
    positive: Any = None


@dataclass(frozen=True)
class Certify(_Out, _OnTables, LinkOptions, CertifyOptions):
    model: Any
    nodes: Sequence[str] = ()


@dataclass(frozen=True)
class Monitor(_OnTables, LinkOptions, MonitorOptions, CertifyOptions):
    folder: Location
    nodes: Sequence[str] = ()


@dataclass(frozen=True)
class Describe(_Out, DescribeOptions, _OnTables, LinkOptions):
    nodes: Sequence[str] = ()


@dataclass(frozen=True)
class Predict(ReadOptions, _Method):
    table: Any
    _: KW_ONLY
    site: Any = None
    site_column: str | None = None
    allow_gaps: bool = False


@dataclass(frozen=True)
class Estimator(_Objects, ColumnOptions, CellOptions, SiteOptions, LearningOptions, _Method):
    epsilon: float | None = None
    _: KW_ONLY
    random_state: int | None = None


def takes(arguments: Callable[_P, Any]) -> Callable[[Callable[..., _R]], Callable[_P, _R]]:
    """Give a function the signature of one of these classes, and refuse any other keyword."""
    known = {name: _plain(given) for name, given in signature(arguments).parameters.items()}

    def decorate(function: Callable[..., _R]) -> Callable[_P, _R]:
        @wraps(function)
        def checked(*args: _P.args, **given: _P.kwargs) -> _R:
            if unknown := sorted(given.keys() - known.keys()):
                names = sorted(n for n in known if known[n].kind is Parameter.KEYWORD_ONLY)
                raise InputError(f"There is no option {unknown[0]!r}. Use {', '.join(names)}.")
            return function(*args, **given)

        vars(checked)["__signature__"] = signature(function).replace(parameters=[*known.values()])
        return checked

    return decorate


def _plain(parameter: Parameter) -> Parameter:
    """With a bare type, and a default that scikit-learn can copy and compare."""
    hint, default = parameter.annotation, parameter.default
    if isinstance(default, StrEnum):
        default = str(default)
    elif repr(default) == "<factory>":
        default = None
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    return parameter.replace(annotation=hint, default=default)
