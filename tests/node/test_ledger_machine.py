"""A node's ledger against a model of it that is only some sets of people.

Hypothesis plays an owner and a coordinator: it exports tables, makes runs, restarts the node and
restores backups, in any order. The ledger may always take the safe side, and must be exact for as
long as it has no reason to. Each person has a number, which no export changes.
"""

import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from collab_core.base.errors import InputError, RefusalError
from collab_core.data.traits import Caveat
from collab_core.models.model import Model
from collab_core.protocol.policy import Policy, ShareLevel
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.scope import Scope, Use
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import Action, Finish, Select, Usage
from player_node.state import known_rows
from player_node.state.database import back_up
from player_node.state.store import state_to_serve
from tests.support import player_on

CAP, RESERVE = 60, 0.2
POLICY = Policy(ShareLevel.ROWS, min_batch=1, max_released=CAP)
TEST = Mistakes(Model.constant("0"))
sizes, seeds = st.integers(1, 25), st.integers(0, 2**16)


@dataclass
class Remembered:
    """What really happened, and so what a ledger must allow for."""

    touched: set = field(default_factory=set)
    released: set = field(default_factory=set)
    by_run: dict = field(default_factory=dict)


class NodeAndModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.node = Path(tempfile.mkdtemp()), ExitStack()
        self.model, self.runs = Remembered(), 0
        self.runs_in_backup, self.is_a_plain_copy = None, False
        self.is_exact = True  # until the ledger has had to take the safe side
        self.people, self.gone, self.next_person = list(range(80)), [], 80
        self.respelled, self.relabelled, self.reserved = set(), set(), set()

    def teardown(self):
        self.node.close()
        shutil.rmtree(self.folder)

    @initialize(has_ids=st.booleans())
    def first_start(self, has_ids):
        self.has_ids = has_ids
        self.restart()

    @rule()
    def restart(self, new_people=False):
        """As a node does, without its helper process."""
        self.node.close()
        state = self.node.enter_context(state_to_serve(self.folder / "state"))
        numbers = np.array(self.people)
        fractions = np.where(np.isin(numbers, [*self.respelled]), 0.25, 0.5)
        frame = pl.DataFrame({"x": numbers + fractions, "label": self.labels_of(numbers)})
        if self.has_ids:
            frame = frame.with_columns(mrn=pl.Series([f"P{n}" for n in numbers]))
        ids = "mrn" if self.has_ids else None
        self.player = player_on(state, frame, POLICY, "a", RESERVE, new_people, id_column=ids)
        self.adopted = self.player.adopted

    @rule(
        added=st.integers(0, 20),
        removed=st.integers(0, 15),
        back=st.integers(0, 9),
        declared=st.booleans(),
        seed=seeds,
    )
    def export(self, added, removed, back, declared, seed):
        """Some people join, some leave, some return, and the file is in another order."""
        rng, before = np.random.default_rng(seed), (self.people, self.gone)
        people = rng.permutation(self.people).tolist()
        removed = min(removed, len(people) - 50)
        back = 0 if declared else back
        new = range(self.next_person, self.next_person + added)
        self.people = [*people[removed:], *self.gone[:back], *new]
        self.gone, self.next_person = [*self.gone[back:], *people[:removed]], new.stop
        self.is_exact &= declared or not self.model.touched & set(self.gone)
        if not self.starts(new_people=declared and self.is_exact):
            self.people, self.gone = before
            self.restart()

    @rule(seed=seeds)
    def respell_some_people(self, seed):
        """Their cells change, as a new exporter or a correction would change them."""
        before = set(self.respelled)
        self.respelled |= set(np.random.default_rng(seed).choice(self.people, 10).tolist())
        self.is_exact = False
        if not self.starts():
            self.respelled = before
            self.restart()

    @rule(seed=seeds)
    def correct_some_labels(self, seed):
        """That is ordinary, and gives the ledger no reason for doubt."""
        self.relabelled ^= set(np.random.default_rng(seed).choice(self.people, 5).tolist())
        self.restart()

    def labels_of(self, people):
        return (np.asarray(people) + np.isin(people, [*self.relabelled])) % 2

    def starts(self, new_people=False):
        try:
            self.restart(new_people)
        except InputError:
            return False
        return True

    @rule(rows=sizes)
    def draw_rows(self, rows):
        """A request within the cap is answered, and one beyond it leaves no trace."""
        if rows > (site := self.player.description).rows:
            return
        request = Request(self.new_run(), site.stream_id, range(rows), Sample())
        try:
            drawn = set(self.numbers_in(self.player.answer(request)))
        except RefusalError:
            assert len(self.model.released) + rows > CAP or not self.is_exact
            return
        assert len(drawn) == rows
        assert drawn.isdisjoint(self.reserved) or not self.is_exact, "a run got the reserve"
        self.model.released |= drawn
        self.touch(request.run_id, drawn)

    @rule(rows=sizes, finishes=st.booleans(), use=st.sampled_from([Use.RUN, Use.SIGN_OFF]))
    def certify_on_untouched_rows(self, rows, finishes, use):
        site = self.player.answer(Select("any", Scope(use)))
        span, test = range(site.spare, site.spare + rows), Sum(TEST, Action.CERTIFY)
        request = Request(self.new_run(), site.stream_id, span, test)
        if rows > site.test_rows:
            with pytest.raises((RefusalError, InputError)):
                self.player.answer(request)
            return
        (mistakes,) = self.player.answer(request)
        (entry,) = self.adopted.ledger.entries_of(request.run_id)
        tested = set(self.numbers_in(self.adopted.stream.read(entry.rows)))
        assert not tested & self.model.touched, "a test got someone who was touched before"
        assert (len(tested), mistakes) == (rows, self.labels_of([*tested]).sum())
        self.touch(request.run_id, tested)
        if finishes:
            self.player.answer(Finish(request.run_id))

    @rule(is_a_plain_copy=st.booleans())
    def make_a_backup(self, is_a_plain_copy):
        shutil.rmtree(self.folder / "backup", ignore_errors=True)
        (shutil.copytree if is_a_plain_copy else back_up)(
            self.folder / "state", self.folder / "backup"
        )
        self.runs_in_backup, self.is_a_plain_copy = set(self.model.by_run), is_a_plain_copy
        self.people_in_backup = self.people, set(self.respelled)

    @precondition(lambda self: self.runs_in_backup is not None)
    @rule()
    def restore_the_backup(self):
        """The owner vouches for it, if that is true."""
        self.node.close()
        shutil.rmtree(self.folder / "state")
        shutil.copytree(self.folder / "backup", self.folder / "state")
        is_whole = self.runs_in_backup == self.model.by_run.keys() and not self.is_a_plain_copy
        if is_whole := is_whole and self.runs == len(self.runs_in_backup):
            with state_to_serve(self.folder / "state") as state:
                state.vouch()
        self.is_exact &= is_whole and self.people_in_backup[0] == self.people
        self.model.by_run = {run: self.model.by_run[run] for run in self.runs_in_backup}
        self.runs_in_backup = None
        if not self.starts():
            (self.people, self.respelled), self.gone = self.people_in_backup, []
            self.restart()

    @invariant()
    def the_ledger_agrees(self):
        site, ledger, model = self.player.description, self.adopted.ledger, self.model
        roll = self.adopted.stream.roll
        numbers = np.flatnonzero(roll.is_served)
        served = self.numbers_in(self.adopted.stream.read(numbers))
        assert sorted(served) == sorted(self.people)
        rows = dict(zip(served, numbers.tolist(), strict=True))
        marked = {person for person, row in rows.items() if ledger.touched >> row & 1}
        if model.touched:  # until then, each start shuffles anew
            self.reserved |= {person for person, row in rows.items() if not roll.is_open[row]}
        assert marked >= model.touched & set(served), "the ledger marks other people"
        assert 0 <= site.limits.release_room <= CAP - len(model.released)
        if not self.is_exact:
            return
        assert Caveat.CANNOT_TELL not in site.traits.caveats
        assert marked == model.touched & set(served), "the ledger marks other people"
        assert site.stock.untouched + site.stock.reserve == len(set(served) - model.touched)
        assert ledger.lifetime.total == len(model.touched)
        assert site.limits.release_room == CAP - len(model.released)
        for run_id, people in model.by_run.items():
            assert self.player.answer(Usage(run_id)).bill.total == len(people)

    def new_run(self):
        self.runs += 1
        return f"run-{self.runs}"

    def touch(self, run_id, people):
        self.model.touched |= people
        self.model.by_run[run_id] = people

    @staticmethod
    def numbers_in(rows):
        return rows.features.as_numbers(["x"])[:, 0].astype(int).tolist()


def test_the_ledger_follows_people_through_exports_runs_restarts_and_backups():
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    chosen = settings(max_examples=40, stateful_step_count=20, derandomize=True, **quiet)
    run_state_machine_as_test(NodeAndModel, settings=chosen)


def test_the_model_notices_a_ledger_that_loses_track_of_rows(monkeypatch):
    monkeypatch.setattr(known_rows, "_pair", lambda was, *_, **__: np.copyto(was[:80], range(80)))
    node = NodeAndModel()
    node.first_start(has_ids=False)
    node.draw_rows(25)
    node.export(added=20, removed=0, back=0, declared=False, seed=0)
    with pytest.raises(AssertionError, match="marks other people"):
        node.the_ledger_agrees()
    node.teardown()
