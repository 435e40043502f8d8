"""The columns that an analyst wants as a run's inputs, among those that the owners allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collab_core.base.errors import InputError, listing
from collab_core.base.spelling import did_you_mean, spelled_like


@dataclass(frozen=True)
class InputChoice:
    """Each name is a column, or a list of them with commas."""

    columns: Sequence[str] = ()
    drop: Sequence[str] = ()

    def left_out(self, offered: Mapping[str, str], keepers: Mapping[str, list[str]]) -> set[str]:
        """The keys of those not chosen. `offered` has each key's name, and `keepers` its sites."""
        wanted = _keys(self.columns, offered, "--columns") or set(offered)
        if self.columns and (kept_back := sorted(wanted & keepers.keys())):
            raise InputError(
                f"{offered[kept_back[0]]!r} is kept back at {listing(keepers[kept_back[0]])}. "
                "Leave it out of --columns, or ask its owner to serve it."
            )
        wanted -= _keys(self.drop, offered, "--drop")
        if self.drop and not wanted:
            raise InputError("--drop leaves no column to learn from. Keep at least one.")
        return offered.keys() - wanted


ALL_INPUTS = InputChoice()


def _keys(texts: Sequence[str], offered: Mapping[str, str], option: str) -> set[str]:
    by_name, found = {name: key for key, name in offered.items()}, set()
    for text in texts:
        for given in [text] if spelled_like(text, by_name) else text.strip(", ").split(","):
            if (name := spelled_like(given, by_name)) is None:
                raise InputError(
                    f"{option} names {given.strip()!r}, which no site offers as an input."
                    f"{did_you_mean(given, by_name)} They offer "
                    f"{listing(map(repr, sorted(by_name)), 40)}."
                )
            found.add(by_name[name])
    return found
