"""Speed and scale, each as a ratio or a size from one run: `python tests/benchmarks/speed.py`.

Name sections to run only those. Everything stays on loopback. For the Flower figure, install flwr
in an environment of its own and pass that environment's python as --flower-python.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

import grpc
import numpy as np
import polars as pl
import psutil

from collab_core.learners.logistic.linear import fit_linear
from collab_core.learners.registry import LearnerName
from collab_core.protocol.codec import CHUNK_BYTES
from collab_core.protocol.queries import Request
from collab_core.protocol.sample import Sample
from collab_core.protocol.statistics.mistakes import Mistakes
from collab_core.protocol.sums import Sum
from collab_core.protocol.usage import Action
from collab_core.simulation.spec import SimulationSpec, Synthetic
from collab_core.transport.channels import Address, client_options
from coordinator.network.driver import MemoryNetwork
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection, Endpoint
from coordinator.options.settings import Settings
from coordinator.study.conduct import conduct
from player_node.state.store import state_to_serve

BIN, HERE = Path(sys.executable).parent, Path(__file__).parent
NODES, MB = 16, 10**6


def write_table(path, rows):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, 12)).round(3)
    extra = {"ward": rng.choice(["east", "north", "west"], rows), "label": (x.sum(axis=1) > 0) * 1}
    pl.DataFrame({f"x{i:02}": x[:, i] for i in range(12)} | extra).write_csv(path)
    return path


@contextmanager
def started(commands):
    """Processes that each end their first line of output with their address."""
    with ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        for process in processes:
            process.address = Address.parse(
                process.stdout.readline().split()[-1].decode(), insecure=False
            )
        yield processes


def nodes(table, count=1, share="rows"):
    state = tempfile.mkdtemp(dir=table.parent)
    line = ["--label", "label", "--share", share, "--listen", "127.0.0.1:0"]
    return started(
        [BIN / "collab-node", "serve", table, *line, f"--name={i}", f"--state={state}/{i}"]
        for i in range(count)
    )


def bare_servers(count=1):
    return started([sys.executable, HERE / "bare_grpc.py"] for _ in range(count))


def connect(processes):
    return GrpcNetwork(Connection([Endpoint(process.address) for process in processes]))


def channel(server):
    return grpc.aio.insecure_channel(str(server.address), client_options(server.address))


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def error_tests(folder, flower_python):
    """Rounds alternate between the two sides, so that both meet the same machine."""
    table = write_table(folder / "small.csv", 12_000)
    with (
        nodes(table, NODES) as ours,
        bare_servers(NODES) as bare,
        connect(ours) as network,
        asyncio.Runner() as runner,
    ):
        sites = network.describe()
        (rows,) = network.exchange(
            [(sites[0].name, Request("fit", sites[0].stream_id, range(500), Sample()))]
        )
        test = Sum(Mistakes(fit_linear(rows)), Action.CERTIFY)

        async def open_channels():
            return [channel(server).unary_unary("/Bare/Echo") for server in bare]

        async def echo_round():
            start = time.perf_counter()
            await asyncio.gather(*(echo(bytes(140), timeout=60) for echo in echoes))
            return time.perf_counter() - start

        echoes, times = runner.run(open_channels()), []
        for start in range(0, 9_000, 30):  # fresh rows, so that every test is written to the ledger
            span = range(start, start + 30)
            wave = [(s.name, Request("run", s.stream_id, span, test)) for s in sites]
            times.append((seconds(network.exchange, wave), runner.run(echo_round())))
    tests, echo = np.median(times[20:], axis=0)
    print(f"A round of {NODES} error tests: {tests * 1e3:.1f} ms, {tests / echo:.2f} times an echo")
    if flower_python:
        quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
        command = [flower_python, HERE / "flower_round.py", str(NODES)]
        output = subprocess.check_output(command, env=os.environ | quiet, text=True, timeout=300)
        version, theirs = output.split()[-2:]
        print(f"Flower {version}'s round of {NODES} evaluations: {float(theirs) / echo:.2f} times")


def streaming(folder, _):
    table = write_table(folder / "large.csv", 1_000_000)
    with nodes(table) as ours, bare_servers() as (bare,), connect(ours) as network:
        (site,) = network.describe()
        wave = [(site.name, Request("run", site.stream_id, range(site.capacity), Sample()))]
        size = network.exchange(wave)[0].payload_bytes

        async def stream():
            async with channel(bare) as link:
                await link.channel_ready()
                start = time.perf_counter()
                call = link.unary_stream("/Bare/Stream")(b"%d" % (size // CHUNK_BYTES), timeout=60)
                received = [chunk async for chunk in call]
                return sum(map(len, received)) / (time.perf_counter() - start)

        speeds = [(size / seconds(network.exchange, wave), asyncio.run(stream())) for _ in range(7)]
    rows, wire = np.median(speeds, axis=0)
    print(f"Rows stream at {rows / MB:.0f} MB/s, {rows / wire:.2f} of bare gRPC")


def slow_link(folder, _):
    """Whole commands, with default noise, on nodes that each have a new ledger."""
    table = write_table(folder / "site.csv", 20_000)

    def timed(share, delay):
        with ExitStack() as stack:
            sites = stack.enter_context(nodes(table, 4, share))
            relay = [sys.executable, HERE / "slow_link.py"]
            links = stack.enter_context(
                started([*relay, str(s.address), str(delay)] for s in sites)
            )
            out = Path(tempfile.mkdtemp(dir=folder), "run")
            line = [*(f"--node={link.address}" for link in links), "--best", "--out", out]
            start = time.perf_counter()
            subprocess.run([BIN / "collab-pac", "run", *line], check=True, capture_output=True)
            took = time.perf_counter() - start
        return took, json.loads((out / "result.json").read_text())["round_trips"]

    for share in ("summaries", "trees"):
        (near, _), (far, trips) = timed(share, 0), timed(share, 0.05)
        print(f"{share}, 50 ms away: {far:.1f} s, {trips} round trips, {far / near:.1f} times")


def round_trips(*_):
    class Counting(MemoryNetwork):
        waves = 0

        def exchange(self, wave):
            self.waves += 1
            return super().exchange(wave)

    for k in (4, 16, 64, 256, 1_024):
        counts = []
        for seed in range(5):
            sites = SimulationSpec(Synthetic("shifted", k, 16), seed).build()
            network = Counting(site.player for site in sites.values())
            assert conduct(
                Settings(epsilon=0.05, seed=seed, learner=LearnerName.LINEAR), network, "r"
            ).certified
            counts.append(network.waves)
        print(f"k = {k}: {median(counts)} round trips")


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def helper_peak(table):
    """Of the process that reads the table at start-up, and then ends."""
    code = (
        "import sys, resource; from player_node.state.loader import *; "
        "load_table(Path(sys.argv[1]), 'label', ReadOptions(), sys.argv[2]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    with state_to_serve(state := table.with_suffix(".peak")):
        return int(subprocess.check_output([sys.executable, "-c", code, table, state])) * 1024


def node_size(folder, _):
    """Start a node, release every row and score every row."""
    figures = {}
    for size in (10_000, 100_000, 1_000_000):
        table = write_table(folder / f"{size}.csv", size)
        start = time.perf_counter()
        with nodes(table) as (node,), connect([node]) as network:
            (site,) = network.describe()
            request = ("run", site.stream_id, range(site.capacity))
            (rows,) = network.exchange([(site.name, Request(*request, Sample()))])
            test = Sum(Mistakes(fit_linear(rows[:200])), Action.SCORE)
            network.exchange([(site.name, Request(*request, test))])
            took, serving = time.perf_counter() - start, peak_memory(node.pid)
        reading = helper_peak(table)
        figures[size] = np.array([took, serving, reading])
        print(f"{size:,} rows: the node {serving / MB:.0f} MB, its reader {reading / MB:.0f} MB")
    ratios = figures[1_000_000] / figures[100_000]
    print("Ten times the rows: time x{:.1f}, node x{:.1f}, reader x{:.1f}".format(*ratios))


def many_sites(folder, _):
    for k, transport in [(256, "grpc"), (1_024, "memory")]:
        line = f"--players {k} --dimension 64 --epsilon 0.05 --seed 1 --transport {transport}"
        command = [BIN / "collab-pac", "simulate", "--synthetic", "shifted", *line.split()]
        out, peaks = folder / transport, {}
        run = psutil.Popen(
            [*command, "--out", out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while run.poll() is None:
            with suppress(OSError, IndexError, psutil.Error):  # a process may end under our eyes
                peaks |= {p.pid: peak_memory(p.pid) for p in [run, *run.children()]}
            time.sleep(0.05)
        result = json.loads((out / "result.json").read_text())
        print(
            f"{k:,} sites over {transport}: certified {result['certified']}, "
            f"{result['samples']['total']:,} samples, {sum(peaks.values()) / MB:.0f} MB "
            f"in {len(peaks)} process(es)"
        )


SECTIONS = {
    f.__name__: f for f in (error_tests, streaming, slow_link, round_trips, node_size, many_sites)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--flower-python")
    arguments = parser.parse_args()
    for name in arguments.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[name](Path(scratch), arguments.flower_python)
