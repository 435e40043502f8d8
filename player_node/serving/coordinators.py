"""Which of the coordinators that the study's authority has signed a node answers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from collab_core.base.errors import Reason, RefusalError, listing
from collab_core.transport.tls.roles import Admission, Role

if TYPE_CHECKING:
    from collab_core.transport.tls.certificates import Identity
    from collab_core.transport.tls.credentials import Credentials

ANY_COORDINATOR = Admission(Role.COORDINATOR)


class Coordinators:
    """Those with these `names`. With none, the first to call is given to `pin`, and stays."""

    def __init__(
        self, credentials: "Credentials", names: Sequence[str], pin: Callable[[str], None]
    ) -> None:
        self.credentials, self._names, self._pin = credentials, names, pin

    def admit(self, caller: "Identity") -> None:
        self.credentials.admit(caller, ANY_COORDINATOR)
        if not self._names:
            self._pin(caller.name)
            self._names = [caller.name]
        if caller.name not in self._names:
            raise RefusalError(
                Reason.WRONG_NAME,
                f"The certificate of {caller} has the wrong name: this site answers only "
                f"{listing(map(repr, self._names))}. To add another, its owner restarts it with "
                "--coordinator for each one.",
            )
