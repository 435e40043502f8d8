"""Reading the TOML files that users write."""

import tomllib
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from collab_core.base.errors import InputError, explained


def read_toml(path: Path, option: str) -> dict[str, Any]:
    with explained(f"Cannot read {path}", f"Check {option}."):
        content = path.read_bytes()
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Correct it.") from None


def require_known_keys(where: object, keys: Iterable[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            near = get_close_matches(key, known, 1)
            remedy = f"Did you mean {near[0]!r}?" if near else f"Use {', '.join(sorted(known))}."
            raise InputError(f"{where} has the unknown key {key!r}. {remedy}")
