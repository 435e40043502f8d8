"""Kills a node or the coordinator at random moments: `python -m tests.network.kills [COUNT]`.

One node listens and releases rows, and one dials out and sums, with mutual TLS on loopback. Every
run must end in the reference model and bill, and each node's ledger must agree.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from player_node.state.audit import audit
from tests.support import BIN, frame, free_address, here, saved


class RunState:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        hub, north = free_address(), free_address()
        here("collab-pac ca init ca", folder)
        for program, role, name in [
            ("node", "site", "north"),
            ("node", "site", "south"),
            ("pac", "coordinator", "hub"),
        ]:
            here(f"collab-{program} request {name} --name {name}", folder)
            here(f"collab-pac ca sign ca {name}/request.pem --{role} {name} --out {name}", folder)
            frame(20_000, len(name) + ord(name[0])).write_csv(folder / f"{name}.csv")
        self.links = {"north": f"rows --listen {north}", "south": f"summaries --connect {hub}"}
        self.run = f"--node {north} --listen {hub} --expect south --credentials hub"
        self.run += " --epsilon 0.06 --seed 1"
        self.nodes = {name: self.node(name) for name in self.links}

    def start(self, line):
        program, *arguments = line.split()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([BIN / program, *arguments], cwd=self.folder, **quiet)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def node(self, name):
        files = f"{name}.csv --label label --credentials {name} --state {name}-state"
        return self.start(f"collab-node serve {files} --share {self.links[name]}")

    def coordinator(self, out):
        started = any(
            (self.folder / out / file).exists() for file in ("journal.jsonl", "result.json")
        )
        return self.start(
            f"collab-pac run --resume {out}"
            if started
            else f"collab-pac run {self.run} --out {out}"
        )

    def waves(self, out):
        try:
            return (self.folder / out / "journal.jsonl").read_bytes().count(b"\n")
        except FileNotFoundError:
            return 0

    def wait_for_wave(self, process, out, wave):
        """Gives the last wave that was seen."""
        deadline, seen = time.monotonic() + 120, 0
        while process.poll() is None and seen < wave:
            assert time.monotonic() < deadline, "the run is stuck"
            seen = max(seen, self.waves(out))
            time.sleep(0.002)
        return seen

    def outcome(self, out):
        result = saved(self.folder / out)
        for site in result["sites"]:
            ledger = audit(self.folder / f"{site['name']}-state", result["run_id"])
            assert ledger["samples"] == site["samples"]
        files = [(self.folder / out / file).read_bytes() for file in ("model.json", "samples.csv")]
        return result["certified"], result["claims"], result["samples"], files


def kill_at_random(folder, count, seed, kills_a_run=5):
    rng, killed = random.Random(seed), Counter()
    with ExitStack() as stack:
        study = RunState(folder, stack)
        waves = study.wait_for_wave(reference := study.coordinator("reference"), "reference", 10**9)
        while killed.total() < count:
            process = study.coordinator(out := f"run-{killed.total()}-{rng.random()}")
            for wave in sorted(rng.randrange(waves + 1) for _ in range(kills_a_run)):
                study.wait_for_wave(process, out, wave)
                time.sleep(rng.random() / 50)
                if process.poll() is not None or killed.total() == count:
                    break
                victim = rng.choice(["hub", "hub", *study.nodes])
                killed[victim] += 1
                (dying := study.nodes.get(victim, process)).kill()
                dying.wait()
                if victim == "hub":
                    process = study.coordinator(out)
                else:
                    study.nodes[victim] = study.node(victim)
            assert process.wait(120) == reference.returncode
            assert study.outcome(out) == study.outcome("reference")
    return killed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        kills = kill_at_random(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50, seed=0)
    print(f"Every run matched the reference after {kills.total()} kills: {dict(kills)}")
