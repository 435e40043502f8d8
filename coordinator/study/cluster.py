"""Real node processes on loopback, for a simulation."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from collab_core.base.errors import CollabError, InputError
from collab_core.simulation.spec import SimulationSpec
from collab_core.transport.channels import Address

_MAX_PROCESSES = 4
_MAX_SITES = 512  # each takes a socket, and 1,024 open files is a common limit
# Sites already run side by side, so a pool of threads in each would only compete.
_ONE_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")


@contextmanager
def local_nodes(spec: SimulationSpec, sites: Sequence[str], secret: str) -> Iterator[list[Address]]:
    """Serves these sites to whoever has the secret, until the block ends. Gives their addresses."""
    if len(sites) > _MAX_SITES:
        raise InputError(
            f"{len(sites):,} sites is more than the {_MAX_SITES} that can be simulated over gRPC. "
            "Check the site column, or use --transport memory."
        )
    count = min(len(sites), _MAX_PROCESSES)
    with ExitStack() as stack:
        hosts = [stack.enter_context(_host(spec, sites[i::count], secret)) for i in range(count)]
        yield [Address("127.0.0.1", port) for host in hosts for port in _ports(host)]


@contextmanager
def _host(
    spec: SimulationSpec, sites: Sequence[str], secret: str
) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "player_node.serving.host"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | _ONE_THREAD,
        start_new_session=True,  # Ctrl-C reaches only us, and we clean up
    ) as process:
        try:
            assert process.stdin is not None
            with suppress(BrokenPipeError):  # reported when its ports do not come
                process.stdin.write(f"{spec.to_json()}\n{json.dumps(sites)}\n{secret}\n".encode())
                process.stdin.flush()
            yield process
        finally:
            process.kill()
            process.wait()


def _ports(process: "subprocess.Popen[bytes]") -> list[int]:
    assert process.stdout is not None
    if not (line := process.stdout.readline()):
        raise CollabError(
            f"A node process ended with status {process.wait()} while starting. "
            "Check the memory and open-file limits, or use --transport memory."
        )
    return list(json.loads(line))
