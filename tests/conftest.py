import os
import shutil
import subprocess

import psutil
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.support import BIN, words

pytest_plugins = ["tests.seeding"]

# The commands that tests start would each keep a pool of threads spinning on the same cores.
os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """As in a run. Small fits crawl when their threads compete with other processes."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="session")
def own_home(tmp_path_factory):
    """Nodes keep a key and lists of their runs there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def faults_are_raised(monkeypatch):
    """A run turns one into a result with a bill, which a test might take for a shortfall."""

    def reraise(error):
        raise error

    monkeypatch.setattr("coordinator.study.conduct._fault", reraise)


@pytest.fixture(autouse=True)
def no_process_is_left_behind():
    yield
    assert psutil.Process().children(recursive=True) == []


@pytest.fixture
def spawn(tmp_path):
    """Starts a command in the test's folder, and ends it when the test does."""
    processes = []

    def start(line, commands=BIN, **options):
        program, *arguments = words(line)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        processes.append(
            subprocess.Popen([commands / program, *arguments], cwd=tmp_path, **options)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def serve(spawn, tmp_path):
    """Starts `collab-node serve` on a table, and gives the process with its `address`."""

    def start(name, table=None, share="rows", listen="127.0.0.1:0", options="", **process):
        if table is not None:
            table.write_csv(tmp_path / f"{name}.csv")
        link = "" if "--connect" in options else f"--listen {listen}"
        node = spawn(
            f"collab-node serve {name}.csv --label label --name {name} --share {share} {link} "
            f"--state {name}-state {options}",
            **process,
        )
        line = node.stdout.readline()
        assert f"{name} is " in line, node.stderr.read()
        node.address = line.split()[-1]
        return node

    def twin(name, to):
        """Options that serve a copy of its idle ledger, on which a run gets the very same rows."""
        shutil.copytree(tmp_path / f"{name}-state", tmp_path / to)
        return f"--state {to}"

    start.twin = twin
    return start
