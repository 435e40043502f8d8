"""Dated synthetic rows with a known best rule, and nodes in this process that keep a ledger."""

import json
import time
from contextlib import ExitStack
from unittest import mock

import numpy as np
import polars as pl

from collab_core.data.seeds import derive_seed
from collab_core.protocol.policy import Policy, ShareLevel
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Settings
from coordinator.study.conduct import conduct
from coordinator.study.preparation import Overrides
from player_node.state.store import state_to_serve
from tests.support import here, player_on

START = np.datetime64("2024-01-01")


def rows(days, each=30, seed=0, noise=0.04, shift=0.0):
    """The label is [x > 0], flipped with the chance `noise`. `shift` is a new assay of x."""
    dates = np.repeat(START + np.asarray(days), each)
    rng = np.random.default_rng([seed, int(np.min(days))])
    x, size = rng.normal(size=len(dates)), len(dates)
    is_ill = (x > 0) ^ (rng.random(size) < noise)
    columns = {"day": dates, "x": (x + shift).round(5), "other": rng.normal(5, 1, size).round(5)}
    columns |= {"ward": rng.choice(["east", "west"], size), "label": np.where(is_ill, "1", "0")}
    return pl.DataFrame(columns)


def undated(size, seed=0, **changes):
    return rows([0], size, seed, **changes).drop("day")


def day(number):
    return str(START + number)


class Sites(ExitStack):
    """Each export is taken up as at a start. Shuffles and noise follow from the seed."""

    def __init__(self, folder, share="rows", reserve=0.2, seed=0, **reading):
        super().__init__()
        self.seed = seed
        self.folder, self.policy, self.reserve = folder, Policy(ShareLevel(share)), reserve
        self.reading, self.players, self.tables, self.states, self.runs = reading, {}, {}, {}, 0

    def export(self, name, table, **declared):
        if name not in self.states:
            secret = f"{derive_seed(self.seed, name):032x}"
            with mock.patch("player_node.state.database.secrets.token_hex", return_value=secret):
                self.states[name] = self.enter_context(state_to_serve(self.folder / name))
        self.tables[name] = table
        self.players[name] = player_on(
            self.states[name], table, self.policy, name, self.reserve, **declared, **self.reading
        )
        return self.players[name]

    def append(self, name, more, **declared):
        return self.export(name, pl.concat([self.tables[name], more]), **declared)

    @property
    def network(self):
        return MemoryNetwork(self.players.values())

    def stock(self, name="a"):
        return self.players[name].description.stock

    def run(self, **options):
        self.runs += 1
        given = {"epsilon": 0.15, "learner": "linear", "seed": self.runs} | options
        return conduct(Settings.from_options(given), self.network, f"run-{self.runs}")

    def certify(self, earlier, **options):
        self.runs += 1
        overrides = Overrides(under_test=earlier.predictor, origin=earlier.origin)
        settings = overrides.settings_to_certify({"epsilon": 0.15} | options)
        return conduct(settings, self.network, f"run-{self.runs}", overrides=overrides)


def audit_of(folder, name="a"):
    return json.loads(here(f"collab-node audit --state {name}-state --json", folder).stdout)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.1)


def watched(folder):
    return {
        site["name"]: site for site in json.loads((folder / "monitor.json").read_text())["sites"]
    }
