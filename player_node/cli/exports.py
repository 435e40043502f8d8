"""Taking up a new export while the node runs.

Invariants:
- a file is read only once it has stopped changing, and used only if it did not change meanwhile;
- an export that cannot be used changes nothing, and the one before it is still served;
- an export that would end a run waits for that run;
- nobody is there to declare anything, so --new-people and --renew-layout never apply.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from collab_core.base.errors import CollabError, InputError
from collab_core.cli.output import say, warn
from collab_core.site.player import Player
from collab_core.tables.sources.sources import FileSource, Source
from player_node.serving.service import NodeService
from player_node.state.adoption import Examined, examine
from player_node.state.export_files import Stamp, ends_a_line, is_being_written, stamp_of
from player_node.state.loader import Loaded, UnusableTableError
from player_node.state.store import NodeState

# In seconds: how long files must stay the same; how long no request must have come; and how long a
# run that has stopped asking is waited for, also where it may be waiting for people's labels.
_SETTLED, _QUIET, _PATIENCE, _PATIENCE_WITH_LABELS = 1.5, 3, 3_600, 14 * 86_400
# A database's server is asked so often, and at the start of a command unless it just has been.
_BETWEEN_QUERIES, _JUST_QUERIED = 900, 2
_MOST_DELAY = 5  # of the first answer to a command, while an export is taken up
_MOST_SHRINKING = 0.05  # of a table's rows. An export that has lost more may have been cut short.


@dataclass
class _Waiting:
    """An export that has been read."""

    table: Loaded
    warnings: list[str]
    ends_a_run: bool = False


class Exports:
    """Follows a node's table. `look` is called again and again, on one thread."""

    def __init__(
        self,
        source: Source,
        state: NodeState,
        load: Callable[[Callable[[str], None]], Loaded],
        serve: Callable[[Examined], Player],
    ) -> None:
        """It is made before the first table is read. `load` is told where to send warnings."""
        self._source, self._state, self._load, self._serve = source, state, load, serve
        self._seen = self._read = self._stamp()
        self._seen_at = self._read_at = time.monotonic()
        self._waiting: _Waiting | None = None
        self._is_idle, self._is_wanted = threading.Event(), False
        self._digest: str | None = None
        self._rows, self._ended_a_line, self._said = 0, False, ""

    def note_served(self, table: Loaded) -> None:
        self._waiting, self._digest, self._said = None, table.digest, ""
        self._rows = len(table.served)
        self._ended_a_line = self._source.can_be_read_again() and self._ends_a_line()

    def catch_up(self) -> None:
        """Waits a little if a new export may be there, so that a command right after it has it."""
        is_stale = self._is_server and time.monotonic() - self._read_at > _JUST_QUERIED
        if self._source.can_be_read_again() and (is_stale or self._stamp() != self._read):
            self._is_wanted = True
        elif not self._waiting or self._waiting.ends_a_run:
            return
        self._is_idle.clear()
        self._is_idle.wait(_MOST_DELAY)

    def look(self, service: NodeService) -> None:
        if not self._source.can_be_read_again():
            return
        try:
            if self._is_due():
                self._read_again()
            if self._waiting and self._may_change_now(service):
                self._take_up(self._waiting, service)
        except CollabError as error:
            self._waiting = self._digest = None
            service.player.note_bad_export(
                error.lacking if isinstance(error, UnusableTableError) else ()
            )
            self._say_once(f"The new export is not served, and the one before it still is. {error}")
        is_done = not self._waiting or self._waiting.ends_a_run
        if is_done and self._stamp() == self._read and not self._is_wanted:
            self._is_idle.set()

    @property
    def _is_server(self) -> bool:
        return not isinstance(self._source, FileSource) and not self._source.files()

    def _stamp(self) -> Stamp:
        return stamp_of(self._source.files())

    def _ends_a_line(self) -> bool:
        return isinstance(self._source, FileSource) and ends_a_line(self._source.path)

    def _is_due(self) -> bool:
        now, is_wanted, self._is_wanted = time.monotonic(), self._is_wanted, False
        if self._is_server:
            return is_wanted or now - self._read_at > _BETWEEN_QUERIES
        if (stamp := self._stamp()) != self._seen:
            self._seen, self._seen_at = stamp, now
        if stamp == self._read or now - self._seen_at < _SETTLED:
            return False
        # A database's own locks keep a reader from half of a transaction.
        files = self._source.files() if isinstance(self._source, FileSource) else []
        return not any(map(is_being_written, files))

    def _read_again(self) -> None:
        warnings: list[str] = []
        stamp, self._waiting = self._seen, None
        try:
            if self._ended_a_line and not self._ends_a_line() and stamp:
                raise InputError(
                    f"{self._source} ends in the middle of a line, so it may have been cut short. "
                    "If it is whole, end it with a line break."
                )
            table = self._load(warnings.append)
            _require_no_shrinking(self._rows, len(table.served))
        except CollabError:
            if self._stamp() == stamp:
                raise
        else:
            if self._stamp() == stamp and table.digest != self._digest:
                self._waiting = _Waiting(table, warnings)
        finally:
            self._read, self._read_at = stamp, time.monotonic()

    def _may_change_now(self, service: NodeService) -> bool:
        assert self._waiting is not None
        activity = service.activity
        patience = _PATIENCE_WITH_LABELS if self._waiting.table.form else _PATIENCE
        is_in_the_way = self._waiting.ends_a_run and activity.has_open_run_within(patience)
        return not (is_in_the_way or activity.was_asked_within(_QUIET))

    def _take_up(self, waiting: _Waiting, service: NodeService) -> None:
        earlier = service.player
        earlier.pause()
        try:
            examined = examine(self._state, waiting.table)
            waiting.ends_a_run = not examined.only_adds
            if not self._may_change_now(service):
                self._say_once(
                    f"A new export is there. It waits for run {service.activity.open_run} to end. "
                    "To serve it now, restart the node."
                )
                return
            say(f"Taking up a new export of {self._source}.")
            for warning in waiting.warnings:
                warn(warning)
            service.player = self._serve(examined)
        finally:
            if service.player is earlier:
                earlier.pause(is_paused=False)
        self.note_served(waiting.table)

    def _say_once(self, text: str) -> None:
        if text != self._said:
            warn(text)
        self._said = text


def _require_no_shrinking(before: int, after: int) -> None:
    if after < (1 - _MOST_SHRINKING) * before:
        raise InputError(
            f"It has {after:,} rows, and that one has {before:,}, so it may have been cut short. "
            "If it is whole, restart the node."
        )
