"""Kills a node as it takes up an export, and the monitor: `python -m tests.network.kills_in_use N`.

Whenever they die, each export must end as one cohort, and each of its rows outside the reserve must
be scored once, with one stored reply and one charge.
"""

import argparse
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from tests.privacy.served import in_ledger
from tests.study.hospital import audit_of, rows, until, watched
from tests.support import BIN, free_address, here

_DAYS = 40  # in each export


def kill_at_random(folder, count, seed):
    rng, address, killed = random.Random(seed), free_address(), Counter()
    lines = {
        "node": f"collab-node serve a.csv --label label --time-column day --share summaries "
        f"--state a-state --listen {address}",
        "monitor": f"collab-pac monitor m --node {address}",
    }
    with ExitStack() as stack:

        def start(name):
            program, *arguments = lines[name].split()
            quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
            process = stack.enter_context(
                subprocess.Popen([BIN / program, *arguments], cwd=folder, **quiet)
            )
            stack.callback(process.kill)
            return process

        def requests():
            return in_ledger(folder, "a", "SELECT count(*) FROM requests")[0][0]

        (table := rows(range(100))).write_csv(folder / "a.csv")
        running = {"node": start("node")}
        assert (
            here(f"collab-pac run --node {address} --epsilon 0.2 --out m", folder).returncode == 0
        )
        for export in range(1, count + 1):
            table = pl.concat([table, rows(range(len(table) // 30, len(table) // 30 + _DAYS))])
            table.write_csv(folder / "a.csv")
            victim = "node" if export % 3 else "monitor"
            later = requests() + rng.randrange(1, 2 * _DAYS)
            running["monitor"] = start("monitor")
            if victim == "node" and export % 2:
                time.sleep(rng.uniform(1.5, 3))  # while it reads the export, or stores it
            else:
                until(
                    lambda later=later: requests() >= later or running["monitor"].poll() is not None
                )
            running[victim].kill()
            running[victim].wait()
            killed[victim] += 1
            running[victim] = start(victim)
            assert running["monitor"].wait(120) in (0, 2)  # a node forgets what it has offered
            until(lambda its=table: audit_of(folder)["left"]["rows"] == len(its))
            assert here(lines["monitor"], folder).returncode == 0
            assert watched(folder / "m")["a"]["rows"] == export * _DAYS * 24
    report = audit_of(folder)
    assert [cohort["rows"] for cohort in report["cohorts"]] == [3_000] + [_DAYS * 30] * count
    assert report["runs"][-1]["samples"] == watched(folder / "m")["a"]["samples"]
    query = "SELECT count(*), count(reply) FROM requests WHERE action = 'watch'"
    query += " GROUP BY stream_id, start"
    assert set(in_ledger(folder, "a", query)) == {(1, 1)}
    return killed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        kills = kill_at_random(Path(scratch), arguments.count, arguments.seed)
    print(f"Every export and night was whole after {kills.total()} kills: {dict(kills)}")
