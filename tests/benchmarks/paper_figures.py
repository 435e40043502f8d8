"""Reproduce the paper's claims: `make figures` writes docs/figures/paper.csv and its three plots.

Runs are in memory, on synthetic sites. A proof-constant run that would draw more than --max-cells
cells, or hold more than one fit may, is computed instead: its cost when every test passes.
"""

import argparse
from bisect import bisect_left
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

from collab_core.algorithms.paper.boosting import boosting
from collab_core.algorithms.paper.centralized import algorithm_2
from collab_core.algorithms.paper.naive import naive
from collab_core.algorithms.paper.needs import needs
from collab_core.algorithms.paper.personalized import algorithm_1
from collab_core.algorithms.paper.proof import MAX_CELLS_A_FIT
from collab_core.algorithms.registry import AlgorithmName
from collab_core.data.rows import Rows
from collab_core.learners.oracles.finite import WorstCaseFiniteClass
from collab_core.learners.oracles.oracle import Oracle
from collab_core.learners.registry import LearnerName
from collab_core.outcomes.metrics import ERROR
from collab_core.protocol.policy import BLOCK
from collab_core.simulation.populations import hard
from collab_core.simulation.populations.site import Shape
from collab_core.simulation.spec import SimulationSpec, Synthetic
from collab_core.simulation.truth import true_rates
from collab_core.stats.sample_sizes import Capacity, lower_bound, uniform_convergence_bound
from coordinator.options.settings import ConstantsName, Mode, Settings
from coordinator.options.sites import Transport
from coordinator.study.simulate import simulate

EPSILON = DELTA = 0.05
PLAYERS = [2, 4, 8, 16, 32, 64, 128, 256]
POINTS_A_PLAYER = 16
PROVED = {
    "naive": (naive, AlgorithmName.NAIVE, Mode.CENTRALIZED),
    "Algorithm 1": (algorithm_1, AlgorithmName.PAPER, Mode.PERSONALIZED),
    "Algorithm 2": (algorithm_2, AlgorithmName.PAPER, Mode.CENTRALIZED),
    "boosting": (boosting, AlgorithmName.BOOSTING, Mode.CENTRALIZED),
}


def measure(series, population, k, d, learner, seeds):
    """The median cost, and how many runs were certified with every true error within epsilon."""
    options = {}
    if series in PROVED:
        _, algorithm, mode = PROVED[series]
        options = {"algorithm": algorithm, "mode": mode, "constants": ConstantsName.PROOF}
    results = [
        simulate(
            SimulationSpec(Synthetic(population, k, d, epsilon=EPSILON), seed),
            Settings(
                epsilon=EPSILON, seed=seed, delta=DELTA, learner=LearnerName(learner), **options
            ),
            Transport.MEMORY,
            "figure",
        )
        for seed in range(seeds)
    ]
    right = sum(r.certified and all(s.true_error <= EPSILON for s in r.sites) for r in results)
    return {"samples": median(r.bill.total for r in results), "runs": seeds, "right": right}


def overhead(max_cells):
    for k in PLAYERS:
        size = Capacity(k + 1)
        for series, (construction, *_) in PROVED.items():
            need = needs(construction, k, EPSILON, DELTA, size, BLOCK)
            point = {"samples": need.luckiest, "runs": 0}
            if need.luckiest * k <= max_cells and need.first_fit * k <= MAX_CELLS_A_FIT:
                seeds = 3 if need.luckiest * k < 1e8 else 1
                point = measure(series, "shifted", k, k, "halfspace", seeds)
            yield {"series": series, "k": k, "one": size.rows_to_learn(EPSILON, DELTA), **point}
        one = measure("adaptive", "shifted", 1, k, "linear", 3)["samples"]
        point = measure("adaptive", "shifted", k, k, "linear", 3)
        yield {"series": "adaptive", "k": k, "one": one, **point}


def hard_instance(_):
    for k in PLAYERS:
        for series in ("naive", "Algorithm 1", "adaptive"):
            yield {"series": series, "k": k, **measure(series, "lower-bound", k, 1, "finite", 5)}
        yield {
            "series": "Theorem 4.1",
            "k": k,
            "samples": lower_bound(k, EPSILON, DELTA),
            "runs": 0,
        }


def rows_until_every_consistent_model_is_good(k, seed):
    shape, rng = Shape(k, POINTS_A_PLAYER, seed, epsilon=EPSILON), np.random.default_rng(seed)
    sites = hard.uniform_convergence(shape)
    oracle = Oracle(WorstCaseFiniteClass(hard.uniform_convergence_domain(shape)))
    draws = [site.draw(rng, 1_024) for site in sites]

    def enough(rows_each):
        worst = oracle(Rows.concat([rows[:rows_each] for rows in draws]))
        return all(true_rates(site, worst, seed)[ERROR] <= EPSILON + 1e-12 for site in sites)

    return k * bisect_left(range(1_024), True, lo=1, key=enough)


def uniform_convergence(_):
    for k in [1, *PLAYERS]:
        rows = [rows_until_every_consistent_model_is_good(k, seed) for seed in range(20)]
        samples = np.quantile(rows, 1 - DELTA, method="inverted_cdf")
        yield {"series": "worst consistent learner", "k": k, "samples": samples, "runs": len(rows)}
        bound = uniform_convergence_bound(k, POINTS_A_PLAYER, EPSILON, DELTA)
        yield {"series": "Theorem 4.5", "k": k, "samples": bound, "runs": 0}


def plot(axes, points, column, label):
    for (series,), line in points.group_by("series", maintain_order=True):
        (drawn,) = axes.plot(line["k"], line[column], linewidth=1, label=series)
        for runs, face in [(pl.col("runs") > 0, drawn.get_color()), (pl.col("runs") == 0, "white")]:
            some = line.filter(runs)
            axes.plot(some["k"], some[column], "o", color=drawn.get_color(), markerfacecolor=face)
    axes.set(xscale="log", yscale="log", xlabel="players, k", ylabel=label)
    axes.set_xticks(points["k"].unique(), labels=points["k"].unique())
    axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    axes.grid(alpha=0.3)


FIGURES = {
    "overhead": (overhead, "Synthetic shifted sites, k = d"),
    "hard-instance": (hard_instance, "The instance of Theorem 4.1"),
    "uniform-convergence": (uniform_convergence, f"Theorem 4.5's instance, d = {POINTS_A_PLAYER}"),
}


def draw(table, folder):
    for name, (_, title) in FIGURES.items():
        points = table.filter(figure=name)
        panels = [("samples", "samples"), ("overhead", "overhead over one site")]
        panels = panels[: 1 + (name == "overhead")]
        size = (5 * len(panels) + 2, 4.2)
        figure, axes = plt.subplots(1, len(panels), figsize=size, squeeze=False, layout="tight")
        for panel, (column, label) in zip(axes[0], panels, strict=True):
            plot(panel, points, column, label)
        axes[0, -1].legend(loc="upper left", bbox_to_anchor=(1, 1))
        figure.suptitle(f"{title}\nfilled points are measured; hollow ones are computed", size=10)
        figure.savefig(folder / f"{name}.png", dpi=100, metadata={"Software": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("docs/figures"))
    parser.add_argument("--max-cells", type=float, default=1e10)
    arguments = parser.parse_args()
    rows = []
    for name, (points, _) in FIGURES.items():
        for point in points(arguments.max_cells):
            ratio = round(point["samples"] / point["one"], 2) if "one" in point else None
            rows.append(
                {
                    "figure": name,
                    "series": point["series"],
                    "k": point["k"],
                    "samples": int(point["samples"]),
                    "overhead": ratio,
                    "runs": point["runs"],
                    "certified_and_true": point.get("right"),
                }
            )
            print(rows[-1], flush=True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    table = pl.DataFrame(rows, infer_schema_length=None)
    table.write_csv(arguments.out / "paper.csv")
    draw(table, arguments.out)


if __name__ == "__main__":
    main()
