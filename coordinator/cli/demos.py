"""The demos' tasks."""

from dataclasses import dataclass
from enum import StrEnum

from collab_core.learners.registry import LearnerName
from collab_core.simulation.spec import Flights, SimulationSpec, Synthetic, Wards
from coordinator.options.settings import Mode, Settings


class DemoName(StrEnum):
    HOSPITALS = "hospitals"
    BRANCHES = "branches"
    FLIGHTS = "flights"
    STAYS = "stays"
    SURVIVAL = "survival"
    MONITOR = "monitor"  # which is more than one run


@dataclass(frozen=True)
class Demo:
    """A ready-made simulation. Its seeds are replaced."""

    story: str
    spec: SimulationSpec
    settings: Settings


DEMOS = {
    DemoName.HOSPITALS: Demo(
        "Eight synthetic hospitals see different patients and want one diagnostic model.",
        SimulationSpec(Synthetic("hospitals", players=8), seed=0),
        Settings(epsilon=0.1, learner=LearnerName.LINEAR),
    ),
    DemoName.BRANCHES: Demo(
        "Twelve synthetic store branches, in two kinds of town, each want to know what will sell.",
        SimulationSpec(Synthetic("branches", players=12), seed=0),
        Settings(epsilon=0.1, learner=LearnerName.LINEAR, mode=Mode.PERSONALIZED),
    ),
    DemoName.STAYS: Demo(
        "Six synthetic hospitals want an interval for each patient's days in bed.",
        SimulationSpec(Wards("stays"), seed=0, holdout=0.25),
        Settings(coverage=0.9, learner=LearnerName.TREES),
    ),
    DemoName.SURVIVAL: Demo(
        "Six synthetic hospitals want the risk of death within a year, and lose some people.",
        SimulationSpec(Wards("survival"), seed=0, holdout=0.25),
        Settings(epsilon=0.3, horizon=365, best=True, learner=LearnerName.LINEAR),
    ),
    DemoName.FLIGHTS: Demo(
        "Eleven airlines want one model of which departures from New York will arrive late.\n"
        "Real data: nycflights13 (H. Wickham; US Bureau of Transportation Statistics).",
        SimulationSpec(Flights(), seed=0, holdout=0.25),
        Settings(epsilon=0.2, learner=LearnerName.TREES),
    ),
}
