"""Standard streams that write everything or remember why not, and never stop a command's work."""

import errno
import io
import os
from typing import Any, TextIO


class Outlet(io.RawIOBase):
    """Drops all that follows a failed write, so that a run still ends and is saved."""

    def __init__(self, stream: io.TextIOWrapper) -> None:
        self.failure: OSError | None = None
        self._stream = stream  # which would close its file if it were collected
        self._file: Any = getattr(stream.buffer, "raw", stream.buffer)

    def as_text(self, encoding: str) -> TextIO:
        """Always over a buffer: without one, Python ignores a write that falls short."""
        stream = self._stream
        prompt = stream.line_buffering or stream.write_through
        return io.TextIOWrapper(
            io.BufferedWriter(self), encoding, "backslashreplace", line_buffering=prompt
        )

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                if (written := self._file.write(data)) is not None:
                    return int(written)
                self.failure = OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            except OSError as error:
                self.failure = error
        return len(data)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()
