"""The folder in which a node asks people for labels, and reads what they type.

Invariants:
- a request is in the ledger before its worklist is written, and an answer before it is used;
- the node never changes or removes a file that people may have typed in;
- emptying a cell, or removing a file, takes nothing back.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count, groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from collab_core.base.errors import InputError, explained
from collab_core.base.files import write_atomically
from collab_core.base.safe_csv import csv_text
from collab_core.data.rows import Coded, Ints
from collab_core.data.worklist_form import IMPOSSIBLE, Form, id_key
from collab_core.site.labels.book import Ask, LabelBook
from player_node.state.known_rows import ABSENT
from player_node.state.label_log import FROM_TABLE, Answer, Asked, LabelLog

if TYPE_CHECKING:
    from collab_core.tables.worklist import Answers

PROBLEMS_FILE = "problems.txt"
_NUMBER = re.compile(r"batch-(\d{1,9})")
_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")


class Worklists(LabelBook):
    """A served table's labels. Its row number i is row `order[i]` of the table, or ABSENT."""

    def __init__(
        self, folder: Path, form: Form, order: Ints, log: LabelLog, say: Callable[[str], None]
    ) -> None:
        super().__init__(form.classes)
        self._folder, self._form, self._order, self._log, self._say = folder, form, order, log, say
        self._served = np.flatnonzero(order != ABSENT).tolist()
        self._rows = {id_key(form.ids[order[row]]): row for row in self._served}
        self._worklists: dict[int, list[str]] = {}  # each one's ids
        self._said: dict[tuple[str, str], str] = {}  # by each source, of each id
        self._current: dict[str, str] = {}
        self._sources: dict[str, str] = {}  # of those
        self._in_files: dict[Path, Answers] = {}
        self._versions: dict[Path, tuple[int, int]] = {}  # of each file, as last seen and last read
        self._read: dict[Path, tuple[int, int]] = {}
        self._problems: dict[Path, dict[str, str | None]] = {}
        self._pointed_out: set[int] = set()
        self._is_used: Callable[[int], bool] = lambda _: False
        for _, rows in groupby(log.asked(), key=lambda asked: asked.worklist):
            self._remember_asked(list(rows))
        for answer in log.answers():
            self._remember(answer)
        self.stepped_over |= self.impossible  # for all that the ledger knows

    def open(self, labels: Coded, is_used: Callable[[int], bool]) -> None:
        """Takes in the table's own labels, and what was typed while the node was away.

        `is_used` says whether some reply has rested on a row's label.
        """
        self._is_used = is_used
        with explained(f"Cannot use {self._folder}", "Choose another --worklist."):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        cells = zip(self._served, labels[self._order[self._served]].texts(), strict=True)
        self.with_table = {
            row: c for row, text in cells if text and (c := self._form.meaning(text))
        }
        self._take({self._key(row): label for row, label in self.with_table.items()}, FROM_TABLE)
        self._versions = self._files()
        self.look()
        if owed := sum(not self.is_answered(row) for row in self.asked):
            self._say(f"{owed:,} label(s) are still owed in {self._folder}.")

    def ask(self, ask: Ask, rows: Ints, to_come: int) -> None:
        names = (_NUMBER.match(path.name.lower()) for path in self._files())
        number = 1 + max([0, *self._worklists, *(int(name[1]) for name in names if name)])
        asked = [Asked(*ask, number, text) for text in self._ids(rows)]
        self._log.add_asked(asked)
        self._remember_asked(asked)
        self._write_lacking()
        if to_come:
            self._say(f"The run expects to ask for {to_come:,} or more after these.")

    def point_out(self, rows: set[int]) -> None:
        if new := rows - self._pointed_out:
            taken = {path.stem.lower() for path in self._files()}
            name = next(name for n in count(1) if (name := f"needed-first-{n:03}") not in taken)
            self._say("A new run needs only some of the labels that earlier runs still wait for.")
            self._write_list(self._folder / f"{name}.csv", self._ids(np.array([*new])))
            self._pointed_out |= new

    def look(self) -> None:
        """Read each file that has changed, once it has stayed the same between two looks."""
        files, before = self._files(), self._versions
        self._versions = files
        for path in sorted(files, key=files.__getitem__):
            if before.get(path) == files[path] != self._read.get(path):
                self._read_file(path)
                self._read[path] = files[path]
        self._problems = {path: its for path, its in self._problems.items() if path in files}
        self._in_files = {path: its for path, its in self._in_files.items() if path in files}
        with self.lock:
            self._write_problems()
            if self._read.items() >= files.items():
                self._write_lacking()

    def _read_file(self, path: Path) -> None:
        # Imported here, so that only a node with worklists keeps the table library.
        from collab_core.tables.worklist import read_answers

        with self.lock:
            asked = {id_key(text) for ids in self._worklists.values() for text in ids}
        answers = read_answers(path, self._form, asked)
        if taken := self._take(answers.labels, path.name):
            with self.lock:
                owed = sum(not self.is_answered(row) for row in self.asked)
            self._say(f"Read {taken:,} label(s) from {path}. Still owed: {owed:,}.")
        for problem in answers.problems:
            if problem not in self._problems.get(path, ()):
                self._say(problem)
        # A line may have been mended in a copy that was saved under another name.
        self._problems = {
            other: {problem: key for problem, key in its.items() if key not in answers.labels}
            for other, its in self._problems.items()
        }
        self._problems[path], self._in_files[path] = answers.problems, answers

    def _take(self, labels: Mapping[str, str], source: str) -> int:
        """A source counts when it changes what it says, so an old copy undoes no correction."""
        with self.lock:
            news = [
                self._answer(key, label, source)
                for key, label in labels.items()
                if self._said.get((source, key)) != label
            ]
            self._log.add_answers(news)
            for answer in news:
                self._remember(answer)
        for answer in (answer for answer in news if answer.changes_used):
            is_aside = self._rows[id_key(answer.id)] in self.stepped_over
            self._say(
                f"The label of id {answer.id!r} was changed after a run had "
                + (
                    "set its row aside. It is recorded, and runs will go on without that row."
                    if is_aside
                    else "used it. It is recorded, and the results of runs that use it will say so."
                )
            )
        return len(news)

    def _answer(self, key: str, label: str, source: str) -> Answer:
        if (row := self._rows.get(key)) is None:  # it has left the table
            return Answer(key, label, source, False)
        before = self._current.get(key, label)
        was_acted_on = row in self.stepped_over if before == IMPOSSIBLE else self._is_used(row)
        return Answer(
            self._form.ids[self._order[row]], label, source, before != label and was_acted_on
        )

    def _remember(self, answer: Answer) -> None:
        key = id_key(answer.id)
        label = answer.label and self._form.meaning(answer.label)
        if label is None:
            raise InputError(
                f"The ledger has labels of the class {answer.label!r}, which the codebook lacks. "
                "List it there, as a class or as a spelling of one."
            )
        self._said[answer.source, key] = self._current[key] = label
        self._sources[key] = answer.source
        if (row := self._rows.get(key)) is not None:
            if answer.changes_used:
                self.changed.add(row)
                self.stepped_over |= {row} & self.impossible
            self.enter(row, label or None)

    def _remember_asked(self, asked: list[Asked]) -> None:
        run_id, position, number, _ = asked[0]
        self._worklists[number] = [its.id for its in asked]
        self.note_asked(Ask(run_id, position), self._rows_of(self._worklists[number]), len(asked))

    def _write_lacking(self) -> None:
        """Each worklist that has labels owed and no file, as after a crash."""
        names = (_NUMBER.match(path.name.lower()) for path in self._files())
        for number in sorted(self._worklists.keys() - {int(name[1]) for name in names if name}):
            rows = self._rows_of(self._worklists[number])
            if ids := [self._form.ids[self._order[r]] for r in rows if not self.is_answered(r)]:
                self._write_list(self._folder / f"batch-{number:03}.csv", ids)

    def _write_list(self, path: Path, ids: list[str]) -> None:
        form, columns = self._form, self._form.typed_columns
        lines = [(form.id_column, *columns), *((text, *[""] * len(columns)) for text in ids)]
        with explained(f"Cannot write {path}", "Check the disk."):
            write_atomically(path, csv_text(lines))
        self._say(
            f"Please label {len(ids):,} row(s) in {path}: type "
            f"{form.wanted}, or {form.mark} if it is impossible to say."
        )

    def _write_problems(self) -> None:
        """For the people who label, who may not see the node's log."""
        unread = (line for _, lines in sorted(self._problems.items()) for line in lines)
        text = "".join(f"{line}\n" for line in (*unread, *self._disagreements()))
        path = self._folder / PROBLEMS_FILE
        with suppress(OSError):  # it may be open in another program
            if not text:
                path.unlink(missing_ok=True)
            elif not path.exists() or path.read_bytes() != text.encode():
                write_atomically(path, text)

    def _disagreements(self) -> Iterator[str]:
        """Between files: a later one may correct a label, or come from another person."""
        for path, answers in sorted(self._in_files.items()):
            for key, label in answers.labels.items():
                if label != (counted := self._current[key]):
                    mark, source = self._form.mark, self._sources[key] or "the table"
                    yield (
                        f"{path}, {answers.places[key]}: this says {label or mark}, but {source} "
                        f"has since said {counted or mark}, which counts. Make them agree."
                    )

    def _files(self) -> dict[Path, tuple[int, int]]:
        """With the time and size of each. Spreadsheets keep their locks in files with odd names."""
        files = {}
        for path in self._folder.glob("[!.~]*"):
            if path.suffix.lower() in _SUFFIXES and path.name != PROBLEMS_FILE:
                with suppress(OSError):  # a program that saves may remove it for a moment
                    files[path] = path.stat().st_mtime_ns, path.stat().st_size
        return files

    def _ids(self, rows: Ints) -> list[str]:
        """In the table's order, which says nothing of what a row is for."""
        return [self._form.ids[place] for place in sorted(self._order[rows].tolist())]

    def _rows_of(self, ids: Iterable[str]) -> list[int]:
        return [self._rows[key] for key in map(id_key, ids) if key in self._rows]

    def _key(self, row: int) -> str:
        return id_key(self._form.ids[self._order[row]])
