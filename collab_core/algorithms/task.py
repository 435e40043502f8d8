"""What every algorithm is given, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from collab_core.algorithms.subgroups import SubgroupColumn
from collab_core.certify.certifier import Certifier
from collab_core.learners.groups.training import Fitted, Training, models_of
from collab_core.learners.learner import Learner
from collab_core.learners.logistic.coefficients import Coefficients
from collab_core.models.model import Model
from collab_core.outcomes.metrics import Metric
from collab_core.stats.agreement import Agreement
from collab_core.stats.survival import Survival
from collab_core.stats.validation import RiskHistogram, Validation


@dataclass(frozen=True, kw_only=True)
class Task(Training):
    """All that an algorithm has: what training needs, and what it takes to make claims."""

    certifier: Certifier
    subgroups: Sequence[SubgroupColumn] = ()
    announce: Callable[[str], None] = lambda _: None  # tells the user something
    rivals: Mapping[str, Learner] = field(default_factory=dict)  # that --best may choose instead
    # How to get each site's latest model with no more queries, in case the run is cut short.
    so_far: dict[str, Callable[[], Fitted]] = field(default_factory=dict)

    def keep(self, fitted: Mapping[str, Fitted]) -> None:
        self.so_far.update({site: partial(fitted.__getitem__, site) for site in fitted})


@dataclass(frozen=True)
class Advice:
    """Estimates of why a run fell short and what would help. None of it is guaranteed."""

    rows_needed: Mapping[str, int] = field(default_factory=dict)  # for tables that are too small
    # Where it is positive rows that are too few: about how many there are, and are needed.
    positives_needed: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    epsilon: float | None = None
    more_budget: bool = False
    personalize: bool = False
    capped: Sequence[str] = ()  # sites at which the run met a cap of the owner's
    noisy: Sequence[str] = ()  # sites whose noise blurred the model more than chance did
    untried: Sequence[str] = ()  # learners that --best had no queries left for
    # The rows that a subgroup would need, by site and subgroup.
    small_subgroups: Mapping[tuple[str, str], int] = field(default_factory=dict)


@dataclass(frozen=True)
class SiteValidation:
    """How the model did on a site's test rows, and one from its rows alone, or why not."""

    joint: Validation | Agreement | Survival | str
    own: Validation | Agreement | Survival | str = ""
    histogram: RiskHistogram | None = None  # which counts in pooled figures, whatever its classes


@dataclass(frozen=True, order=True)
class OneAnswer:
    """The only one that a model was seen to give."""

    label: str
    is_sure: bool  # or else there were too few rows left to look at


@dataclass(frozen=True)
class Withheld:
    """Why sites that passed their tests get no certificate. Their bounds hold all the same."""

    one_answer: Mapping[str, OneAnswer] = field(default_factory=dict)
    # By site and subgroup: untested rows that were not shown to be few, with their likely share.
    other_rows: Mapping[tuple[str, str], float] = field(default_factory=dict)

    def reason_at(self, site: str) -> str | None:
        if site in self.one_answer:
            return "one_answer"
        return "other_rows" if any(its == site for its, _ in self.other_rows) else None


@dataclass(frozen=True)
class Conclusion:
    """A model for every site. It is certified where the certifier says so, unless `withheld`."""

    fitted: Mapping[str, Fitted]
    advice: Advice = field(default_factory=Advice)
    validated: Mapping[str, SiteValidation] = field(default_factory=dict)
    learner: str | None = None  # if the algorithm chose it
    withheld: Withheld = field(default_factory=Withheld)
    estimated: Mapping[str, Mapping[Metric, float]] = field(default_factory=dict)  # by a draft
    left_out: Mapping[str, SiteValidation] = field(default_factory=dict)  # of a model without it
    coefficients: Coefficients | None = None

    @property
    def models(self) -> dict[str, Model]:
        return models_of(self.fitted)
