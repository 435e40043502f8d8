"""docs/deployment.md's commands, with each machine in a network namespace of its own."""

import os
import re
import runpy
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest

from tests.support import BIN, ROOT, saved

GUIDE = (ROOT / "docs/deployment.md").read_text()
SITES = ("north", "south", "west")
ADDRESSES = {name: f"192.0.2.{i}" for i, name in enumerate(["hub", *SITES], 1)}
# Each machine is a folder, so copying between them needs no SSH.
SCP = 'scp() { cp "${@:1:$#-1}" "../$(echo "${@: -1}" | tr : /)"; }'


class Machines:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.prefix = folder, stack, f"collab-{secrets.token_hex(3)}"
        self.add("switch")
        self.ip("switch", "link add name lan up type bridge")
        for name, address in ADDRESSES.items():
            self.add(name)
            self.ip(
                name, f"link add name eth0 up type veth peer name {name} netns {self.prefix}-switch"
            )
            self.ip(name, f"address add {address}/24 dev eth0")
            self.ip("switch", f"link set dev {name} master lan up")
            (folder / name).mkdir()

    def add(self, name):
        if not shutil.which("ip"):
            pytest.skip("network namespaces need iproute2's `ip`")
        made = subprocess.run(["ip", "netns", "add", f"{self.prefix}-{name}"], capture_output=True)
        if made.returncode:
            pytest.skip(f"network namespaces cannot be made here: {made.stderr.decode().strip()}")
        self.stack.callback(subprocess.run, ["ip", "netns", "delete", f"{self.prefix}-{name}"])
        self.ip(name, "link set lo up")

    def ip(self, name, line):
        subprocess.run(["ip", "-n", f"{self.prefix}-{name}", *line.split()], check=True)

    def start(self, name, line):
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        script = f"{SCP}\n{line}" if line.startswith("scp") else f"exec {line}"
        process = subprocess.Popen(
            ["ip", "netns", "exec", f"{self.prefix}-{name}", "bash", "-c", script],
            cwd=self.folder / name,
            env=env | {"PATH": f"{BIN}{os.pathsep}{env['PATH']}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def run_across_a_partition(self, line, cut_off):
        run = self.start("hub", line)
        while "Round 1" not in (said := run.stderr.readline()):
            assert said
        run.send_signal(signal.SIGSTOP)  # so that it cannot finish before the cut
        for name in cut_off:
            self.ip("switch", f"link set dev {name} nomaster")
        run.send_signal(signal.SIGCONT)
        time.sleep(4.5)
        for name in cut_off:
            self.ip("switch", f"link set dev {name} master lan")
        return run.communicate(timeout=120)[1], run.returncode

    def serve(self, name, line):
        node = self.start(name, line)
        assert node.stdout.readline().startswith(f"{name} is "), node.stderr.read()
        return node

    def run_through_partitions(self, waited, resumed, options=""):
        line = f"collab-pac run --study study.toml {options}"
        said, status = self.run_across_a_partition(f"{line} --out {waited}", ["north", "south"])
        assert (status, "is not answering" in said) == (0, True), said
        said, status = self.run_across_a_partition(f"{line} --out {resumed} --timeout 3", ["south"])
        assert (status, "from south" in said) == (4, True), said
        assert self.start("hub", f"collab-pac run --resume {resumed} --timeout 60").wait(120) == 0
        return [saved(self.folder / "hub" / out) for out in (waited, resumed)]


@pytest.mark.slow
@pytest.mark.namespaces
def test_the_guide_works_and_a_partition_in_mid_run_changes_neither_model_nor_bill(tmp_path):
    with ExitStack() as stack:
        machines, nodes, fingerprints = Machines(tmp_path, stack), {}, set()
        runpy.run_path(str(ROOT / "deploy/synthetic_tables.py"))["write_tables"](tmp_path)
        for site in SITES:
            shutil.move(tmp_path / f"{site}.csv", tmp_path / site)
        (tmp_path / "hub/study.toml").write_text(re.search("```toml\n(.*?)```", GUIDE, re.S)[1])
        for name, block in re.findall(r"```sh\n# (\w+)\n(.*?)```", GUIDE, re.S):
            for line in block.replace("\\\n", "").splitlines():
                if " serve " in line:
                    nodes[name] = machines.serve(name, line), line
                else:
                    process = machines.start(name, line)
                    out, err = process.communicate(timeout=120)
                    assert process.returncode == 0, f"{line}\n{out}\n{err}"
        assert all(text in out for text in ("coordinator 'hub'", "budget left", "colluded"))
        noisy = [saved(tmp_path / "hub/first"), *machines.run_through_partitions("n1", "n2")]

        # Only without noise can one run repeat another, and only a draft has the same rows again.
        for name, (node, line) in nodes.items():
            node.terminate()
            said = node.communicate(timeout=30)[1]
            fingerprints.add(re.search(r"by telephone:\s+(.*)", said)[1])
            machines.serve(name, f"{line} --exact-sums")
        for out in ("warm", "calm"):
            draft = machines.start("hub", f"collab-pac run --study study.toml --draft --out {out}")
            assert draft.wait(120) == 0
        exact = machines.run_through_partitions("e1", "e2", "--draft")

    assert len(fingerprints) == 1
    for runs, result in enumerate(noisy, 1):
        for site in result["sites"]:
            assert (site["privacy"]["peers"], site["samples"]) == (2, site["node_samples"])
            assert site["privacy"]["share_left"] >= 0.75**runs
    calm = saved(tmp_path / "hub/calm")
    for result in exact:
        assert result["model_sha256"] == calm["model_sha256"]
        assert [s["node_samples"] for s in result["sites"]] == [s["samples"] for s in calm["sites"]]
        assert result["samples"] == calm["samples"]
