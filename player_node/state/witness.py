"""A list of a ledger's runs in the user's own folder, which stays when a copy is put back.

It may lag behind the ledger, and never leads it. So a ledger that lacks a line is an older copy.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from collab_core.base.files import user_folder
from collab_core.protocol.usage import Action
from collab_core.site.ledger import Entry


class Witness:
    """Of the ledger with this seed, in this place. A service with no home folder goes without."""

    def __init__(self, folder: Path, seed: int) -> None:
        digest = hashlib.sha256(repr((seed, str(folder.resolve()))).encode()).hexdigest()
        self._name = f"{digest[:32]}.runs"
        self._noted: set[str] = set()

    def note(self, entry: Entry) -> None:
        """Once the ledger has it."""
        if entry.run_id and (line := _line(entry)) not in self._noted:
            self._noted.add(line)
            with suppress(OSError), (user_folder() / self._name).open("a") as file:
                file.write(f"\n{line};")

    def unknown_to(self, entries: Iterable[Entry]) -> list[str]:
        """The runs that have begun or ended, and of which these entries know nothing."""
        known = {line for entry in entries for line in (_line(entry), *entry.note.get("lost", ()))}
        try:
            lines = (user_folder() / self._name).read_text(errors="replace").split("\n")
        except OSError:
            return []
        # A power cut can leave a line without its end.
        return sorted({line[:-1] for line in lines if line.endswith(";")} - known)


def _line(entry: Entry) -> str:
    return f"the end of {entry.run_id}" if entry.action is Action.FINISH else entry.run_id
