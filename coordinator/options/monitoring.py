"""What the user asks of a monitor."""

from dataclasses import dataclass
from typing import Annotated

from collab_core.base.errors import InputError
from collab_core.base.options import Option, OptionGroup

_LONGEST = 36_500  # days


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(OptionGroup):
    """Its targets, delta and privacy are given as a run's are."""

    span: Annotated[
        int, Option("The days, or cohorts, in which a false alarm has the chance --delta.", "N")
    ] = 365
    label_wait: Annotated[
        int, Option("The days after which a day is scored without the labels that it lacks.", "N")
    ] = 30

    def __post_init__(self) -> None:
        if not 1 <= self.span <= _LONGEST:
            raise InputError(f"--span is {self.span}. Give 1 to {_LONGEST:,} days.")
        if not 0 <= self.label_wait <= _LONGEST:
            raise InputError(f"--label-wait is {self.label_wait}. Give 0 to {_LONGEST:,} days.")
