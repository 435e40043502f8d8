"""Keys as other tools write them, intermediate authorities, and proxies."""

import codecs
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from collab_core.transport.tls.certificates import subject_for
from collab_core.transport.tls.roles import Role
from tests.network.relays import relay
from tests.network.test_trust import signed
from tests.support import frame, here

ROOT_NAME = x509.Name.from_rfc4514_string("CN=root")
ROOT_KEY = ec.generate_private_key(ec.SECP521R1())
ROOT = signed(ROOT_NAME, ROOT_KEY.public_key(), ROOT_NAME, ROOT_KEY, is_authority=True)


def write_keys(folder, role, key=None, mark=b""):
    """Signed by an intermediate of its own, which is given back."""
    name = x509.Name.from_rfc4514_string(f"CN=above {folder.name}")
    signer, key = (given or ec.generate_private_key(ec.SECP384R1()) for given in (None, key))
    above = signed(name, signer.public_key(), ROOT_NAME, ROOT_KEY, is_authority=True)
    own = signed(subject_for(role, folder.name), key.public_key(), name, signer)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    folder.mkdir()
    for file, parts in {"key.pem": [secret], "cert.pem": [own, above], "ca.pem": [ROOT]}.items():
        (folder / file).write_bytes(b"".join(mark + p.replace(b"\n", b"\r\n") for p in parts))
    (folder / "key.pem").chmod(0o600)
    return x509.load_pem_x509_certificate(above)


def revoke(certificate, folder):
    now = datetime.now(UTC)
    entry = x509.RevokedCertificateBuilder(certificate.serial_number, now).build()
    builder = x509.CertificateRevocationListBuilder(ROOT_NAME, now, now + timedelta(1), [], [entry])
    crl = builder.sign(ROOT_KEY, hashes.SHA256()).public_bytes(Encoding.PEM)
    (folder / "revoked.pem").write_bytes(codecs.BOM_UTF8 + crl)


def preflight(address, folder):
    done = here(f"collab-pac preflight --node {address} --credentials hub", folder)
    return done.returncode, done.stdout + done.stderr


def test_files_with_byte_order_marks_connect_until_an_intermediate_is_revoked(tmp_path, serve):
    hub, north = tmp_path / "hub", tmp_path / "north"
    above_hub = write_keys(hub, Role.COORDINATOR, mark=codecs.BOM_UTF8)
    above_north = write_keys(north, Role.SITE, mark=codecs.BOM_UTF8)
    node = serve("north", frame(200), options="--credentials north")
    status, text = preflight(node.address, tmp_path)
    assert status == 0, text
    for authority, folder in [(above_north, hub), (above_hub, north)]:
        revoke(authority, folder)
        status, text = preflight(node.address, tmp_path)
        assert (status, "which was revoked" in text) == (2, True), text
        (folder / "revoked.pem").unlink()

    # An intermediate that is trusted directly need not be sent, and is still checked.
    own = x509.load_pem_x509_certificates((hub / "cert.pem").read_bytes())[0]
    (hub / "cert.pem").write_bytes(own.public_bytes(Encoding.PEM))
    (hub / "ca.pem").write_bytes(ROOT + above_hub.public_bytes(Encoding.PEM))
    revoke(above_hub, hub)
    assert "which was revoked" in preflight(node.address, tmp_path)[1]


@pytest.mark.parametrize(
    "key",
    [ROOT_KEY, ed25519.Ed25519PrivateKey.generate(), rsa.generate_private_key(65537, 1024)],
    ids=["P-521", "Ed25519", "RSA-1024"],
)
def test_a_key_that_cannot_connect_is_refused_at_once(tmp_path, key):
    write_keys(tmp_path / "north", Role.SITE, key)
    request = x509.CertificateSigningRequestBuilder(subject_for(Role.SITE, "north")).sign(
        key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    )
    (tmp_path / "request.pem").write_bytes(request.public_bytes(Encoding.PEM))
    here("collab-pac ca init ca", tmp_path)
    for line in (
        "collab-node serve t.csv --label x --share rows --state s --credentials north",
        "collab-pac ca sign ca request.pem --site north --out signed",
    ):
        done = here(line, tmp_path)
        assert (done.returncode, "Use P-256" in done.stderr) == (2, True)


@pytest.fixture
def set_proxy(monkeypatch):
    for name in ("no_proxy", "no_grpc_proxy", "NO_PROXY", "NO_GRPC_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return lambda url: monkeypatch.setenv("grpc_proxy", url)


@pytest.mark.parametrize("scheme", ["https", "socks5"])
def test_a_proxy_that_cannot_be_used_is_never_bypassed(tmp_path, set_proxy, scheme):
    set_proxy(f"{scheme}://me:secret@127.0.0.1:9")
    for line in (
        "collab-node serve t --label x --share rows --state s --insecure --connect hub.invalid:1",
        "collab-pac run --epsilon 0.1 --insecure --node north.invalid:1",
    ):
        done = here(line, tmp_path)
        assert (done.returncode, "only an http:// proxy" in done.stderr) == (2, True)
        assert "secret" not in done.stderr


def test_a_proxy_is_asked_for_an_ipv6_address_in_brackets(tmp_path, serve, set_proxy):
    write_keys(tmp_path / "hub", Role.COORDINATOR)
    write_keys(tmp_path / "north", Role.SITE)
    node = serve("north", frame(200), options="--credentials north")
    with relay(node.address, proxy=True) as proxy:  # which goes to the node, whatever it is asked
        set_proxy(proxy.address)
        assert preflight("[2001:db8::1]:443", tmp_path)[0] == 0
    assert {request.split()[1] for request in proxy.requests} == {"[2001:db8::1]:443"}
