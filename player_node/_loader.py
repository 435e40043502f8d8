"""Reading the table in a process that then ends.

The table library takes more memory than all the rest of a node, and keeps what it has used. So a
helper reads the file and pipes back plain arrays, and the node that stays up never loads it.
"""

import contextlib
import json
import subprocess
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from collab_core._data import Coded, Features, Rows
from collab_core._errors import CollabError, InputError
from collab_core._terminal import warn


def load_rows(table: Path, label: str) -> Rows:
    command = [sys.executable, "-P", "-m", __name__, str(table), label]
    # Descriptors stay open, since the table may be one: /dev/stdin, or a shell's <(...).
    with subprocess.Popen(command, stdout=subprocess.PIPE, close_fds=False) as helper:
        assert helper.stdout is not None
        header = json.loads(_read_line(helper.stdout))
        if "error" in header:
            raise InputError(header["error"])
        numbers = _read_array(helper.stdout, (header["rows"], len(header["numeric"])), "<f8")
        codes = _read_array(helper.stdout, (len(header["levels"]), header["rows"]), "<i4")
    labels, *columns = map(Coded, map(tuple, header["levels"]), codes)
    categorical = dict(zip(header["categorical"], columns, strict=True))
    return Rows(Features(tuple(header["numeric"]), numbers, categorical), labels)


def _read_line(pipe: IO[bytes]) -> bytes:
    if not (line := pipe.readline()).endswith(b"\n"):
        raise _helper_died()
    return line


def _read_array(pipe: IO[bytes], shape: tuple[int, int], dtype: str) -> NDArray[Any]:
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    if len(data := pipe.read(size)) < size:
        raise _helper_died()
    return np.frombuffer(data, dtype).reshape(shape)


def _helper_died() -> CollabError:
    return CollabError("Reading the table stopped short. Check that it fits in memory.")


def _send(table: str, label: str) -> None:
    from collab_core._tables.reader import Table

    try:
        rows = Table.read(Path(table), warn).rows(label)
    except InputError as error:
        print(json.dumps({"error": str(error)}))
        return
    features = rows.features
    coded = [rows.labels, *features.categorical.values()]
    header = {
        "rows": len(rows),
        "numeric": features.numeric,
        "categorical": list(features.categorical),
        "levels": [column.levels for column in coded],
    }
    print(json.dumps(header), flush=True)
    sys.stdout.buffer.write(features.numbers.astype("<f8", copy=False).tobytes())
    sys.stdout.buffer.write(np.array([column.codes for column in coded], "<i4").tobytes())


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        _send(*sys.argv[1:])
