"""The demos' tasks."""

from dataclasses import dataclass
from enum import StrEnum

from collab_core.learners.registry import LearnerName
from collab_core.simulation.spec import Flights, SimulationSpec, Synthetic
from coordinator.options.settings import Mode, Settings


class DemoName(StrEnum):
    HOSPITALS = "hospitals"
    BRANCHES = "branches"
    FLIGHTS = "flights"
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
    DemoName.FLIGHTS: Demo(
        "Eleven airlines want one model of which departures from New York will arrive late.\n"
        "Real data: nycflights13 (H. Wickham; US Bureau of Transportation Statistics).",
        SimulationSpec(Flights(), seed=0, holdout=0.25),
        Settings(epsilon=0.2, learner=LearnerName.TREES),
    ),
}
