"""Three real nodes with certificates, which mask their sums and share their noise."""

import re
import shutil
from itertools import count

import polars as pl
import pytest

from coordinator.study import on_nodes
from coordinator.study.journal import Journal
from tests.network.test_trust import enrol
from tests.privacy.served import audit, in_ledger
from tests.support import frame, here, saved

NAMES = ("a", "b", "c")
REQUESTS = "SELECT action, start, stop, model_sha256, detail, note, reply FROM requests"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    here("collab-pac ca init ca", folder)
    enrol(folder, "hub", "coordinator")
    for name in NAMES:
        enrol(folder, name)
    enrol(folder, "b", keys="b-anew")
    (folder / "renamed").mkdir()
    shutil.copy(folder / "b/key.pem", folder / "renamed")
    enrol(folder, "renamed")
    return folder


@pytest.fixture(autouse=True)
def folder(keys, tmp_path):
    shutil.copytree(keys, tmp_path, dirs_exist_ok=True)
    list_peers(tmp_path, "a/cert.pem b/cert.pem c/cert.pem")
    return tmp_path


def list_peers(folder, files):
    (folder / "peers.pem").write_bytes(b"".join((folder / f).read_bytes() for f in files.split()))


class Peers:
    def __init__(self, serve, share):
        self._serve, self._share, self.nodes = serve, share, {}
        for seed, name in enumerate(NAMES):
            self.start(name, frame(3_000, seed))
        sites = " ".join(f"--node {node.address}" for node in self.nodes.values())
        self.run = f"collab-pac run {sites} --credentials hub --epsilon 0.25"

    def start(self, name, table=None):
        address = self.nodes[name].address if name in self.nodes else "127.0.0.1:0"
        options = f"--credentials {name} --peers peers.pem"
        self.nodes[name] = self._serve(name, table, self._share, address, options)

    def kill(self, name):
        self.nodes[name].kill()
        self.nodes[name].wait()


@pytest.mark.slow
@pytest.mark.parametrize("share", ["summaries", "trees"])
def test_five_runs_keep_within_the_budget_and_one_follows_appended_rows(serve, folder, share):
    peers, left = Peers(serve, share), dict.fromkeys(NAMES, 1.0)
    for number in range(5):
        if number == 3:
            peers.kill("b")
            peers.start("b", pl.concat([frame(3_000, 1), frame(500, 9)]))
        done = here(f"{peers.run} --seed {number} --out {number}", folder)
        assert done.returncode == 0, done.stdout + done.stderr
        for site in saved(folder / str(number))["sites"]:
            name, privacy = site["name"], site["privacy"]
            assert site["samples"] == site["node_samples"]
            assert 0 < privacy["spent"] <= min(8, privacy["dp_epsilon_if_peers_collude"])
            assert privacy["peers"] == 2
            assert 0.75 * left[name] <= privacy["share_left"] <= left[name]
            left[name] = privacy["share_left"]
            assert audit(folder, name)["privacy"]["spent"] == pytest.approx(privacy["spent"])
    assert saved(folder / "3")["sites"][1]["left"]["rows"] == 3_500
    for name in NAMES:
        assert audit(folder, name)["refusals"] == []
        kept = "SELECT count(*) FROM requests WHERE reply IS NOT NULL OR action = 'join'"
        assert in_ledger(folder, name, kept) == [(0,)]


@pytest.mark.slow
def test_a_masked_run_resumes_after_a_kill_and_is_charged_once(serve, folder, monkeypatch):
    peers, journal, waves = Peers(serve, "summaries"), Journal.before_sending, count()

    def kill_in_a_masked_sum(self, wave, round_, spends, sent):
        journal(self, wave, round_, spends, sent)
        queries = (getattr(request, "query", None) for _, request in wave)
        if any(getattr(query, "roster", None) for query in queries) and next(waves) == 3:
            peers.kill("b")

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "before_sending", kill_in_a_masked_sum)
        assert here(f"{peers.run} --seed 1 --timeout 3 --out run", folder).returncode == 4
    before = {name: in_ledger(folder, name, REQUESTS) for name in NAMES}
    peers.start("b")
    with monkeypatch.context() as patch:  # so that the ledgers keep each request
        patch.setattr(on_nodes, "finish", lambda *_: None)
        done = here("collab-pac run --resume run --timeout 30", folder)
    assert (done.returncode, "replay differs" in done.stderr) == (0, False), done.stderr

    sums = {}
    for site in saved(folder / "run")["sites"]:
        name, after = site["name"], in_ledger(folder, site["name"], REQUESTS)
        assert after[: len(before[name])] == before[name]
        assert len({request[:5] for request in after}) == len(after)
        assert [request[0] for request in after].count("join") == 1
        sums[name] = {request[3:5] for request in after if request[0] == "sum"}
        assert (site["privacy"]["peers"], site["privacy"]["share_left"] >= 0.75) == (2, True)
    assert before["a"][-1][3:5] in sums["b"]  # b answers the very sum that it had missed
    assert "If all its peers colluded" in here("collab-node audit --state a-state", folder).stdout


@pytest.mark.slow
def test_a_finished_runs_key_and_replies_are_in_none_of_the_ledgers_files(
    serve, folder, monkeypatch
):
    peers, finish, stored = Peers(serve, "summaries"), on_nodes.finish, []

    def look_and_finish(*arguments):
        stored.extend(in_ledger(folder, "a", "SELECT action, reply FROM requests"))
        finish(*arguments)

    monkeypatch.setattr(on_nodes, "finish", look_and_finish)
    assert here(f"{peers.run} --out run", folder).returncode == 0
    files = b"".join(path.read_bytes() for path in (folder / "a-state").iterdir())
    assert {"join", "sum"} <= {action for action, _ in stored}
    assert not any(reply[:32] in files for _, reply in stored if len(reply) >= 32)


def start_of(folder, options):
    """All that a node says before it finds that its table is missing."""
    done = here(f"collab-node serve t.csv --label x --state state {options}", folder)
    assert done.returncode == 2
    return " ".join(done.stderr.split())


def test_owners_with_the_same_peers_see_the_same_fingerprint(folder):
    def fingerprint(name, files):
        list_peers(folder, files)
        said = start_of(folder, f"--share trees --credentials {name} --peers peers.pem")
        assert "2 of these 3 sites do not collude" in said
        return re.search(r"by telephone:(( \w{4}){8})", said)[1]

    same = fingerprint("a", "a/cert.pem b/cert.pem c/cert.pem")
    assert fingerprint("b", "c/cert.pem ca/ca.pem a/cert.pem") == same
    assert fingerprint("a", "b-anew/cert.pem c/cert.pem") != same


@pytest.mark.parametrize(
    ("files", "options", "complaint"),
    [
        ("b/key.pem", "", "is not certificates in PEM"),
        ("", "", "is not certificates in PEM"),
        ("b/cert.pem hub/cert.pem", "", "is no site"),
        ("b/cert.pem b-anew/cert.pem", "", "two keys for 'b'"),
        ("b/cert.pem renamed/cert.pem", "", "one key under two names"),
        ("b/cert.pem", "", "adds all its own noise"),
        ("b/cert.pem c/cert.pem", "--min-honest 4", "there are 3 peers"),
        ("b/cert.pem c/cert.pem", "--min-honest 0", "--min-honest"),
        ("b/cert.pem c/cert.pem", "--peers absent.pem", "Check --peers"),
        ("b/cert.pem c/cert.pem", "--share rows", "cannot go with --share rows"),
    ],
)
def test_a_bad_list_of_peers_is_explained(folder, files, options, complaint):
    list_peers(folder, files)
    usual = "--share trees --credentials a --peers peers.pem"
    assert complaint in start_of(folder, f"{usual} {options}")


def test_peers_need_credentials_and_min_honest_needs_peers(folder):
    assert "Give --credentials" in start_of(folder, "--share trees --peers peers.pem")
    assert "needs --peers" in start_of(folder, "--share trees --credentials a --min-honest 2")
