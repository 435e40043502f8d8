"""A real PostgreSQL for a test. Import both fixtures, and ask for `postgres`."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from tests.support import free_address

PASSWORD = "hunter2@/ %x"  # it needs escaping in a URL
_AS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
_USER = {"user": "nobody", "extra_groups": []} if _AS_ROOT else {}  # the server refuses root
_START_SECONDS = 60


@dataclass(frozen=True)
class Postgres:
    address: str

    def url(self, database="postgres", password=PASSWORD, scheme="postgresql"):
        return f"{scheme}://owner:{quote(password, safe='')}@{self.address}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True)


@contextmanager
def _folder():
    """Not under pytest's own folder, which another user may not enter."""
    with tempfile.TemporaryDirectory() as folder:
        if _AS_ROOT:
            shutil.chown(folder, _USER["user"])
        yield Path(folder)


@pytest.fixture(scope="session")
def postgres_programs():
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    elif micromamba := shutil.which("micromamba"):
        with _folder() as folder:
            create = [micromamba, "create", "--yes", "--quiet", "--prefix", folder / "env"]
            channel = ["--override-channels", "--channel", "conda-forge"]
            subprocess.run([*create, *channel, "postgresql"], check=True, timeout=900)
            yield folder / "env" / "bin"
    else:
        pytest.skip("Neither PostgreSQL's initdb nor micromamba is on PATH.")


@pytest.fixture
def postgres(postgres_programs):
    with _folder() as folder:
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        setup = "-D data -U owner --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [postgres_programs / "initdb", *setup.split()], cwd=folder, check=True, **_USER
        )
        database = Postgres(free_address())
        host, port = database.address.split(":")
        start = [postgres_programs / "postgres", "-D", "data", "-F", "-h", host, "-p", port]
        with subprocess.Popen([*start, "-k", ""], cwd=folder, **_USER) as server:
            try:
                _wait_for(database, server)
                yield database
            finally:
                server.send_signal(signal.SIGINT)  # it ends its own processes, and then itself


def _wait_for(database, server):
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            return database.connect().close()
        except psycopg.OperationalError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)
