"""study.toml: a study's sites, credentials and targets, as the options that they stand for."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

from collab_core.base.errors import InputError
from collab_core.base.options import Given
from collab_core.base.toml_file import read_toml, require_known_keys
from coordinator.options.connection import LinkOptions
from coordinator.options.monitoring import MonitorOptions
from coordinator.options.settings import CertifyOptions, Settings

FORMAT = 1
_NAMING_SITES = ("study", "expect")  # the file has a [sites.NAME] table for each instead
_KEYS = {
    name: option
    for name, option in (
        CertifyOptions.options()
        | Settings.options()
        | MonitorOptions.options()
        | LinkOptions.options()
    ).items()
    if name not in _NAMING_SITES
}
_TOML_TYPES = {
    float: (float, int),
    int: (int,),
    bool: (bool,),
    str: (str, int, date, datetime),
    Sequence: (list,),
    Mapping: (list, dict),
}


def with_study_file(given: Given) -> dict[str, Any]:
    """The file's options, under those that were given directly."""
    direct = {name: value for name, value in given.items() if value is not None}
    return _read(Path(direct["study"])) | direct if "study" in direct else direct


def _read(path: Path) -> dict[str, Any]:
    content = read_toml(path, "--study")
    options = {key.replace("-", "_"): value for key, value in content.items()}
    found, sites = options.pop("format", FORMAT), options.pop("sites", {})
    if found != FORMAT:
        raise InputError(f"{path} has format {found!r}, not {FORMAT}. Upgrade collab-pac.")
    require_known_keys(path, options, [*_KEYS, "format", "sites"])
    for key, value in options.items():
        if type(value) not in _TOML_TYPES.get(_KEYS[key].kind, (str,)):
            raise InputError(f"{path}: {key} has the wrong type. Give {_KEYS[key].wanted}.")
    if not isinstance(sites, dict):
        raise InputError(f"{path}: sites has the wrong type. Give a [sites.NAME] table for each.")
    for key in options.keys() & {"credentials", "codebook", "replaces"}:
        options[key] = path.parent / str(options[key])
    return options | {"sites": {name: _address(path, name, site) for name, site in sites.items()}}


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
