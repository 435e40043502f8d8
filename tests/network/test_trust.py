"""Mutual TLS: who is admitted, and what each of the others is told."""

import json
import os
import shutil
import stat
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding

from collab_core.protocol.description import REVISION
from collab_core.protocol.v1 import node_pb2 as pb
from collab_core.protocol.v1.node_pb2_grpc import HubStub, NodeStub
from collab_core.transport.tls.requests import load_key
from coordinator.network.over_grpc import GrpcNetwork
from coordinator.options.connection import Connection
from tests.network.relays import relay
from tests.support import frame, free_address, here, saved

TABLE = frame(4_000, noise=0)
RUN = "collab-pac run --epsilon 0.2 --learner linear --seed 1"


def enrol(folder, name, role="site", authority="ca", keys=None):
    program, keys = "collab-node" if role == "site" else "collab-pac", keys or name
    sign = f"collab-pac ca sign {authority} {keys}/request.pem --{role} {name} --out {keys}"
    for line in (f"{program} request {keys} --name {name}", sign):
        assert here(line, folder).returncode == 0


def signed(subject, public_key, issuer, key, days=90, is_authority=False):
    """As an organisation's CA might: with no host name, and none of our other extensions."""
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(issuer, subject, public_key, x509.random_serial_number())
    builder = builder.not_valid_before(now - timedelta(9)).not_valid_after(now + timedelta(days))
    builder = builder.add_extension(x509.BasicConstraints(is_authority, None), critical=True)
    return builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


def sign_elsewhere(keys, issuer, key, **options):
    request = x509.load_pem_x509_csr((keys / "request.pem").read_bytes())
    return signed(request.subject, request.public_key(), issuer, key, **options)


def expire(folder, keys):
    root = x509.load_pem_x509_certificate((folder / "ca/ca.pem").read_bytes())
    key = load_key(folder / "ca/ca-key.pem")
    (folder / keys / "cert.pem").write_bytes(
        sign_elsewhere(folder / keys, root.subject, key, days=-1)
    )


def raw_channel(address, folder, keys):
    """A client that skips all our own checks, as another program might."""
    ours = [(folder / keys / f).read_bytes() for f in ("key.pem", "cert.pem")] if keys else []
    tls = grpc.ssl_channel_credentials((folder / "ca/ca.pem").read_bytes(), *ours)
    options = [
        ("grpc.ssl_target_name_override", "collab-pac.invalid"),
        ("grpc.enable_http_proxy", 0),
    ]
    return grpc.secure_channel(address, tls, options)


def refusal(call):
    with pytest.raises(grpc.RpcError) as error:
        next(call)
    return dict(error.value.trailing_metadata() or ()).get(
        "collab-refusal", error.value.code().name
    )


@pytest.fixture
def folder(tmp_path):
    assert here("collab-pac ca init ca", tmp_path).returncode == 0
    enrol(tmp_path, "hub", "coordinator")
    enrol(tmp_path, "north")
    return tmp_path


def test_each_stranger_gets_its_own_diagnosis_and_no_row(folder, serve):
    here("collab-pac ca init other-ca --name Elsewhere", folder)
    for name in ("stranger", "imitator"):
        enrol(folder, name, "coordinator", "other-ca")
    shutil.copy(folder / "ca/ca.pem", folder / "imitator")
    for name in ("expired", "former", "unlisted"):
        enrol(folder, name, "coordinator")
    enrol(folder, "south")
    expire(folder, "expired")
    admitted = "--coordinator hub --coordinator former --coordinator expired --coordinator imitator"
    node = serve("north", TABLE, options=f"--credentials north {admitted}")
    assert (
        here(f"collab-pac preflight --node {node.address} --credentials former", folder).returncode
        == 0
    )
    here("collab-pac ca revoke ca --coordinator former", folder)
    shutil.copy(folder / "ca/revoked.pem", folder / "north")

    with raw_channel(node.address, folder, "hub") as channel:
        describe = pb.DescribeRequest(revision=REVISION)
        stream = NodeStub(channel).Describe(describe, timeout=10).stream_id
    request = pb.SampleRequest(range=pb.Range(run_id="r", stream_id=stream, stop=10))
    for keys, diagnosis, reason in [
        (None, "requires mutual TLS, and we have no certificate", "UNAVAILABLE"),
        ("stranger", "not from an authority in our ca.pem", "UNAVAILABLE"),
        ("imitator", "does not trust its authority, 'Elsewhere'", "UNAVAILABLE"),
        ("expired", "coordinator 'expired' expired on", "UNAVAILABLE"),
        ("former", "was revoked, so it is shut out", "SHUT_OUT"),
        ("south", "site 'south' is not a coordinator's", "WRONG_ROLE"),
        ("unlisted", "'unlisted' has the wrong name", "WRONG_NAME"),
    ]:
        done = here(f"{RUN} --node {node.address}" + f" --credentials {keys}" * bool(keys), folder)
        assert (done.returncode, diagnosis in done.stderr) == (2, True), done.stderr
        with raw_channel(node.address, folder, keys) as channel:
            assert refusal(NodeStub(channel).Sample(request, timeout=10)) == reason
    audit = json.loads(here("collab-node audit --state north-state --json", folder).stdout)
    assert audit["samples"]["total"] == 0
    assert ("site 'south'", "wrong_role") in [(r["who"], r["reason"]) for r in audit["refusals"]]
    assert not list(folder.glob("runs/*"))

    (folder / "north/revoked.pem").write_text("damaged")
    assert "cannot check" in here(f"{RUN} --node {node.address} --credentials hub", folder).stderr


def test_the_coordinator_checks_each_node_too(folder, serve):
    north, plain = serve("north", TABLE, options="--credentials north"), serve("plain", TABLE)

    def preflight(name, node):
        study = f'credentials = "hub"\n[sites.{name}]\naddress = "{node.address}"'
        (folder / "study.toml").write_text(study)
        done = here("collab-pac preflight --study study.toml", folder)
        return done.returncode, done.stdout

    status, text = preflight("north", north)
    assert (status, "site 'north', certified by 'collab-pac study'" in text) == (0, True)
    status, text = preflight("south", north)
    assert (status, "'north' has the wrong name: 'south' was expected" in text) == (2, True)
    assert "speaks plaintext" in preflight("plain", plain)[1]
    here("collab-pac ca revoke ca --site north", folder)
    shutil.copy(folder / "ca/revoked.pem", folder / "hub")
    assert "shut out" in preflight("north", north)[1]
    again = here("collab-pac ca sign ca north/request.pem --site north --out north", folder)
    assert "That key was shut out" in again.stderr


def test_a_node_whose_certificate_has_expired_is_not_trusted(folder):
    expire(folder, "north")
    started = here(
        "collab-node serve t.csv --label x --share rows --state s --credentials north", folder
    )
    assert (started.returncode, "'north' expired on" in started.stderr) == (2, True)
    server = grpc.server(None)
    pair = [(folder / "north" / file).read_bytes() for file in ("key.pem", "cert.pem")]
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    server.start()
    done = here(f"{RUN} --node 127.0.0.1:{port} --credentials hub", folder)
    server.stop(None).wait()
    assert (done.returncode, "certificate has expired" in done.stderr) == (2, True)


def test_one_site_cannot_dial_in_as_another(folder):
    enrol(folder, "south")
    address = free_address()
    given = {"listen": address, "expect": ["south"], "credentials": folder / "hub"}
    with GrpcNetwork(Connection.from_options(given)):
        for keys, name, reason in [
            ("north", "south", "WRONG_NAME"),
            ("north", "north", "WRONG_NAME"),
            ("hub", "south", "WRONG_ROLE"),
        ]:
            with raw_channel(address, folder, keys) as channel:
                hello = iter([pb.Answer(site=name)])
                assert refusal(HubStub(channel).Attend(hello, timeout=10)) == reason
    named = here(
        "collab-node serve t.csv --label x --share rows --state s --credentials north --name south",
        folder,
    )
    assert "the certificate is for 'north'" in named.stderr


@pytest.mark.slow
def test_a_site_joins_through_a_proxy_and_another_renews_with_no_other_change(folder, serve):
    north = serve("north", TABLE, options="--credentials north")
    assert here(f"{RUN} --node {north.address} --credentials hub", folder).returncode == 0
    key, old = ((folder / "north" / file).read_bytes() for file in ("key.pem", "cert.pem"))
    enrol(folder, "south")
    hub = free_address()
    with relay(hub, proxy=True) as proxy:
        # The name resolves nowhere, so only the proxy can complete this link.
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        env["HTTPS_PROXY"] = f"http://south:secret@{proxy.address}"
        link = "--credentials south --connect hub.invalid:443 --exact-sums"
        south = serve("south", frame(4_000, 1, 0), "summaries", options=link, env=env)
        both = f"{RUN} --node {north.address} --listen {hub} --expect south --credentials hub"
        assert here(f"{both} --out before", folder).returncode == 0
        enrol(folder, "north")
        north.terminate()
        assert north.wait(20) == 0
        serve("north", listen=north.address, options="--credentials north")
        assert here(f"{both} --out after", folder).returncode == 0
        south.terminate()
        assert south.wait(20) == 0
    assert all("hub.invalid:443" in r and "Basic c291dGg6c2VjcmV0" in r for r in proxy.requests)
    assert b"dose" not in b"".join(proxy.traffic)
    before, after = (saved(folder / run)["sites"][0]["left"] for run in ("before", "after"))
    assert after["untouched"] < before["untouched"]  # it is the same ledger
    assert (folder / "north/key.pem").read_bytes() == key
    assert (folder / "north/cert.pem").read_bytes() != old
    assert "coordinator 'hub'" in here("collab-node audit --state south-state", folder).stdout


def test_an_organisations_own_authority_works(tmp_path, spawn):
    names = [x509.Name.from_rfc4514_string(f"CN=Hospital {kind}") for kind in ("root", "issuing")]
    keys = [rsa.generate_private_key(65537, 2048) for _ in names]
    root, issuing = (
        signed(name, key.public_key(), names[0], keys[0], is_authority=True)
        for name, key in zip(names, keys, strict=True)
    )
    for program, folder, name in [
        ("collab-node", "site", "St Mary's, Zürich"),
        ("collab-pac", "hub", "hub"),
    ]:
        here([program, "request", folder, "--name", name], tmp_path)
        leaf = sign_elsewhere(tmp_path / folder, names[1], keys[1])
        (tmp_path / folder / "cert.pem").write_bytes(leaf + issuing)
        (tmp_path / folder / "ca.pem").write_bytes(root)
    TABLE.write_csv(tmp_path / "t.csv")
    node = spawn(
        "collab-node serve t.csv --label label --share rows --state s --credentials site "
        "--listen 127.0.0.1:0"
    )
    done = here(
        f"{RUN} --node {node.stdout.readline().split()[-1]} --credentials hub --timeout 9", tmp_path
    )
    assert (done.returncode, "St Mary's, Zürich" in done.stdout) == (0, True)


def test_keys_are_private_and_a_request_is_signed_only_as_what_it_asks(folder):
    for key in ("ca/ca-key.pem", "hub/key.pem", "north/key.pem"):
        assert stat.S_IMODE((folder / key).stat().st_mode) == 0o600
    (folder / "hub/key.pem").chmod(0o644)
    for line, complaint in [
        (f"{RUN} --node 127.0.0.1:9 --credentials hub", "chmod 600"),
        (f"{RUN} --node 127.0.0.1:9 --credentials absent", "collab-pac request"),
        ("collab-pac ca sign ca north/request.pem --coordinator north --out x", "asks to be site"),
        ("collab-pac ca sign ca north/request.pem --site south --out x", "not site 'south'"),
        ("collab-pac ca sign ca north/key.pem --site north --out x", "not a signing request"),
        ("collab-pac ca revoke ca --site south", "Choose from: 'north'"),
        ("collab-pac ca init ca", "none is replaced"),
    ]:
        done = here(line, folder)
        assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
    assert "site 'north': until" in here("collab-pac ca list ca", folder).stdout


@pytest.mark.parametrize("dials_out", [False, True])
def test_a_node_pins_its_first_coordinator_until_its_owner_names_others(folder, serve, dials_out):
    enrol(folder, "second", "coordinator")
    address = free_address()
    link = f"--listen {address} --expect north" if dials_out else f"--node {address}"

    def answered(options):
        options += f" --credentials north {f'--connect {address}' * dials_out}"
        node = serve("north", TABLE, listen=address, options=options)
        lines = (f"collab-pac preflight {link} --credentials {its}" for its in ("hub", "second"))
        statuses = [here(line, folder).returncode for line in lines]
        node.terminate()
        return statuses, node.communicate()[1]

    statuses, said = answered("")
    assert (statuses, "with --coordinator for each one" in said) == ([0, 2], True)
    assert answered("--coordinator second")[0] == [2, 0]
    assert answered("")[0] == [2, 0]
