"""The commands that talk to running nodes."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from collab_core.cli.output import say, warn, with_options
from collab_core.run.listener import Listener
from coordinator.cli import options
from coordinator.cli.options import Given
from coordinator.options.connection import Connection
from coordinator.options.settings import CERTIFY, Settings
from coordinator.options.study_file import with_study_file

_PREFLIGHT_SECONDS = 10


@with_options(targets=options.targets, method=options.method, link=options.link)
def run(
    *,
    epsilon: options.Epsilon = None,
    targets: Given,
    method: Given,
    link: Given,
    fresh: options.Fresh = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    out: options.Out = None,
    resume: Annotated[
        Path | None, Option(metavar="DIR", help="Go on with the unfinished run in this folder.")
    ] = None,
) -> None:
    """Learn across nodes that are already running."""
    asked = {"epsilon": epsilon, "fresh": fresh, "budget": budget, "seed": seed} | targets | method
    if resume:
        options.reject("cannot change in a resumed run", options.as_flags(asked | {"out": out}))
        from coordinator.cli import actions

        raise Exit(actions.resume(resume, with_study_file(link)))
    given = with_study_file(asked | link)
    connection, settings = Connection.from_options(given), Settings.from_options(given)
    from coordinator.cli import actions
    from coordinator.run.preparation import Overrides

    raise Exit(actions.run(connection, settings, Overrides(), out))


@with_options(targets=options.targets, link=options.link)
def certify(
    *,
    folder: Annotated[Path, Argument(help="A run's folder, or a saved model's.")],
    epsilon: options.Epsilon = None,
    targets: Given,
    link: Given,
    budget: options.Budget = None,
    out: options.Out = None,
) -> None:
    """Test a saved model on rows that no run has touched. With no target, bound its error."""
    given = with_study_file({"epsilon": epsilon, "budget": budget} | targets | link)
    connection = Connection.from_options(given)
    from coordinator.cli import actions
    from coordinator.results import folder as run_folder
    from coordinator.results.predictor import Predictor
    from coordinator.run.preparation import Overrides

    method = Overrides(
        under_test=Predictor.load(folder), trained_in=run_folder.run_that_trained(folder)
    )
    settings = method.settings_to_certify(given)
    if not settings.targets and settings.budget is None:
        warn("With no target and no --budget, this uses up every untouched row.")
    raise Exit(actions.run(connection, settings, method, out))


@with_options(targets=options.targets, method=options.method, link=options.link)
def preflight(
    *,
    epsilon: options.Epsilon = None,
    targets: Given,
    method: Given,
    link: Given,
    fresh: options.Fresh = None,
) -> None:
    """Say whether each site is reachable and suits the study, without touching a row."""
    given = with_study_file({"epsilon": epsilon, "fresh": fresh} | targets | method | link)
    connection = Connection.from_options(given | {"timeout": link["timeout"] or _PREFLIGHT_SECONDS})
    has_target = given.keys() & {"epsilon", "max_miss_rate", "max_false_alarm_rate"}
    fixed = {} if has_target else {"algorithm": CERTIFY, "constants": None}  # which needs none
    from coordinator.cli import preflight as check

    listener = Listener(warn=warn, announce=say)
    raise Exit(check.preflight(connection, Settings.from_options(given, **fixed), listener))
