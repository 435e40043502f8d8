"""What the user asks of `describe`."""

from dataclasses import asdict, dataclass
from typing import Annotated

from collab_core.base.options import Option
from coordinator.options.settings import InputOptions, Settings, TitleOption


@dataclass(frozen=True, kw_only=True)
class DescribeOptions(TitleOption, InputOptions):
    spend: Annotated[
        float, Option("The share of the rows' remaining privacy budget to use.", "SHARE")
    ] = 0.05
    test_from: Annotated[
        str | None,
        Option("The first day of the test period, which is not read.", "DATE", "Time"),
    ] = None
    horizon: Annotated[
        float | None,
        Option("That of the study's runs, on which their test period rests.", "T", "Time"),
    ] = None
    match_case: Annotated[bool, Option("Tell apart text that differs only in case.")] = False

    def settings(self) -> Settings:
        """Those of a draft, which takes the same rows."""
        return Settings(draft=True, **asdict(self))
