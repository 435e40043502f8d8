"""Reading the table in a process that then ends.

The table library takes more memory than all the rest of a node, and keeps what it has used. So a
helper reads the file and pipes back plain arrays, and the node that stays up never loads it.
"""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import CollabError, InputError
from collab_core.cli import output
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.rows import Coded, Features, Fingerprints, Ints, Measured, Rows
from collab_core.data.traits import Traits
from collab_core.data.worklist_form import Form
from collab_core.site.streams import digest_of
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.sources import Location

# The job may hold a password, which a command line would show to everyone, and stdin may be the
# table. So it goes in the environment, in as many variables as it needs.
_JOB = "COLLAB_NODE_JOB_{}"
_LONGEST_VARIABLE = 30_000  # Windows allows 32,767 characters, and Linux 128 KiB


@dataclass(frozen=True)
class Loaded:
    """The rows in the file's order, with fingerprints and an id for each."""

    rows: Rows
    label: str
    traits: Traits
    columns: Sequence[str]  # that the fingerprints cover
    fingerprints: Fingerprints
    unlabelled: Fingerprints  # the same without the label
    ids: Fingerprints
    chosen: Ints  # that runs may use: one labelled row a person
    waiting: Ints  # for their labels
    first_rows: Ints  # for a ledger of format 1: where each of its rows is now, or -1
    markers: Sequence[str] = ()  # of gaps, in this table or an earlier one
    stated_classes: Sequence[str] = ()  # by a codebook
    form: Form | None = None  # with labels on demand; the rows then include those that have none
    fixed: FixedReading | None = None  # at a site with a privacy budget
    copies_are_one: bool = False  # its rows are so rich that equal ones are taken for one person
    days: Ints | None = None

    @property
    def served(self) -> Ints:
        return np.append(self.chosen, self.waiting)

    @property
    def digest(self) -> str:
        """Whether two readings are of one table."""
        parts = (self.fingerprints, self.ids, self.served, self.days)
        content = b"".join(part.tobytes() for part in parts if part is not None)
        return hashlib.sha256(content + digest_of(self.rows, 0).encode()).hexdigest()


class UnusableTableError(InputError):
    """It may be for the lack of some columns that the ledger knows rows by."""

    def __init__(self, message: str, lacking: Sequence[str]) -> None:
        super().__init__(message)
        self.lacking = lacking


class Fixing(NamedTuple):
    """How a site with a privacy budget fixes its reading, unless its ledger already has one."""

    min_batch: int
    renew: bool = False


def load_table(
    table: Location,
    label: str | None,
    options: ReadOptions,
    state: Path,
    warn: Callable[[str], None] = output.warn,
    *,
    fixing: Fixing | None = None,
    on_demand: bool = False,
) -> Loaded:
    """The ledger in `state` says how rows are known."""
    job = json.dumps([str(table), label, options.as_options(), str(state), fixing, on_demand])
    command = [sys.executable, "-P", "-m", "player_node.state.table_helper"]
    # Each thread would keep memory of its own, and columns are read one at a time anyway.
    environment = {"POLARS_MAX_THREADS": "1", **os.environ, **_as_variables(job)}
    # Descriptors stay open, since the table may be one: /dev/stdin, or a shell's <(...).
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, close_fds=False, env=environment
    ) as helper:
        assert helper.stdout is not None
        while "warning" in (header := json.loads(_read_line(helper.stdout))):
            warn(header["warning"])
        if "error" in header:
            raise UnusableTableError(header["error"], header["lacking"])
        numbers, codes, amounts, *others = (
            _read_array(helper.stdout, *form) for form in header["arrays"]
        )
    fingerprints, unlabelled, ids, chosen, waiting, first_rows, *days = others
    labels, *columns = map(Coded, map(tuple, header["levels"]), codes)
    if header["measured"]:
        usual, is_number = header["measured"]
        labels = Measured(labels.levels, labels.codes, amounts, usual and tuple(usual), is_number)
    categorical = dict(zip(header["categorical"], columns, strict=True))
    rows = Rows(Features(tuple(header["numeric"]), numbers, categorical), labels)
    traits = Traits.from_json(header["traits"])
    return Loaded(
        rows,
        header["label"],
        traits,
        header["columns"],
        fingerprints,
        unlabelled,
        ids,
        chosen,
        waiting,
        first_rows,
        header["markers"],
        header["classes"],
        header["form"] and Form(**header["form"]),
        header["fixed"] and FixedReading.from_json(header["fixed"]),
        header["copies_are_one"],
        *days,
    )


def _as_variables(job: str) -> dict[str, str]:
    starts = range(0, len(job) + _LONGEST_VARIABLE, _LONGEST_VARIABLE)  # an empty one ends them
    return {_JOB.format(i): job[at : at + _LONGEST_VARIABLE] for i, at in enumerate(starts)}


def given_job() -> Any:
    """In the helper."""
    return json.loads("".join(takewhile(bool, (os.getenv(_JOB.format(i), "") for i in count()))))


def _read_line(pipe: IO[bytes]) -> bytes:
    if not (line := pipe.readline()).endswith(b"\n"):
        raise _helper_died()
    return line


def _read_array(pipe: IO[bytes], shape: list[int], dtype: str) -> NDArray[Any]:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if len(data := pipe.read(size)) < size:
        raise _helper_died()
    return np.frombuffer(data, dtype).reshape(shape)


def _helper_died() -> CollabError:
    return CollabError("Reading the table stopped short. Check that it fits in memory.")
