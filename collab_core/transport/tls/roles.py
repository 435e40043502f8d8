"""What a certificate's holder is, and whom one end of a link will talk to."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum


class Role(StrEnum):
    SITE = "site"
    COORDINATOR = "coordinator"

    @property
    def unit(self) -> str:
        """The organisational unit (OU) in the subject of its certificates."""
        return f"collab-pac {self}"

    @property
    def program(self) -> str:
        return "collab-node" if self is Role.SITE else "collab-pac"


@dataclass(frozen=True)
class Admission:
    role: Role
    names: Collection[str] = ()  # any name, if there are none
