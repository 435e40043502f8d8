"""Which nodes a run talks to, and how."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from collab_core.base.errors import InputError
from collab_core.base.options import Given, Option, OptionGroup
from collab_core.protocol.description import Description, check_site_name
from collab_core.tables.codebook.codebook import read_codebook
from collab_core.transport.channels import Address
from collab_core.transport.same_user import UserKey

DEFAULT_TIMEOUT = 60.0
_link = partial(Option, panel="Reaching the nodes")


@dataclass(frozen=True, kw_only=True)
class LinkOptions(OptionGroup):
    """How to reach a run's nodes."""

    study: Annotated[
        Path | str | None, _link("A study.toml, with any options that are not given here.", "FILE")
    ] = None
    listen: Annotated[str | None, _link("Where nodes that dial out connect.", "HOST:PORT")] = None
    expect: Annotated[Sequence[str], _link("A site that dials out. Repeat it.", "NAME")] = ()
    credentials: Annotated[
        Path | str | None, _link("The coordinator's keys, for mutual TLS.", "DIR")
    ] = None
    codebook: Annotated[
        Path | str | None, _link("Refuse a site that reads by another codebook.", "FILE")
    ] = None
    insecure: Annotated[
        bool, _link("Allow plaintext beyond loopback, and let any user's node dial in.")
    ] = False
    timeout: Annotated[float, _link("How long to wait for a node, or for labels.", "SECONDS")] = (
        DEFAULT_TIMEOUT
    )

    def __post_init__(self) -> None:
        if not (self.timeout > 0 and math.isfinite(self.timeout)):
            raise InputError(f"--timeout is {self.timeout:g}. Give a positive number of seconds.")


@dataclass(frozen=True, kw_only=True)
class NodeOptions(LinkOptions):
    node: Annotated[Sequence[str], _link("A node that listens. Repeat it.", "HOST:PORT")] = ()


@dataclass(frozen=True)
class Endpoint:
    """A node without an address dials in. One without a name may have any."""

    address: Address | None
    name: str | None = None


@dataclass(frozen=True)
class Connection:
    """A run's nodes, with their addresses checked."""

    endpoints: Sequence[Endpoint]
    timeout: float = DEFAULT_TIMEOUT
    listen: Address | None = None
    credentials: Path | None = None
    insecure: bool = False
    codebook: str = ""  # the digest of the study's
    key: UserKey = field(default_factory=UserKey, compare=False)  # for links without certificates

    def codebook_problem(self, site: Description) -> str | None:
        if self.codebook in ("", site.traits.codebook):
            return None
        has = "another codebook than the study's" if site.traits.codebook else "no codebook"
        return f"{site.name} reads by {has}. Send its owner the study's, to serve with --codebook."

    @classmethod
    def from_options(cls, given: Given) -> "Connection":
        """`sites` maps names to addresses or None, as a study file does."""
        link = NodeOptions.from_options(given)
        parse = partial(Address.parse, insecure=link.insecure, tls=bool(link.credentials))

        def address(text: str | None) -> Address | None:
            return None if text is None else parse(text)

        named = dict.fromkeys(link.expect) | dict(given.get("sites") or {})
        for name in named:
            check_site_name(name)
        endpoints = [Endpoint(address(text), name) for name, text in named.items()]
        endpoints += [Endpoint(address(text)) for text in link.node]
        listen, dialling = address(link.listen), [n for n in named if named[n] is None]
        if listen and not dialling:
            raise InputError(
                "--listen needs to know whom to wait for, or a missing site would go unnoticed. "
                "Name each site that dials in with --expect, or in a --study file."
            )
        if dialling and not listen:
            raise InputError(f"{dialling[0]!r} has no address, so it must dial in. Give --listen.")
        if not endpoints:
            raise InputError("There are no sites. Give --node HOST:PORT for each, or --study.")
        folder = Path(link.credentials).absolute() if link.credentials else None
        codebook = read_codebook(link.codebook).digest
        return cls(endpoints, link.timeout, listen, folder, link.insecure, codebook)

    def as_options(self) -> dict[str, Any]:
        return {
            "sites": {e.name: e.address and str(e.address) for e in self.endpoints if e.name},
            "node": [str(e.address) for e in self.endpoints if not e.name],
            "timeout": self.timeout,
            "listen": self.listen and str(self.listen),
            "credentials": self.credentials and str(self.credentials),
            "insecure": self.insecure,
        }
