"""Reading the table in a process that then ends.

The table library takes more memory than all the rest of a node, and keeps what it has used. So a
helper reads the file and pipes back plain arrays, and the node that stays up never loads it.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from collab_core.base.errors import CollabError, InputError
from collab_core.cli.output import warn
from collab_core.data.fixed_reading import FixedReading
from collab_core.data.rows import Coded, Features, Fingerprints, Ints, Rows
from collab_core.data.traits import Traits
from collab_core.data.worklist_form import Form
from collab_core.tables.options import ReadOptions
from collab_core.tables.sources.sources import Location

# The job may hold a password, which a command line would show to everyone, and stdin may be the
# table. So it goes in the environment, in as many variables as it needs.
_JOB = "COLLAB_NODE_JOB_{}"
_LONGEST_VARIABLE = 30_000  # Windows allows 32,767 characters, and Linux 128 KiB


@dataclass(frozen=True)
class Loaded:
    """The labelled rows in the file's order, with a fingerprint and an id for each."""

    rows: Rows
    label: str
    traits: Traits
    columns: Sequence[str]  # that the fingerprints cover
    fingerprints: Fingerprints
    ids: Fingerprints
    chosen: Ints  # one row a person
    first_rows: Ints  # for a ledger of format 1: where each of its rows is now, or -1
    markers: Sequence[str] = ()  # of gaps, in this table or an earlier one
    stated_classes: Sequence[str] = ()  # by a codebook
    form: Form | None = None  # with labels on demand; the rows then include those that have none
    fixed: FixedReading | None = None  # at a site with a privacy budget
    copies_are_one: bool = False  # its rows are so rich that equal ones are taken for one person


class Fixing(NamedTuple):
    """How a site with a privacy budget fixes its reading, unless its ledger already has one."""

    min_batch: int
    renew: bool = False


def load_table(
    table: Location,
    label: str | None,
    options: ReadOptions,
    state: Path,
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
            raise InputError(header["error"])
        numbers, codes, *others = (_read_array(helper.stdout, *form) for form in header["arrays"])
    fingerprints, ids, chosen, first_rows = others
    labels, *columns = map(Coded, map(tuple, header["levels"]), codes)
    categorical = dict(zip(header["categorical"], columns, strict=True))
    rows = Rows(Features(tuple(header["numeric"]), numbers, categorical), labels)
    traits = Traits.from_json(header["traits"])
    return Loaded(
        rows,
        header["label"],
        traits,
        header["columns"],
        fingerprints,
        ids,
        chosen,
        first_rows,
        header["markers"],
        header["classes"],
        header["form"] and Form(**header["form"]),
        header["fixed"] and FixedReading.from_json(header["fixed"]),
        header["copies_are_one"],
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
