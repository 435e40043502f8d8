"""Without certificates, a node answers only its own user. Another HOME stands for another."""

import os

import pytest

from collab_core.base.errors import PeerError
from collab_core.simulation.spec import SimulationSpec, Synthetic
from collab_core.transport.same_user import UserKey
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection, Endpoint
from coordinator.study.cluster import local_nodes
from tests.support import frame, free_address, here

RUN = "collab-pac run --epsilon 0.2 --learner linear --timeout 3"


@pytest.fixture
def other_user(tmp_path):
    (home := tmp_path / "other-home").mkdir()
    return os.environ | {"HOME": str(home)}


def touched(folder):
    return "all: 0 touched" not in here("collab-node audit --state a-state", folder).stdout


def test_a_simulations_ports_answer_nobody_else():
    UserKey.to_serve()
    spec = SimulationSpec(Synthetic("shifted", 1, 2), 0)
    with local_nodes(spec, ["site-1"], "its own secret") as (address,):
        with GrpcNetwork(Connection([Endpoint(address)], key=UserKey("its own secret"))) as network:
            assert [site.name for site in network.describe()] == ["site-1"]
        for key in (UserKey(), UserKey("a guess")):
            with (
                GrpcNetwork(Connection([Endpoint(address)], key=key)) as network,
                pytest.raises(PeerError, match="same user"),
            ):
                network.describe()


@pytest.mark.parametrize("insecure", ["", "--insecure"])
def test_a_node_that_listens_answers_another_user_only_if_told_to(
    serve, other_user, tmp_path, insecure
):
    UserKey.to_serve()
    node = serve("a", frame(1_000), options=insecure, env=other_user)
    done = here(f"{RUN} --node {node.address}", tmp_path)
    assert (done.returncode, touched(tmp_path)) == ((0, True) if insecure else (2, False))
    assert insecure or "--credentials" in done.stderr


@pytest.mark.parametrize(("at_node", "at_hub"), [("", "--insecure"), ("--insecure", "")])
def test_a_node_that_dials_out_and_its_hub_each_check_the_other(
    serve, other_user, tmp_path, at_node, at_hub
):
    UserKey.to_serve()
    hub = free_address()
    serve("a", frame(1_000), options=f"--connect {hub} {at_node}", env=other_user)
    done = here(f"{RUN} --listen {hub} --expect a {at_hub}", tmp_path)
    assert (done.returncode != 0, touched(tmp_path)) == (True, False)


def test_the_key_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    UserKey.to_serve()
    (key,) = (tmp_path / ".collab-pac").iterdir()
    assert (key.stat().st_mode & 0o777, key.parent.stat().st_mode & 0o777) == (0o600, 0o700)
