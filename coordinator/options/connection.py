"""Which nodes a run talks to, and how."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collab_core.base.errors import InputError
from collab_core.protocol.description import check_site_name
from collab_core.transport.channels import Address
from coordinator.options.settings import DEFAULT_TIMEOUT


@dataclass(frozen=True)
class Endpoint:
    """A node without an address dials in. One without a name may have any."""

    address: Address | None
    name: str | None = None


@dataclass(frozen=True)
class Connection:
    endpoints: Sequence[Endpoint]
    timeout: float = DEFAULT_TIMEOUT
    listen: Address | None = None
    credentials: Path | None = None
    insecure: bool = False

    @classmethod
    def from_options(cls, given: Mapping[str, Any]) -> "Connection":
        """`sites` maps names to addresses or None, as a study file does."""
        credentials, insecure = given.get("credentials"), bool(given.get("insecure"))

        def address(text: str | None) -> Address | None:
            return (
                None
                if text is None
                else Address.parse(text, insecure=insecure, tls=bool(credentials))
            )

        named = dict.fromkeys(given.get("expect") or ()) | dict(given.get("sites") or {})
        for name in named:
            check_site_name(name)
        endpoints = [Endpoint(address(text), name) for name, text in named.items()]
        endpoints += [Endpoint(address(text)) for text in given.get("node") or ()]
        listen, dialling = address(given.get("listen")), [n for n in named if named[n] is None]
        if listen and not dialling:
            raise InputError(
                "--listen needs to know whom to wait for, or a missing site would go unnoticed. "
                "Name each site that dials in with --expect, or in a --study file."
            )
        if dialling and not listen:
            raise InputError(f"{dialling[0]!r} has no address, so it must dial in. Give --listen.")
        if not endpoints:
            raise InputError("There are no sites. Give --node HOST:PORT for each, or --study.")
        timeout = check_timeout(given.get("timeout"))
        folder = Path(credentials).absolute() if credentials else None
        return cls(endpoints, timeout, listen, folder, insecure)

    def as_options(self) -> dict[str, Any]:
        return {
            "sites": {e.name: e.address and str(e.address) for e in self.endpoints if e.name},
            "node": [str(e.address) for e in self.endpoints if not e.name],
            "timeout": self.timeout,
            "listen": self.listen and str(self.listen),
            "credentials": self.credentials and str(self.credentials),
            "insecure": self.insecure,
        }


def check_timeout(seconds: float | None) -> float:
    if seconds is not None and not (seconds > 0 and math.isfinite(seconds)):
        raise InputError(f"--timeout is {seconds:g}. Give a positive number of seconds.")
    return DEFAULT_TIMEOUT if seconds is None else seconds
