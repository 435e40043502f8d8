"""What `plan` needs to know of a study that wants a risk model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from collab_core.base.errors import InputError
from collab_core.base.options import Option, OptionGroup

_risk = partial(Option, panel="A risk model")
_MOST_ROWS = 10**12


@dataclass(frozen=True, kw_only=True)
class RiskModelOptions(OptionGroup):
    site_rows: Annotated[
        Sequence[str], _risk("Each site's rows, or one number for all --players.", "N,N,...")
    ] = ()
    inputs: Annotated[
        int | None,
        _risk(
            "The terms: one a number, and one a category's level beyond its first.",
            least=1,
            most=10**6,
        ),
    ] = None
    expected_auc: Annotated[
        float | None, _risk("A good model's AUC.", default_help="a cautious guess")
    ] = None
    dp_epsilon: Annotated[float | None, _risk("The sites' privacy budget.", default_help="8")] = (
        None
    )

    def __post_init__(self) -> None:
        if self.expected_auc is not None and not 0.51 <= self.expected_auc <= 0.99:
            raise InputError(f"--expected-auc is {self.expected_auc:g}. Give 0.51 to 0.99.")

    def sizes(self, players: int | None) -> list[int]:
        texts = [text.strip() for given in self.site_rows for text in given.split(",")]
        if not texts or not all(
            t.isdecimal() and t[0] != "0" and int(t[:20]) < _MOST_ROWS for t in texts
        ):
            raise InputError(
                "Give --site-rows as whole numbers above 0, with a comma between sites and none "
                "within a number: 4000,2500,800."
            )
        if players and len(texts) not in (1, players):
            raise InputError(
                f"--site-rows has {len(texts)} sites, and --players is {players}. Leave that out."
            )
        return [int(text) for text in texts] * (players if players and len(texts) == 1 else 1)
