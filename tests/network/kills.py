"""Kills a node or the coordinator at random moments: `python -m tests.network.kills [COUNT]`.

One node listens and the others dial out, with mutual TLS on loopback. Every run starts from a copy
of the same unused ledgers, must end in an unbroken run's model and bill, and must agree with the
ledgers. With noise there is no such run. Each request must then have one stored reply and one
charge, and the run must keep within its share of the budget.
"""

import argparse
import random
import shutil
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from collab_core.protocol.policy import DEFAULT_SPEND
from player_node.state.audit import audit
from tests.labels.labellers import BOOK, Labeller, at_work, unlabelled, with_ids
from tests.support import BIN, free_address, here, saved

ASKING = "--worklist labels-{name}"
EXACT, PEERS = "--exact-sums", "--peers ../peers.pem"
# What north, south and any third site share, and the run's options.
STUDIES = {
    "rows-and-summaries": (["rows", f"summaries {EXACT}"], "--epsilon 0.06"),
    "trees": ([f"trees {EXACT}"] * 2, "--epsilon 0.12 --mode personalized"),
    "masks": ([f"summaries {EXACT} {PEERS}"] * 3, "--epsilon 0.06"),
    "noise": (["summaries --dp-epsilon 4"] * 2, "--epsilon 0.2"),
    "noise-with-peers": ([f"trees {PEERS}"] * 3, "--epsilon 0.2"),
    "labels": ([f"rows {ASKING}", f"summaries {EXACT} {ASKING}"], "--epsilon 0.06"),
}
NAMES = ("north", "south", "west")


def prepare(folder):
    """Gives the sites' tables, with their labels."""
    here("collab-pac ca init ca", folder)
    for program, role, name in [
        *(("node", "site", n) for n in NAMES),
        ("pac", "coordinator", "hub"),
    ]:
        here(f"collab-{program} request {name} --name {name}", folder)
        here(f"collab-pac ca sign ca {name}/request.pem --{role} {name} --out {name}", folder)
    (folder / "peers.pem").write_text("".join((folder / n / "cert.pem").read_text() for n in NAMES))
    (folder / "book.toml").write_text(BOOK)
    return {name: with_ids(12_000, seed) for seed, name in enumerate(NAMES)}


class Study:
    """One run's processes, in a folder of its own."""

    def __init__(self, folder, stack, shares, options):
        self.folder, self.stack = folder, stack
        hub, north = free_address(), free_address()
        self.links = {
            name: f"{share} --listen {north}" if name == "north" else f"{share} --connect {hub}"
            for name, share in zip(NAMES, shares, strict=False)
        }
        self.run = f"--node {north} --listen {hub} --credentials ../hub {options}"
        self.run += "".join(f" --expect {name}" for name in [*self.links][1:])
        self.processes = {name: self.node(name) for name in self.links}

    def start(self, line):
        program, *arguments = line.split()
        with (self.folder / "stderr.txt").open("a") as log:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": log}
            process = subprocess.Popen([BIN / program, *arguments], cwd=self.folder, **quiet)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def node(self, name):
        files = f"../{name}.csv --codebook ../book.toml --credentials ../{name} --state {name}"
        return self.start(f"collab-node serve {files} --share {self.links[name].format(name=name)}")

    def coordinator(self):
        started = any((self.folder / "out" / f).exists() for f in ("journal.jsonl", "result.json"))
        return self.start(
            f"collab-pac run {'--resume' if started else f'{self.run} --seed 1 --out'} out"
        )

    def kill_and_restart(self, name):
        self.processes[name].kill()
        self.processes[name].wait()
        self.check_stored_replies()
        self.processes[name] = self.coordinator() if name == "hub" else self.node(name)

    @property
    def is_running(self):
        return self.processes["hub"].poll() is None

    def waves(self):
        try:
            return (self.folder / "out/journal.jsonl").read_bytes().count(b"\n")
        except FileNotFoundError:
            return 0

    def wait_for_wave(self, wave):
        """Gives the last wave that was seen."""
        deadline, seen = time.monotonic() + 300, 0
        while self.is_running and seen < wave:
            assert time.monotonic() < deadline, "the run is stuck"
            seen = max(seen, self.waves())
            time.sleep(0.005)
        return seen

    def outcome(self):
        status = self.processes["hub"].wait(300)
        assert status in (0, 3), (self.folder / "stderr.txt").read_text()[-3_000:]
        result = saved(self.folder / "out")
        for site in result["sites"]:
            ledger = audit(self.folder / site["name"], result["run_id"])
            assert ledger["samples"] == site["samples"]
            if ledger["privacy"]:
                assert 0 < ledger["privacy"]["spent"] <= ledger["privacy"]["dp_epsilon"]
                assert ledger["privacy"]["share_left"] >= 1 - DEFAULT_SPEND
                assert site["privacy"]["peers"] == 2 * (PEERS in self.links[site["name"]])
        if any(site["privacy"] for site in result["sites"]):
            return None
        files = [(self.folder / "out" / f).read_bytes() for f in ("model.json", "samples.csv")]
        return status, result["claims"], result["samples"], result["labels"], files

    def check_stored_replies(self):
        """Until the run is finished, each request with noise has one entry, with its reply."""
        query = (
            "SELECT count(*), count(reply) FROM requests WHERE note LIKE '%cost%' AND run_id NOT IN"
            " (SELECT run_id FROM requests WHERE action = 'finish')"
            " GROUP BY start, stop, model_sha256, detail"
        )
        for name in self.links:
            with closing(sqlite3.connect(self.folder / name / "ledger.sqlite")) as ledger:
                assert set(ledger.execute(query)) <= {(1, 1)}


@contextmanager
def running(folder, study, tables):
    """The first use makes the ledgers, and so the shuffles, that all later ones start from."""
    with ExitStack() as stack:
        if not (unused := folder / "unused").exists():
            unused.mkdir()
            make_ledgers(unused, study)
        own = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        shutil.copytree(unused, own, dirs_exist_ok=True)
        people = [Labeller(own / f"labels-{name}", table) for name, table in tables.items()]
        stack.enter_context(at_work(people))
        run = Study(own, stack, *study)
        run.processes["hub"] = run.coordinator()
        yield run
    assert all(len(set(person.asked)) == len(person.asked) for person in people)


def make_ledgers(folder, study):
    with ExitStack() as stack:
        nodes = Study(folder, stack, *study)
        assert nodes.start(f"collab-pac preflight {nodes.run} --timeout 100").wait(300) == 0
        for node in nodes.processes.values():
            node.terminate()
            node.wait()


def kill_at_random(folder, name, count, seed, kills_a_run=10):
    rng, killed, study, tables = random.Random(seed), Counter(), STUDIES[name], prepare(folder)
    for site, table in tables.items():
        (unlabelled(table) if name == "labels" else table).write_csv(folder / f"{site}.csv")
    with running(folder, study, tables) as unbroken:
        waves, reference = unbroken.wait_for_wave(10**9), unbroken.outcome()
    while killed.total() < count:
        with running(folder, study, tables) as run:
            for wave in sorted(rng.randrange(waves + 1) for _ in range(kills_a_run)):
                run.wait_for_wave(wave)
                time.sleep(rng.random() / 50)
                if not run.is_running or killed.total() == count:
                    break
                killed[victim := rng.choice([*run.processes])] += 1
                run.kill_and_restart(victim)
            assert run.outcome() == reference
    return killed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=40, help="over all the studies")
    parser.add_argument("--study", action="append", choices=STUDIES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in (names := arguments.study or STUDIES):
        with tempfile.TemporaryDirectory() as scratch:
            count = arguments.count // len(names)
            kills = kill_at_random(Path(scratch), name, count, arguments.seed)
        print(f"{name}: every run was whole after {kills.total()} kills: {dict(kills)}", flush=True)
