"""study.toml: a study's sites, credentials and targets, as the options that they stand for."""

import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from collab_core.base.errors import InputError

FORMAT = 1
_NUMBER, _TEXT = (float, int), (str,)
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["epsilon", "max_miss_rate", "max_false_alarm_rate", "delta"], _NUMBER),
    **dict.fromkeys(["mode", "algorithm", "constants", "learner", "listen", "credentials"], _TEXT),
    **dict.fromkeys(["format", "budget", "seed"], (int,)),
    **dict.fromkeys(["fresh", "match_case", "insecure"], (bool,)),
    "timeout": _NUMBER,
    "positive": (str, int),
    "sites": (dict,),
}
_EXAMPLES = {float: "a number", int: "a whole number", str: "text in quotes", bool: "true or false"}


def with_study_file(given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's options, under those that were given directly."""
    direct = {name: value for name, value in given.items() if value is not None}
    return _read(Path(direct["study"])) | direct if "study" in direct else direct


def _read(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --study.") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Correct it.") from None
    options = {key.replace("-", "_"): value for key, value in content.items()}
    if options.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path} has format {options['format']!r}, not {FORMAT}. Upgrade collab-pac."
        )
    for key, value in options.items():
        if key not in _TYPES:
            guess = get_close_matches(key, _TYPES, 1)
            remedy = f"Did you mean {guess[0]!r}?" if guess else f"Use {', '.join(sorted(_TYPES))}."
            raise InputError(f"{path} has the unknown key {key!r}. {remedy}")
        if type(value) not in _TYPES[key]:
            wanted = _EXAMPLES.get(_TYPES[key][0], "a [sites.NAME] table for each site")
            raise InputError(f"{path}: {key} has the wrong type. Give {wanted}.")
    options["sites"] = {n: _address(path, n, site) for n, site in options.get("sites", {}).items()}
    if "credentials" in options:
        options["credentials"] = path.parent / options["credentials"]
    if "positive" in options:
        options["positive"] = str(options["positive"])
    return options


def _address(path: Path, name: str, site: object) -> str | None:
    if (
        not isinstance(site, dict)
        or site.keys() - {"address"}
        or not isinstance(site.get("address", ""), str)
    ):
        raise InputError(
            f'{path}: [sites.{name}] may hold only address = "HOST:PORT", or nothing if that site '
            "dials in. Put the study's other keys above the first site."
        )
    return site.get("address")
