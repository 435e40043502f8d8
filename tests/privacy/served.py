"""One real node at a time, on successive exports of a table, and what a coordinator asks it."""

import json
import math
import secrets
import sqlite3
from contextlib import closing, contextmanager

from collab_core.models.model import Model
from collab_core.protocol.queries import Request
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import Action
from tests.support import connect, here

ILL = Model.constant("ill")


class Served:
    """A running node. What it `said` to its owner is known once it has stopped."""

    def __init__(self, address, network):
        self.address, self.network, self.said = address, network, None
        self._streams = {}  # a run keeps its own

    @property
    def site(self):
        return self.network.describe()[0]

    def mistakes(self, model, rows, scale, run=None):
        site = self.site
        query = Sum(Mistakes(model), Action.SCORE, scale)
        run = run or secrets.token_hex(4)
        request = Request(run, self._streams.setdefault(run, site.stream_id), range(rows), query)
        return int(self.network.exchange([(site.name, request)])[0][0])

    def spend(self, rows, share=0.99):
        """That share of the whole budget of the first so many rows."""
        self.mistakes(ILL, rows, 1 / math.sqrt(2 * share * self.site.privacy.rho))


class Exports:
    """The site `a`, with one ledger."""

    def __init__(self, serve, folder):
        self._serve, self._folder = serve, folder

    @contextmanager
    def serving(self, table=None, options="", share="trees"):
        self._write(table)
        process = self._serve("a", None, share, options=f"--reserve 0 {options}")
        with connect([process]) as network:
            yield (node := Served(process.address, network))
        process.terminate()
        node.said = " ".join(process.communicate(timeout=30)[1].split())

    def refusal(self, table=None, options=""):
        """Why the node does not start."""
        self._write(table)
        line = "collab-node serve a.csv --label label --share trees --state a-state"
        done = here(f"{line} --listen 127.0.0.1:0 {options}", self._folder)
        assert done.returncode == 2
        return " ".join(done.stderr.split())

    def _write(self, table):
        if table is not None:
            content = table if isinstance(table, bytes) else table.write_csv().encode()
            (self._folder / "a.csv").write_bytes(content)


def audit(folder, name="a", options=""):
    line = f"collab-node audit --state {name}-state --json {options}"
    return json.loads(here(line, folder).stdout)


def in_ledger(folder, name, query):
    with closing(sqlite3.connect(folder / f"{name}-state/ledger.sqlite")) as ledger:
        return ledger.execute(query).fetchall()
