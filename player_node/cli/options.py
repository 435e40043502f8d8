"""A node's own options: its name, its state, and its link to a coordinator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from collab_core.base.errors import InputError
from collab_core.base.options import Option, OptionGroup
from collab_core.transport.channels import Address

_LISTEN = "127.0.0.1:50051"
_link = partial(Option, panel="The link")


@dataclass(frozen=True, kw_only=True)
class ServeOptions(OptionGroup):
    name: Annotated[
        str | None,
        Option("The site's name.", "NAME", default_help="the certificate's or the file's"),
    ] = None
    state: Annotated[
        Path | None, Option("The ledger's folder. Give the same one for every export.", "DIR")
    ] = None
    reserve: Annotated[
        float | None,
        Option(
            "The share of each export that only `certify` may touch.",
            "SHARE",
            "What may leave",
            default_help="0.2",
        ),
    ] = None
    new_people: Annotated[
        bool, Option("This table's new rows are of people who were in no earlier one.")
    ] = False
    renew_layout: Annotated[
        bool, Option("Fix the layout anew from this table, and let it leave.")
    ] = False
    peers: Annotated[
        Path | None,
        Option("The certificates of the sites to mask with, as PEM.", "FILE", "What may leave"),
    ] = None
    worklist: Annotated[
        Path | None, Option("Ask in this folder for the labels that runs need.", "DIR")
    ] = None
    listen: Annotated[
        str | None,
        _link("Where to listen. Port 0 picks a free one.", "HOST:PORT", default_help=_LISTEN),
    ] = None
    connect: Annotated[str | None, _link("Dial out to a coordinator instead.", "HOST:PORT")] = None
    credentials: Annotated[Path | None, _link("This site's keys, for mutual TLS.", "DIR")] = None
    coordinator: Annotated[
        Sequence[str],
        _link("A coordinator to answer. Repeat it.", "NAME", default_help="the first to call"),
    ] = ()
    insecure: Annotated[bool, _link("Answer anyone who can reach the node, in plaintext.")] = False

    def __post_init__(self) -> None:
        if self.reserve is not None and not 0 <= self.reserve <= 1:
            raise InputError(f"--reserve is {self.reserve:g}. Give a share, such as 0.2 for 20%.")
        if self.listen and self.connect:
            raise InputError("A node either listens or dials out. Give --listen or --connect.")
        if self.peers and not self.credentials:
            raise InputError("A site signs its masks' keys with its own. Give --credentials.")
        if self.coordinator and not self.credentials:
            raise InputError(
                "Only a certificate proves a --coordinator's name. Give --credentials."
            )

    def address(self) -> Address:
        text = self.connect or self.listen or _LISTEN
        address = Address.parse(text, insecure=self.insecure, tls=bool(self.credentials))
        if self.connect:
            address.check_proxy()
        return address
