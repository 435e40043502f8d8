"""What a run has asked, written before it is sent, so that the run can go on after a crash.

Resuming is a replay: the same seed asks the same things, and nodes charge nothing for a repeat.
No row and no reply is written here.

Invariants:
- a wave, and any alpha paid for it, is on disk before the wave is sent;
- a replay that asks anything else starts over, with all of that alpha and those rows spent.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from collab_core.base.errors import CollabError, InputError, PeerError, explained, listing
from collab_core.base.files import sync, write_atomically
from collab_core.certify.account import Spend
from collab_core.protocol.description import (
    REVISION,
    Description,
    decode_description,
    encode_description,
)
from collab_core.protocol.queries import Request, Wave
from collab_core.protocol.scope import table_of
from collab_core.protocol.usage import Action
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.weighing import Weigh
from collab_core.run.billing import Billing
from coordinator.study.folder import JOURNAL_FILE

FORMAT = 2  # adds to each line a checksum of the journal up to there
_CHECKSUM = "checksum"
_BYTES = "bytes"  # that left since the line before. A replay need not match them.
_HEADER = {"run_id": str, "settings": dict, "connection": dict}
_UNREADABLE = (ValueError, TypeError, LookupError, RecursionError, json_format.Error, CollabError)

_Line = dict[str, Any]


class DivergedError(Exception):
    """The replay asks something else than the run did, as when an upgrade changes a fit."""


class Journal:
    """A run's journal.jsonl: its settings, its sites, and then a line for each wave."""

    def __init__(self, path: Path, lines: list[_Line]) -> None:
        self._path, self._lines = path, lines
        self.header = lines[0]
        self._next = self._start  # the line that the replay should meet next
        self._claims = len(self.earlier_spends())
        self._sent = self.billing().sent
        self._checksum = reduce(_chained, lines, "")

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / JOURNAL_FILE).is_file()

    @classmethod
    def create(cls, folder: Path, header: _Line) -> "Journal":
        line = json.loads(json.dumps({"format": FORMAT, **header}))
        stored = json.dumps({**line, _CHECKSUM: _chained("", line)})
        with _using(folder / JOURNAL_FILE):
            write_atomically(folder / JOURNAL_FILE, stored + "\n")
        return cls(folder / JOURNAL_FILE, [line])

    @classmethod
    def open(cls, folder: Path) -> "Journal":
        with _using(path := folder / JOURNAL_FILE):
            # A last line that a crash cut short was never acted on.
            whole = path.read_bytes().rpartition(b"\n")[0]
            try:
                lines = [dict(json.loads(line)) for line in whole.split(b"\n")]
                found, stored = lines[0]["format"], [line.pop(_CHECKSUM, None) for line in lines]
            except _UNREADABLE:
                raise damaged(folder) from None
            if found not in range(1, FORMAT + 1):
                raise InputError(
                    f"{path} has format {found!r}. Upgrade collab-pac, or start a new run."
                )
            _, *checksums = accumulate(lines, _chained, initial="")
            try:
                journal = cls(path, lines)
                is_whole = stored == checksums or (found == 1 and not any(stored))
                is_whole = is_whole and journal._is_readable()
            except _UNREADABLE:
                is_whole = False
            if not is_whole:
                raise damaged(folder)
            os.truncate(path, len(whole) + 1)
        return journal

    @property
    def is_empty(self) -> bool:
        return not any("wave" in line for line in self._lines)

    @property
    def is_ahead(self) -> bool:
        """Whether the run once got further than this replay has."""
        return self._next < len(self._lines)

    @property
    def sites(self) -> list[Description]:
        """As they described themselves when the run began, with the limits that they then had."""
        *_, described = [], *(line["sites"] for line in self._lines if "sites" in line)
        # An earlier release's have fields that are gone. Only their names and streams still count.
        messages = (
            json_format.ParseDict(site, pb.Description(), ignore_unknown_fields=True)
            for site in described
        )
        return [decode_description(message) for message in messages]

    def recognise(
        self, sites: Sequence[Description], select: Callable[[], list[Description]]
    ) -> list[Description]:
        """The sites as the run sees them. Only a run that has just begun may `select` its rows."""
        if not (first := self.sites):
            return self._begin(select())
        now, then = (
            {s.name: (table_of(s.stream_id), s.block) for s in group} for group in (sites, first)
        )
        if changed := sorted(name for name in now | then if now.get(name) != then.get(name)):
            site = changed[0]
            if site not in now or site not in then:
                problem = f"{'with' if site in then else 'without'} the site {site}"
            else:
                what = "table or --state" if now[site][0] != then[site][0] else "--min-batch"
                problem = f"with another {what} at {listing(changed)}"
            raise PeerError(f"This run began {problem}. Put back what it had, or start a new run.")
        if any(site.revision != REVISION for site in first):
            # The sites answer differently now, so the run starts over. What it spent stays spent.
            return self._begin(select())
        return first

    def _begin(self, sites: list[Description]) -> list[Description]:
        self._append({"sites": [_as_json(site) for site in sites]})
        self._claims = len(self.earlier_spends())
        return sites

    def earlier_spends(self) -> list[Spend]:
        """What the run paid before it last started over."""
        return _spends(self._lines[: self._start])

    def all_spends(self) -> list[Spend]:
        return _spends(self._lines)

    def billing(self, *, earlier: bool = False) -> Billing:
        billing = Billing()
        for line in self._lines[: self._start if earlier else None]:
            for site, action, start, stop, _ in line.get("wave", ()):
                billing.enter(line["round"], site, Action(action), range(start, stop))
            for round_, site, purpose, size in line.get(_BYTES, ()):
                billing.enter_bytes(round_, site, purpose, size)
        return billing

    def before_sending(
        self, wave: Wave, round_: int, spends: Sequence[Spend], sent: Counter[tuple[int, str, str]]
    ) -> None:
        """`sent` has the bytes that have left the sites so far."""
        requests = [
            [site, r.query.action, r.span.start, r.span.stop, _what_is_asked(r)]
            for site, r in wave
            if isinstance(r, Request)
        ]
        if not requests:
            return
        claims = [asdict(spend) for spend in spends[self._claims :]]
        line = json.loads(json.dumps({"round": round_, "claims": claims, "wave": requests}))
        if not self.is_ahead:
            more = sent - self._sent
            self._append(line | {_BYTES: [[*key, size] for key, size in more.items()]})
            self._sent += more
        elif line == {key: its for key, its in self._lines[self._next].items() if key != _BYTES}:
            self._next += 1
        else:
            raise DivergedError
        self._claims = len(spends)

    def start_over(self) -> None:
        self._append({"start_over": True})
        self._claims = len(self.earlier_spends())

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    @property
    def _start(self) -> int:
        return 1 + max(i for i, line in enumerate(self._lines) if "wave" not in line)

    def _append(self, line: _Line) -> None:
        checksum = _chained(self._checksum, line)
        stored = line if self.header["format"] == 1 else {**line, _CHECKSUM: checksum}
        with _using(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(stored) + "\n")
            file.flush()
            sync(file.fileno())
        self._lines.append(line)
        self._next, self._checksum = len(self._lines), checksum

    def _is_readable(self) -> bool:
        """Or raises. In format 1, which has no checksums, only reading shows damage."""
        _ = (
            self.sites,
            self.billing(),
            self.header["trained_in"],
            self.header["settings"]["algorithm"],
        )
        return all(0 <= spend.alpha < 1 for spend in self.all_spends()) and all(
            isinstance(self.header[name], kind) for name, kind in _HEADER.items()
        )


def _what_is_asked(request: Request) -> str:
    """A weighted test with other chances would get other rows, though its range is the same."""
    model_sha256, detail = request.fingerprint
    return f"{model_sha256} {detail}" if isinstance(request.query, Weigh) else model_sha256


def _chained(checksum: str, line: _Line) -> str:
    return hashlib.sha256((checksum + json.dumps(line)).encode()).hexdigest()[:16]


def damaged(folder: Path) -> InputError:
    return InputError(
        f"{folder / JOURNAL_FILE} is damaged. Restore it, or start a new run with another --out."
    )


def _spends(lines: Iterable[_Line]) -> list[Spend]:
    claims = (claim for line in lines for claim in line.get("claims", ()))
    return [Spend(claim["claim"], tuple(claim["sites"]), claim["alpha"]) for claim in claims]


def _as_json(site: Description) -> _Line:
    return json_format.MessageToDict(encode_description(site), preserving_proto_field_name=True)


def _using(path: Path) -> AbstractContextManager[None]:
    return explained(f"Cannot use {path}", "Check the disk, then use --resume.")
