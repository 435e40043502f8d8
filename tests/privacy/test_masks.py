"""Masks hide each site's part, cancel in the total, and never cost a site its noise."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from collab_core.base.errors import Reason, RefusalError
from collab_core.models.encoder import Encoder, NumberInput
from collab_core.models.model import Model
from collab_core.models.rules import Trees
from collab_core.outcomes.classes import Classes
from collab_core.protocol.queries import Request
from collab_core.protocol.scope import Scope
from collab_core.protocol.statistics.histograms import Histograms
from collab_core.protocol.statistics.summing import Summer
from collab_core.protocol.sums import Fold, Member, Roster, Sum, encode_cells
from collab_core.protocol.usage import Finish, Join, Usage
from collab_core.run.state import RunState
from collab_core.simulation.spec import SiteOptions
from collab_core.site.release.masks import Masks
from collab_core.site.release.noise import dp_epsilon_of
from collab_core.site.streams import TableStream
from coordinator.network.driver import MemoryNetwork, drive
from coordinator.study.conduct import conduct
from tests.support import as_rows, frame, settings_for, simulated

SIZE = 200
SPAN = range(SIZE)
STREAMS = {n: TableStream(as_rows(frame(SIZE, i)), "label", i) for i, n in enumerate("abcde")}
_MODEL = Model(
    Classes(("ill", "well")), Encoder((NumberInput("age"),)), Trees.from_nodes(np.zeros(2))
)
# With so many cells, one reply shows its noise's scale to about 1%.
AGES = Histograms(_MODEL, (np.linspace(0, 100, 4_000),))
SCALE = 10 * AGES.sensitivity


class Peers:
    """Sites that all list each other, and a coordinator that may ask them anything."""

    def __init__(self, names="abcde", **options):
        streams = {name: STREAMS[name] for name in names}
        self.players = SiteOptions(share="summaries", **options).players(streams, 0)

    def member(self, name, run="run"):
        return Member(name, self.players[name].answer(Join(run)), STREAMS[name].stream_id, SPAN)

    def query(self, names="abcde", honest=3):
        return Sum(AGES, scale=SCALE, roster=Roster([*map(self.member, names)], honest))

    def ask(self, name, query, caller=""):
        own = next((m for m in query.roster.members if m.name == name), self.member(name))
        return self.players[name].answer(Request("run", own.stream_id, own.span, query), caller)

    def total(self, query):
        return sum(self.ask(member.name, query) for member in query.roster.members)

    def paid(self, name):
        privacy = self.players[name].description.privacy
        return privacy.rho - privacy.rho_left


class Recorded(MemoryNetwork):
    def __init__(self, players):
        super().__init__(players)
        self.masked = []

    def exchange(self, wave):
        replies = super().exchange(wave)
        for (site, request), reply in zip(wave, replies, strict=True):
            if getattr(getattr(request, "query", None), "roster", None):
                self.masked.append((site, request.query, reply))
        return replies


def exact(names):
    return sum(Summer(STREAMS[name].read).sum(AGES, np.arange(SIZE)) for name in names)


def looks_random(*parts):
    """Whether each half of each of a cell's bytes is uniform. Random ones all but never fail."""
    octets = np.frombuffer(encode_cells(np.concatenate(parts)), np.uint8).reshape(-1, 8)
    assert len(octets) >= 100, "too few cells to tell"
    halves = [*(octets >> 4).T, *(octets & 15).T]
    return min(stats.chisquare(np.bincount(h, minlength=16)).pvalue for h in halves) > 1e-11


def changed(query, name, **changes):
    members = [m._replace(**changes) if m.name == name else m for m in query.roster.members]
    return replace(query, roster=Roster(members, query.roster.honest))


def check_transcript(share):
    sites = simulated({name: frame(600, i) for i, name in enumerate("abc")}, share=share)
    network = Recorded(site.player for site in sites.values())
    learner = "trees" if share == "trees" else "linear"
    result = conduct(settings_for(None, 0, learner, best=True), network, "run")
    assert result.failure is None
    assert [site.peers for site in result.sites] == [2, 2, 2]
    # Three cells within 2^48 of 0 in one reply would be a wonder, however short it is.
    assert all((abs(cells) < 2**48).sum() < 3 + len(cells) / 1e3 for *_, cells in network.masked), (
        "not random"
    )
    # A repeated query gets the same bytes, which are no new draw.
    replies = {s: {q.fingerprint: c for its, q, c in network.masked if its == s} for s in sites}
    a, b, c = (np.concatenate([*replies[site].values()]) for site in sites)
    for cells in (a, b, c, a + b, a + c, b + c, a - b, np.diff(a)):
        assert looks_random(cells), "not random"
    assert len(np.unique(a)) == len(a), "not random"
    assert not looks_random(a + b + c)


@pytest.mark.parametrize("share", ["summaries", pytest.param("trees", marks=pytest.mark.slow)])
def test_no_masked_part_of_a_run_can_be_told_from_random_bytes(share):
    check_transcript(share)


@pytest.fixture
def no_masks(monkeypatch):
    monkeypatch.setattr(Masks, "mask", lambda *arguments: np.zeros(arguments[-1], np.int64))


@pytest.mark.usefixtures("no_masks")
def test_that_check_fails_without_masks():
    with pytest.raises(AssertionError, match="not random"):
        check_transcript("summaries")
    peers = Peers()
    assert not looks_random(peers.ask("a", peers.query()))


def test_masks_cancel_in_the_total():
    masked, plain = Peers(), Peers()  # with the same seed, and so the same noise
    requests = {
        name: Request("run", stream.stream_id, SPAN, Sum(AGES, scale=SCALE))
        for name, stream in STREAMS.items()
    }
    unmasked = sum(plain.players[name].answer(request) for name, request in requests.items())
    assert np.array_equal(masked.total(masked.query()), unmasked)


def test_a_repeat_gets_the_same_bytes_at_no_charge():
    peers = Peers()
    first, paid = peers.ask("a", peers.query()), peers.paid("a")
    for caller in ("", "another coordinator"):  # each query has new signatures, as on a resume
        assert encode_cells(peers.ask("a", peers.query(), caller)) == encode_cells(first)
    assert peers.paid("a") == paid > 0


def test_a_finished_run_has_no_masks_left():
    peers = Peers()
    query, player = peers.query(), peers.players["a"]
    player.answer(Finish("run"))
    for request in (Join("run"), Request("run", STREAMS["a"].stream_id, SPAN, query)):
        with pytest.raises(RefusalError, match="finished"):
            player.answer(request)


OTHER_TERMS = {
    "roster": lambda q: replace(q, roster=Roster(q.roster.members[:-1], q.roster.honest)),
    "honest count": lambda q: replace(q, roster=Roster(q.roster.members, 1)),
    "own range": lambda q: changed(q, "a", span=range(SIZE - 10)),
    "empty range": lambda q: changed(q, "a", span=range(0)),
    "another's range": lambda q: changed(q, "b", span=range(0)),
    "own stream": lambda q: changed(
        q, "a", stream_id=Scope(spare=SIZE).stream_id(STREAMS["a"].stream_id)
    ),
    "another's stream": lambda q: changed(q, "b", stream_id="other"),
    "scale": lambda q: replace(q, scale=np.nextafter(q.scale, 0)),
    "fold": lambda q: replace(q, fold=Fold(2, 1)),
    "statistic": lambda q: replace(q, statistic=replace(AGES, cuts=(AGES.cuts[0] + 1,))),
    "model": lambda q: replace(q, statistic=replace(AGES, model=AGES.model.shifted(np.ones(2)))),
}


@pytest.mark.parametrize("change", OTHER_TERMS)
def test_sites_that_are_told_different_things_give_a_uniform_total(change):
    peers = Peers()
    query = peers.query(honest=2)
    peers.ask("a", query)
    other = peers.ask("a", OTHER_TERMS[change](query))
    rest = sum(peers.ask(name, query) for name in "bcde")
    assert looks_random(other + rest)
    assert looks_random(other - peers.ask("a", query))
    assert not looks_random(peers.ask("a", query) + rest)


def test_going_on_without_a_site_takes_new_noise_and_a_new_charge():
    peers = Peers()
    everyone, paid = peers.total(peers.query()), peers.paid("a")
    with pytest.raises(RefusalError, match="more honest sites"):
        peers.total(peers.query("abcd", honest=3))
    fewer = peers.total(peers.query("abcd", honest=2))
    assert peers.paid("a") == pytest.approx(paid + paid * 3 / 2)
    # With the stored noise of the other four, it would be the last site's share alone.
    assert np.std(everyone - fewer - exact("e")) == pytest.approx(math.sqrt(5 + 4) * SCALE, 0.05)


def _forged(peers):
    key = peers.member("b").key._replace(public_key=peers.member("c").key.public_key)
    return changed(peers.query(), "b", key=key)


def _with_a_stranger(peers):
    stranger = Member("z", peers.member("b").key, "stream", SPAN)
    return Sum(AGES, scale=SCALE, roster=Roster([*peers.query().roster.members, stranger], 3))


def _signed_by_an_impostor(peers):
    impostor = SiteOptions(share="summaries").players(STREAMS, seed=1)["b"]
    return changed(peers.query(), "b", key=impostor.answer(Join("run")))


BAD_ROSTERS = {
    "a forged key": (_forged, "'b' did not sign"),
    "an impostor's key": (_signed_by_an_impostor, "'b' did not sign"),
    "another site's key": (lambda p: changed(p.query(), "b", key=p.member("c").key), "not sign"),
    "a replayed key": (lambda p: changed(p.query(), "b", key=p.member("b", "old").key), "not sign"),
    "its own old key": (lambda p: changed(p.query(), "a", key=p.member("a", "old").key), "own key"),
    "without the site": (lambda p: p.query("bcde", honest=2), "own key"),
    "an unlisted site": (_with_a_stranger, "'z', which is not among its --peers"),
    "two sites": (lambda p: p.query("ab", honest=1), "fewer than 3 sites"),
    "too many honest": (lambda p: p.query(honest=4), "more honest sites"),
    "too many honest of a few": (lambda p: p.query("abc", honest=2), "more honest sites"),
}


@pytest.mark.parametrize("problem", BAD_ROSTERS)
def test_a_roster_that_cannot_be_trusted_is_refused_at_no_charge(problem):
    peers, (query_of, complaint) = Peers(), BAD_ROSTERS[problem]
    with pytest.raises(RefusalError, match=complaint) as refusal:
        peers.ask("a", query_of(peers))
    assert refusal.value.reason is Reason.NOT_ALLOWED
    assert peers.paid("a") == peers.players["a"].answer(Usage("run")).bill.total == 0


def test_a_site_sums_only_the_rows_that_its_peers_were_told_of():
    peers = Peers()
    request = Request("run", STREAMS["a"].stream_id, range(10), peers.query())
    with pytest.raises(RefusalError, match="other rows"):
        peers.players["a"].answer(request)


def test_masks_are_no_way_around_the_noise():
    peers = Peers()
    for span in (SPAN, range(0)):
        with pytest.raises(RefusalError, match="only with noise"):
            peers.ask("a", replace(changed(peers.query(), "a", span=span), scale=0))


@pytest.mark.usefixtures("no_masks")
@pytest.mark.parametrize(("min_honest", "honest"), [(None, 3), (1, 1), (5, 5)])
def test_each_site_adds_its_share_of_the_noise_even_with_no_rows(min_honest, honest):
    peers = Peers(min_honest=min_honest)
    network = Recorded(peers.players.values())
    run, lending = RunState(network.describe(), "run"), dict.fromkeys("abcd", SPAN)
    (party,) = run.privacy.parties("abcde", ())
    drive(run.ask({party: AGES}, lending, portion=0.1), network)
    # The noise that one site would need by itself, for what it was charged.
    sigma = AGES.sensitivity / math.sqrt(2 * peers.paid("a"))
    assert [site for site, *_ in network.masked] == [*"abcde"]
    for site, _, cells in network.masked:
        noise = cells - (exact(site) if site in lending else 0)
        assert np.std(noise) == pytest.approx(sigma / math.sqrt(honest), 0.05)
    used = peers.players["a"].answer(Usage("run")).privacy
    assert used.if_peers_collude == pytest.approx(dp_epsilon_of(honest * peers.paid("a"), 1e-6))
    assert peers.paid("e") == 0
