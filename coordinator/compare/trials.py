"""The runs of a sweep. A trial depends on its own fields alone, so it can run anywhere."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from threadpoolctl import threadpool_limits

from collab_core.algorithms.registry import FROM_THE_PAPER, AlgorithmName
from collab_core.base.errors import CollabError, StoppedError
from collab_core.base.spelling import fold
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.metrics import Metric
from collab_core.protocol.description import Description
from collab_core.simulation.spec import SimulationSpec, Synthetic, Tables
from collab_core.tables.sources.sources import open_source
from coordinator.options.settings import ConstantsName, Mode, Settings
from coordinator.options.sites import Transport
from coordinator.results.result import RunResult, SiteResult
from coordinator.study.simulate import simulate

ONE_SITE = "one site"  # the yardstick: a single site, learning by itself with the whole of delta
_FEWEST_ALONE = 100
KEY = ("players", "epsilon", "algorithm", "mode", "seed")

Record = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    """One run of a sweep."""

    players: int
    algorithm: str
    spec: SimulationSpec
    settings: Settings

    @property
    def key(self) -> tuple[object, ...]:
        settings = self.settings
        return (self.players, settings.epsilon, self.algorithm, settings.mode, settings.seed)


@dataclass(frozen=True)
class Sweep:
    """Every combination of these, for each seed."""

    specs: Sequence[SimulationSpec]  # one for each number of players
    epsilons: Sequence[float | None]
    algorithms: Sequence[AlgorithmName]
    modes: Sequence[Mode]
    shared: Settings  # all but its epsilon, seed, algorithm, mode and constants
    constants: ConstantsName | None

    def trials(
        self, seeds: Sequence[int], sites: Sequence[Sequence[Description]]
    ) -> Iterator[Trial]:
        """Seed by seed, so that an interrupted sweep is still a fair comparison."""
        populations = list(zip(self.specs, sites, strict=True))
        for seed, (unseeded, described), epsilon in product(seeds, populations, self.epsilons):
            shaped = unseeded.source
            if isinstance(shaped, Synthetic) and epsilon:
                shaped = replace(shaped, epsilon=epsilon)
            if isinstance(shaped, Tables):  # a cluster's workers have another working directory
                shaped = replace(
                    shaped, locations=[open_source(x).absolute() for x in shaped.locations]
                )
            spec = replace(unseeded, source=shaped, seed=seed)
            plain = replace(self.shared, epsilon=epsilon, seed=seed)
            for algorithm in self.algorithms:
                constants = self.constants if algorithm in FROM_THE_PAPER else None
                for mode in [Mode.PERSONALIZED] if algorithm is AlgorithmName.ALONE else self.modes:
                    settings = replace(plain, algorithm=algorithm, mode=mode, constants=constants)
                    yield Trial(len(described), algorithm, spec, settings)
            if able := sorted(site.name for site in described if _could_learn_alone(site, plain)):
                by_itself = replace(spec, only=able[seed % len(able)])
                yield Trial(len(described), ONE_SITE, by_itself, plain)


def _could_learn_alone(site: Description, settings: Settings) -> bool:
    classes = set(map(fold, site.outcome.names))
    has_cases = settings.positive is None or fold(settings.positive) in classes
    varies = len(classes) > 1 or not isinstance(site.outcome, Classes)
    return has_cases and varies and site.capacity >= _FEWEST_ALONE


def run_trial(trial: Trial, transport: Transport) -> Record:
    threadpool_limits(1)  # for good: trials that share a worker must not undo each other's limit
    result = simulate(trial.spec, trial.settings, transport, run_id="trial")
    if isinstance(result.failure, StoppedError):
        raise KeyboardInterrupt
    if result.failure:  # its bill is no measure of the algorithm
        raise CollabError(str(result.failure))
    return record_of(trial.key, result)


def record_of(key: Sequence[object], result: RunResult) -> Record:
    return {
        **dict(zip(KEY, key, strict=True)),
        "certified": result.certified,
        "false_certificate": _any_false(result, only_certified=True),
        "false_bound": _any_false(result, only_certified=False),
        **result.bill.as_dict(),
        **(
            {"labels": result.labels.total, "label_rounds": result.labels.rounds}
            if result.labels
            else {}
        ),
        "rounds": result.rounds,
        "attempts": sum(spend.claim in ("together", "chain") for spend in result.spends),
        "bytes": sum(charge.bytes for charge in result.charges),
        "model_sha256": result.predictor.sha256 if result.predictor else None,
        "sites": [
            {
                "site": site.name,
                "status": site.status,
                "error_bound": site.error_bound,
                "checked_error": _checked_error(site),
                "total": site.bill.total,
                **asdict(site.bill),
                **(_per_class(site, result.metrics) if result.settings.per_class else {}),
            }
            for site in result.sites
        ],
    }


def _per_class(site: SiteResult, metrics: Sequence[Metric]) -> Record:
    columns, checked = {}, site.true_rates or site.holdout_rates
    for metric in (metric for metric in metrics if metric.per_class):
        columns[f"{metric.name}_bound"] = site.bound(metric)
        columns[f"checked_{metric.name}"] = checked.get(metric)
    return columns


def _checked_error(site: SiteResult) -> float | None:
    return site.holdout_error if site.true_error is None else site.true_error


def _any_false(result: RunResult, *, only_certified: bool) -> bool | None:
    """None when there is neither a true error nor a holdout to check against."""
    if not any(site.true_rates or site.holdout_rates for site in result.sites):
        return None
    return any(
        rate > ((result.limits[metric] or bound) if only_certified else bound)
        for site in result.sites
        for metric, rate in (site.true_rates or site.holdout_rates).items()
        if (bound := site.bound(metric)) is not None
        and (site.status.is_success or not only_certified)
    )
