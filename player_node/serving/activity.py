"""Whether a run is going on at a node, so that a new export can wait for its end."""

import time

from collab_core.protocol.queries import Request
from collab_core.protocol.usage import AboutRun, Action, Finish


class Activity:
    """Only the latest run counts: once another has come after it, it is taken to be given up."""

    def __init__(self) -> None:
        self.open_run: str | None = None
        self._last_request = self._last_of_run = -float("inf")

    def note(self, request: Request | AboutRun) -> None:
        if isinstance(request, Request):
            self._last_request = time.monotonic()
            if request.query.action is not Action.WATCH:  # a monitor never finishes
                self.open_run, self._last_of_run = request.run_id, self._last_request
        elif isinstance(request, Finish) and request.run_id == self.open_run:
            self.open_run, self._last_request = None, -float("inf")

    def was_asked_within(self, seconds: float) -> bool:
        return time.monotonic() - self._last_request < seconds

    def has_open_run_within(self, seconds: float) -> bool:
        return self.open_run is not None and time.monotonic() - self._last_of_run < seconds
