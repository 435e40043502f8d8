"""The paper's algorithms with practical constants."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collab_core.algorithms.paper.practical import Practical
from collab_core.protocol.policy import ShareLevel
from coordinator.options.settings import Mode
from tests.support import frame, here, learn, on_synthetic, table_player

VARIANTS = [("paper", mode) for mode in Mode] + [
    (a, Mode.CENTRALIZED) for a in ("boosting", "naive")
]


def sites(size, noise):
    return [table_player(name, frame(size, ord(name), noise)) for name in "abc"]


@pytest.mark.parametrize(("algorithm", "mode"), VARIANTS)
def test_noisy_tables_are_certified_by_tests(algorithm, mode):
    result = learn(sites(4_000, 0.08), 0.2, algorithm=algorithm, mode=mode, learner="trees")
    assert result.certified
    assert result.as_json()["guarantee"] == "tested"


@pytest.mark.parametrize(("algorithm", "mode"), VARIANTS)
def test_a_target_out_of_reach_ends_early_with_bounds(algorithm, mode):
    result = learn(sites(8_000, 0.25), 0.1, algorithm=algorithm, mode=mode)
    assert result.exit_status == 3
    assert result.bill.total < 24_000 / 4
    assert all(0.25 < site.error_bound < 0.5 for site in result.sites)


def test_algorithm_2_splits_its_groups_and_leans_on_the_hard_sites(monkeypatch):
    groups, real = [], Practical.learn

    def spy(self, mixtures, epsilon, delta):
        groups.append([sorted(mixture) for mixture in mixtures])
        return real(self, mixtures, epsilon, delta)

    monkeypatch.setattr(Practical, "learn", spy)
    result = on_synthetic("outliers", 32, 32, 0.05, algorithm="paper")
    assert result.certified
    assert max(map(len, groups)) > 1
    assert {"site-01", "site-02"} & set(groups[-1][-1])
    train = [site.bill.train for site in result.sites]
    assert min(train[:2]) > 2 * sum(train[2:]) / 30


@settings(max_examples=40)
@given(
    variant=st.sampled_from(VARIANTS),
    sizes=st.lists(st.integers(1, 900), max_size=3),
    shares=st.lists(st.sampled_from(ShareLevel), min_size=3, max_size=3),
    noise=st.sampled_from([0, 0.1, 0.5]),
    epsilon=st.sampled_from([0.001, 0.1, 0.2, 0.6, 0.99]),
    budget=st.none() | st.integers(80, 1_500),
)
def test_any_run_ends_and_keeps_its_books(variant, sizes, shares, noise, epsilon, budget):
    players = [table_player("a", frame(400, 0, noise))] + [
        table_player(
            f"t{i}", frame(size, i + 1, noise), share, exact_sums=share is not ShareLevel.ROWS
        )
        for i, (size, share) in enumerate(zip(sizes, shares, strict=False))
    ]
    result = learn(players, epsilon, algorithm=variant[0], mode=variant[1], budget=budget)
    assert result.bill.total <= (budget or 10**9)
    assert sum(spend.alpha for spend in result.spends) <= 0.05
    for site in result.sites:
        assert site.bill == site.usage.bill
        assert (site.status == "certified") == (
            site.error_bound <= epsilon and not result.withheld.reason_at(site.name)
        )


def test_a_saved_vote_predicts(tmp_path):
    line = "collab-pac simulate --synthetic boxes --players 2 --dimension 1 --epsilon 0.3"
    done = here(f"{line} --algorithm paper --constants proof --seed 1 --out run", tmp_path)
    assert done.returncode == 0
    assert "at most" in done.stderr.splitlines()[0]
    assert "By theorem" in done.stdout
    (tmp_path / "new.csv").write_text("x1\n-0.2\n0.5\n1.2\n")
    assert here("collab-pac predict run new.csv", tmp_path).stdout.split()[1:] == ["0", "1", "0"]


def test_plan_needs_no_data(tmp_path):
    line = "collab-pac plan --players 64 --epsilon 0.05"
    plan = here(f"{line} --dimension 65 --expected-error 0.02", tmp_path).stdout
    rows = {line[:35].strip(): line[35:].split() for line in plan.splitlines()}
    measured = on_synthetic(
        "shifted",
        64,
        64,
        0.05,
        algorithm="paper",
        mode=Mode.PERSONALIZED,
        constants="proof",
        learner="halfspace",
    )
    luckiest = int(rows["paper, personalized (Algorithm 1)"][0].replace(",", ""))
    assert measured.bill.total == pytest.approx(luckiest, rel=0.01)
    assert {"naive", "boosting", "paper, centralized (Algorithm 2)"} < rows.keys()
    assert "(Theorem 4.1): 1,353" in plan  # 3 * 64 * ln(9 * 64 / 0.5) / (20 * 0.05)
    assert "at least 63 a site" in plan  # 0.95^63 < 0.8 * 0.05 < 0.95^62
    hopeless = here(f"{line} --expected-error 0.06", tmp_path)
    assert (hopeless.returncode, "Raise --epsilon" in hopeless.stderr) == (2, True)
