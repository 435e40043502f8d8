"""The manual is true to the product: its tutorial runs, and its links and options are current."""

import json
import re
import runpy
import shlex
import sys

import pytest

from tests.support import ROOT, here, saved

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_tutorial_works_as_it_is_written(spawn, tmp_path, monkeypatch):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    addresses = {}  # each node takes a free port, in place of the tutorial's
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks).splitlines():
        line, _, redirected = line.partition(" > ")
        words = [addresses.get(word, word) for word in shlex.split(line)]
        if words[0] == "python":
            monkeypatch.setattr(sys, "argv", words[1:])
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")
        elif words[1] == "serve":
            node = spawn([*words[:-1], "127.0.0.1:0"])
            addresses[words[-1]] = node.stdout.readline().split()[-1]
        else:
            done = here(words, tmp_path)
            assert done.returncode == (6 if words[1] == "monitor" else 0), (
                f"{line}\n{done.stdout}\n{done.stderr}"
            )
            if redirected:
                (tmp_path / redirected).write_text(done.stdout)
    assert all(
        saved(tmp_path / run)["certified"] for run in ("trial", "study", "at-west", "repaired")
    )
    watched = json.loads((tmp_path / "study/monitor.json").read_text())["sites"]
    assert [site["status"] for site in watched] == ["holds", "breached"]
    assert saved(tmp_path / "study")["samples"]["released"] == 0
    assert "south,outcome,ill,share" in (tmp_path / "look/describe.csv").read_text()
    assert "smoker=yes" in (tmp_path / "straight/coefficients.csv").read_text()
    assert "<h1>Illness at two synthetic" in (tmp_path / "study/report.html").read_text()
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 6_001
    assert "arrivals" in (tmp_path / "model.sql").read_text()


def test_the_page_of_options_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate_options.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{path}#{anchor}"


@pytest.mark.parametrize("command", ["collab-pac run", "collab-pac ca list", "collab-node serve"])
def test_help_shows_a_switch_without_a_value(command, tmp_path):
    text = here(f"{command} --help", tmp_path).stdout
    assert re.search(r"--help +Show", text)
    assert "bool" not in text.lower()


def test_help_opens_with_the_everyday_options(tmp_path):
    first_panel = here("collab-pac run --help", tmp_path).stdout.split("Targets")[0]
    assert re.findall(r"--[\w-]+", first_panel)[:3] == ["--study", "--node", "--epsilon"]
    assert "--delta" not in first_panel
