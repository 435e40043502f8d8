"""`--fresh`, `certify` and `preflight`, and what a summaries site puts on the wire."""

import json
import struct

import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.learners.logistic.linear import fit_linear
from collab_core.outcomes.metrics import FALSE_ALARM_RATE
from coordinator.network.driver import MemoryNetwork
from coordinator.options.settings import Mode
from coordinator.predict.predictor import Predictor
from coordinator.results.notes import notes
from coordinator.study.conduct import conduct
from coordinator.study.preparation import Overrides
from tests.network.relays import relay
from tests.support import (
    as_rows,
    favouring,
    frame,
    free_address,
    here,
    ignoring_case,
    saved,
    table_player,
)

TABLE = frame(6_000, noise=0)
RUN = "collab-pac run --epsilon 0.15 --learner linear --seed 1"


def audit(folder, name):
    return json.loads(here(f"collab-node audit --state {name}-state --json", folder).stdout)


@pytest.mark.slow
def test_fresh_rows_are_fresh_after_a_restart_with_a_new_export(serve, tmp_path):
    node = serve("a", TABLE)
    here(f"{RUN} --node {node.address} --out first", tmp_path)
    before = audit(tmp_path, "a")["samples"]
    node.terminate()
    node.wait()
    TABLE.reverse().rename(str.upper).write_csv(
        tmp_path / "a.csv", separator=";", decimal_comma=True
    )
    node = serve("a")
    assert here(f"{RUN} --node {node.address} --fresh --out fresh", tmp_path).returncode == 0
    (site,) = saved(tmp_path / "fresh")["sites"]
    assert (site["earlier_runs"], site["rows"]) == (0, 4_800 - before["total"])
    assert audit(tmp_path, "a")["samples"]["total"] >= before["total"] + site["samples"]["test"]
    assert "earlier run(s)" in here(f"{RUN} --node {node.address}", tmp_path).stdout


def certified_as_it_is(players, **options):
    model = ignoring_case(fit_linear(as_rows(TABLE)))
    overrides = Overrides(
        under_test=Predictor(Mode.CENTRALIZED, {"any": favouring(model, "ill", 30)})
    )
    return conduct(
        overrides.settings_to_certify(options | {"unseen": True}),
        MemoryNetwork(players),
        "r",
        overrides=overrides,
    )


def test_positives_are_found_in_any_letter_case_where_two_columns_differ_only_in_case():
    """If they were not, false alarms would be divided by all the rows."""
    table = frame(6_000, 1).with_columns(pl.col("label").str.to_titlecase())
    twins = table.with_columns(T=pl.col("age"), t=pl.col("dose"))
    plain, odd = (
        certified_as_it_is([table_player("a", t)], positive="ill").sites[0] for t in (table, twins)
    )
    assert plain.tally(FALSE_ALARM_RATE).mistakes > 0
    assert odd.finding == plain.finding


@pytest.mark.parametrize("options", [{"epsilon": 0.3}, {"budget": 500}])
def test_certify_spends_no_row_where_the_model_knows_none_of_the_classes(options):
    coded = table_player("coded", frame(2_000, 1).with_columns(label=pl.col("label") == "ill"))
    result = certified_as_it_is([coded, table_player("usual", frame(2_000, 2))], **options)
    assert [site.status for site in result.sites] == [
        "not_certified",
        "certified" if "epsilon" in options else "bounded",
    ]
    assert (result.sites[0].bill.total, result.advice.epsilon) == (0, None)


def test_certify_names_a_site_without_positives_and_leaves_it_most_of_its_rows():
    healthy = table_player("healthy", frame(6_000, 1).filter(pl.col("label") == "well"))
    result = certified_as_it_is([healthy], positive="ill", max_miss_rate=0.2)
    assert result.sites[0].status == "too_few_rows"
    assert "healthy has no positives and needs about" in next(notes(result))
    assert result.bill.total < result.sites[0].rows / 2


def test_certify_says_when_the_budget_was_what_stopped_it():
    with pytest.raises(InputError, match="Raise --budget to 10"):
        certified_as_it_is([table_player("a", TABLE)], budget=5)
    result = certified_as_it_is([table_player("a", TABLE)], epsilon=0.2, budget=20)
    assert not result.certified
    assert "Raise --budget" in next(notes(result))


def test_certify_tests_a_saved_model_on_untouched_rows(serve, tmp_path):
    old, late = serve("a", TABLE), serve("late", frame(3_000, 1).rename(str.title), "counts")
    wrong = serve("wrong", frame(3_000, 2, flip=True), "summaries")
    here(f"{RUN} --node {old.address} --out first", tmp_path)
    before = audit(tmp_path, "a")["samples"]

    def certify(options, out, *nodes, model="first"):
        line = f"collab-pac certify {model} {options} --out {out}"
        done = here(line + "".join(f" --node {node.address}" for node in nodes), tmp_path)
        return done, saved(tmp_path / out)

    done, result = certify("--epsilon 0.25", "again", old)
    assert (done.returncode, result["freshness"], result["samples"]["train"]) == (0, "counted", 0)
    assert result["model_sha256"] == saved(tmp_path / "first")["model_sha256"]
    assert audit(tmp_path, "a")["samples"]["total"] == before["total"] + result["samples"]["test"]

    targets = "--positive ILL --max-miss-rate 0.35 --max-false-alarm-rate 0.35 --unseen"
    done, result = certify(targets, "joined", old, late, model="again")
    assert (done.returncode, result["freshness"], result["epsilon"]) == (0, "assumed", None)
    assert "never saw the rows at late, as --unseen declares" in done.stdout

    done, result = certify("--epsilon 0.3 --unseen", "failed", late, wrong)
    assert (done.returncode, result["sites"][1]["status"]) == (3, "not_certified")
    assert result["sites"][1]["error_bound"] > 0.8

    done, result = certify("--budget 1000 --unseen", "bounds", old, late)
    assert (done.returncode, result["samples"]["total"], result["epsilon"]) == (0, 1_000, None)
    for site in result["sites"]:
        assert site["observed_error"] < site["error_bound"] < site["observed_error"] + 0.05
    assert json.loads((tmp_path / "bounds/model.json").read_text())["certified_at"] == []

    certify("--unseen", "everything", late)
    done, result = certify("--epsilon 0.3 --unseen", "used-up", late)
    assert (done.returncode, result["sites"][0]["status"]) == (3, "too_few_rows")


@pytest.mark.parametrize(
    ("share", "leaks"),
    [
        ("summaries", False),
        pytest.param("summaries --exact-sums", False, marks=pytest.mark.slow),
        ("rows", True),
    ],
)
def test_no_cell_of_a_summaries_site_is_on_the_wire(serve, tmp_path, share, leaks):
    row = pl.int_range(6_000)
    table = TABLE.with_columns(
        mark=row + 0.123456789,
        ward=pl.when(row % 4 == 0).then(pl.format("MARKED-{}", row // 8)).otherwise("ward"),
        lone=pl.when(row % 700 == 0).then(row + 0.123456789),
    )
    with relay(serve("a", table, share).address) as wire:
        done = here(f"{RUN} --node {wire.address} --learner spline --out run", tmp_path)
    traffic, (site,) = b"".join(wire.traffic), saved(tmp_path / "run")["sites"]
    assert (done.returncode, b"dose" in traffic) == (0, True)
    assert (b"MARKED" in traffic) == leaks
    assert any(struct.pack("<d", mark) in traffic for mark in table["mark"]) == leaks
    assert (site["samples"]["released"] > 0) == leaks
    assert site["samples"] == audit(tmp_path, "a")["samples"]
    assert site["samples"]["train"] > 0


@pytest.mark.slow
def test_preflight_says_what_is_wrong_at_each_site_and_touches_no_row(serve, tmp_path):
    hub, link = free_address(), "--max-message-bytes 65536 --max-concurrent 1 --max-released 100"
    good, odd = serve("good", TABLE), serve("odd", frame(20).drop("age"), "counts")
    serve("dials", frame(6_000, 1, 0), options=f"--connect {hub} {link}")
    sites = f'[sites.dials]\n[sites.good]\naddress = "{good.address}"\n'
    (tmp_path / "study.toml").write_text(f'epsilon = 0.1\nseed = 1\nlisten = "{hub}"\n{sites}')
    away = free_address()
    done = here(
        f"collab-pac preflight --study study.toml --node {odd.address} --node {away} --timeout 2.5",
        tmp_path,
    )
    assert done.returncode == 2
    for finding in [
        f"{away}: UNREACHABLE",
        "at most 100 more rows",
        "Too few rows: even a perfect model needs 34",
        "'age' is numeric at dials, good; absent at odd",
    ]:
        assert finding in done.stdout
    assert here("collab-pac preflight --study study.toml", tmp_path).returncode == 0
    assert audit(tmp_path, "good")["queries"] == 0

    assert (
        here("collab-pac run --study study.toml --epsilon 0.12 --out run", tmp_path).returncode == 0
    )
    assert saved(tmp_path / "run")["epsilon"] == 0.12
    assert audit(tmp_path, "dials")["samples"]["released"] <= 100
    assert audit(tmp_path, "dials")["refusals"] == []


@pytest.mark.parametrize(
    ("study", "complaint"),
    [
        ("epsilom = 0.1", "Did you mean 'epsilon'"),
        ('epsilon = "0.1"', "Give a number"),
        ("epsilon = ", "not TOML"),
        ("format = 2", "Upgrade"),
        ("[sites.a]\nepsilon = 0.1", "above the first site"),
        ("epsilon = 0.1\n[sites.a]", "Give --listen"),
        ('epsilon = 0.1\nlisten = "127.0.0.1:0"', "whom to wait for"),
        ('[sites.a]\naddress = "a.invalid:1"', "--insecure"),
        ('[sites.a]\naddress = "127.0.0.1:9"', "There is no target"),
        ('mode = "both"\n[sites.a]\naddress = "127.0.0.1:9"', "Choose from centralized"),
    ],
)
def test_a_bad_study_file_is_explained(tmp_path, study, complaint):
    (tmp_path / "study.toml").write_text(study)
    done = here("collab-pac run --study study.toml", tmp_path)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
