"""report.html, and users' text wherever it is shown."""

import csv
import io
from html.parser import HTMLParser

import polars as pl
import pytest

from coordinator.results.report.page import render
from coordinator.results.safe_csv import as_text
from tests.support import frame, here, on_synthetic, saved


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_the_page_the_terminal_and_the_csv_files(tmp_path):
    sites, case = ["<script>alert(1)</script>", "=SUM(A1)", "[red]{{7*7}}"], "@<img src=x>\x1b[2J"
    table = frame(3_000).with_columns(
        pl.col("label").replace("ill", case), site=pl.Series(sites * 1_000)
    )
    table.write_csv(tmp_path / "t.csv")
    line = "simulate t.csv --label label --site-column site --learner linear --seed 1 --out run"
    targets = ["--epsilon", "0.3", "--max-miss-rate", "0.4", "--positive", case]
    done = here(["collab-pac", *line.split(), "--transport", "memory", *targets], tmp_path)
    page, result = Page((tmp_path / "run/report.html").read_text()), saved(tmp_path / "run")
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href"}
    for shown in (page.text, done.stdout):
        assert all(site in shown for site in sites)
        assert "\x1b" not in shown
    for fact in (
        result["model_sha256"],
        "With 95% confidence",
        "scikit-learn",
        "What left",
    ):
        assert fact in page.text
    assert "'=SUM(A1)" in pl.read_csv(tmp_path / "run/samples.csv")["site"]
    predicted = csv.reader(io.StringIO(here("collab-pac predict run t.csv", tmp_path).stdout))
    assert {label for (label,) in predicted} == {"prediction", "well", f"'{case}"}


@pytest.mark.parametrize("cell", ["-1", "+ve", "-0.5", "-1e-05", "-", "a=b"])
def test_a_harmless_cell_is_left_alone(cell):
    assert as_text(cell) == cell


@pytest.mark.parametrize("cell", ["=1", "@x", "-2+3", "+cmd|'x'!A0", "\t=1"])
def test_a_formula_is_quoted(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("count", [1, 40])
def test_every_site_and_bound_of_a_failed_run_is_in_the_report(count):
    result = on_synthetic("shifted", count, 2, 0.1, noise=0.3)
    text = Page(render(result)).text
    assert f"Certified at 0 of {count} synthetic site" in text
    assert ("Appendix" in text) == (count > 24)
    assert all(site.name in text and f"{site.observed_error:.3f}" in text for site in result.sites)
