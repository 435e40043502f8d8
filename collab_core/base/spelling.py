"""When two pieces of text are the same name or value."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import lru_cache

_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0*")


def fold(text: str) -> str:
    """One spelling for Yes and yes, and for 63 and 63.0. Model hashes rest on it: never change."""
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else unicodedata.normalize("NFC", text.casefold())


@lru_cache(maxsize=1024)  # a node folds the same columns and levels for every test
def fold_all(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(fold, texts))


def name_digest(column: str) -> str:
    """Lets a site say that it keeps a column back, to those who already know its name."""
    return hashlib.sha256(fold(column).encode()).hexdigest()[:16]


def tidy(text: str) -> str:
    """With one plain space between words, as they look on a screen."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def spelled_like(given: str, names: Collection[str]) -> str | None:
    """The name that a user typed, or else the only one that differs just in case or spacing."""
    alike = [name for name in names if fold(tidy(name)) == fold(tidy(given))]
    return given if given in names else alike[0] if len(alike) == 1 else None


def did_you_mean(given: str, names: Iterable[str]) -> str:
    """A sentence to add to a refusal, if some name is near."""
    by_key = {fold(name): name for name in names}
    near = get_close_matches(fold(tidy(given)), by_key, 1, 0.6)
    return f" Did you mean {by_key[near[0]]!r}?" if near else ""
