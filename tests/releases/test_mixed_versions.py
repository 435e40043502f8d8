"""An earlier release's node with today's coordinator, and the reverse, at each share level."""

import json

import pytest

from tests.releases.install import RELEASES, install, is_in_history
from tests.support import BIN, command, frame, saved

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=RELEASES)
def released(request, tmp_path_factory):
    if not is_in_history(request.param):
        pytest.skip(f"this clone's history does not reach {request.param}")
    return install(request.param, tmp_path_factory.mktemp("release"))


@pytest.mark.parametrize("older", ["node", "coordinator"])
def test_they_learn_and_certify_together(released, older, serve, tmp_path):
    nodes, hub = (released, BIN) if older == "node" else (BIN, released)
    addresses = {
        share: serve(share, frame(4_000, seed), share, commands=nodes).address
        for seed, share in enumerate(["rows", "summaries", "counts"])
    }

    def run(line, out, *shares):
        sites = [word for share in shares for word in ("--node", addresses[share])]
        done = command([hub / "collab-pac", *line.split(), *sites, "--out", out], tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        result = saved(tmp_path / out)
        for site in result["sites"]:
            assert site["samples"] == site["node_samples"]
            assert bool(site["samples"]["released"]) <= (site["share"] == "rows")
        return result

    trees = run("run --epsilon 0.15 --seed 1", "trees", "rows", "counts")
    sums = run("run --epsilon 0.15 --seed 1", "sums", "summaries", "counts")
    assert (trees["learner"], sums["learner"]) == ("trees", "linear")
    classes = "--positive ill --max-miss-rate 0.25 --max-false-alarm-rate 0.25"
    run(f"run {classes} --seed 1 --mode personalized --learner spline", "all", *addresses)
    run("certify trees --epsilon 0.2", "again", *addresses)

    line = [nodes / "collab-node", "audit", "--state", "summaries-state", "--run", sums["run_id"]]
    audit = json.loads(command([*line, "--json"], tmp_path).stdout)
    assert audit["samples"] == sums["sites"][-1]["samples"]
    assert audit["samples"]["train"] > 0
