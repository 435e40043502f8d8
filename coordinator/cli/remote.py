"""The commands that talk to running nodes."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from collab_core.base.options import Given, reject
from collab_core.cli.flags import flags, with_flags
from collab_core.cli.output import say, warn
from collab_core.outcomes.metrics import METRICS
from collab_core.run.listener import Listener
from coordinator.cli.local import Out
from coordinator.options.connection import Connection, NodeOptions
from coordinator.options.settings import CERTIFY, Settings
from coordinator.options.study_file import with_study_file

_PREFLIGHT_SECONDS = 10


@with_flags(
    "study",
    "node",
    "epsilon",
    "best",
    "mode",
    "draft",
    asked=flags(Settings),
    link=flags(NodeOptions),
)
def run(
    *,
    asked: Given,
    link: Given,
    out: Out = None,
    resume: Annotated[
        Path | None, Option(metavar="DIR", help="Go on with the unfinished run in this folder.")
    ] = None,
) -> None:
    """Learn across nodes that are already running."""
    if resume:
        reject("cannot change in a resumed run", {**asked, "out": out})
        from coordinator.cli import actions

        raise Exit(actions.resume(resume, with_study_file(link)))
    if asked["draft"]:
        reject("cannot go with --draft, which certifies nothing", {"fresh": asked["fresh"]})
    given = with_study_file({**asked, **link})
    connection, settings = Connection.from_options(given), Settings.from_options(given)
    from coordinator.cli import actions

    raise Exit(actions.run(connection, settings, out))


@with_flags(
    "study",
    "node",
    "epsilon",
    given=flags(Settings, without=["budget", "seed", "replaces", "title"]) + flags(NodeOptions),
)
def preflight(*, given: Given) -> None:
    """Say whether each site is reachable and suits the study, without touching a row."""
    given = with_study_file(given) | {"timeout": given["timeout"] or _PREFLIGHT_SECONDS}
    connection = Connection.from_options(given)
    aims = ("best", "coverage", "leave_site_out", *(metric.option for metric in METRICS))
    needs_none: Given = {"algorithm": CERTIFY, "constants": None, "penalty": None, "reference": {}}
    fixed = {} if any(map(given.get, aims)) else needs_none
    from coordinator.cli.preflight import check_sites

    listener = Listener(warn=warn, announce=say)
    raise Exit(check_sites(connection, Settings.from_options(given, **fixed), listener))
