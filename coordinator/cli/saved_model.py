"""The commands that test or watch a saved model, at running nodes or on local tables."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from collab_core.base.options import Given
from collab_core.cli.flags import flags, with_flags
from collab_core.outcomes.numbers import Numbers
from collab_core.simulation.spec import SimulationSpec, SiteOptions
from collab_core.tables.options import LabelKind, ReadOptions
from coordinator.cli.local import Out, Tables
from coordinator.options.connection import Connection, NodeOptions
from coordinator.options.monitoring import MonitorOptions
from coordinator.options.settings import CertifyOptions
from coordinator.options.sites import SourceOptions, sites_to_test
from coordinator.options.study_file import with_study_file

_Folder = Annotated[Path, Argument(help="A run's folder, or a saved model's.")]
OF_TABLES = [
    *flags(SourceOptions, without=["synthetic"]),
    *flags(SiteOptions, without=["holdout", "label_on_demand"]),
    *flags(ReadOptions, without=["codebook"]),
]


@with_flags(
    "study",
    "node",
    "epsilon",
    "unseen",
    "budget",
    given=flags(CertifyOptions),
    link=flags(NodeOptions),
    of_tables=OF_TABLES,
)
def certify(
    *,
    folder: _Folder,
    tables: Tables = None,
    given: Given,
    link: Given,
    of_tables: Given,
    out: Out = None,
) -> None:
    """Test a saved model on rows that no run has touched. With no target, only bound it."""
    given = with_study_file({**given, **link})
    from coordinator.cli import actions

    raise Exit(actions.certify(_sites(folder, tables, given, link, of_tables), folder, given, out))


@with_flags(
    "study",
    "node",
    "site_column",
    "time_column",
    "unseen",
    given=[
        *flags(MonitorOptions),
        *flags(
            CertifyOptions,
            without=["subgroup", "budget", "recalibrate", "since", "tolerance", "horizon", "title"],
        ),
    ],
    link=flags(NodeOptions),
    of_tables=OF_TABLES,
)
def monitor(
    *, folder: _Folder, tables: Tables = None, given: Given, link: Given, of_tables: Given
) -> None:
    """Check the rows that have come since a model's certificate. It is safe to run every night."""
    from_file = with_study_file(link)
    sites = _sites(folder, tables, from_file, link, of_tables)
    from coordinator.cli import monitoring
    from coordinator.monitor.nightly import options_for
    from coordinator.monitor.repairs import Whereabouts

    whereabouts = Whereabouts.of(sites, {**link, **of_tables})
    raise Exit(monitoring.watch(folder, sites, options_for(from_file, given), whereabouts))


def _sites(
    folder: Path, tables: list[str] | None, given: Given, link: Given, of_tables: Given
) -> Connection | SimulationSpec:
    from coordinator.study.folder import open_model

    if tables and isinstance(open_model(folder)[0].outcome, Numbers):
        of_tables = {**of_tables, "outcome": of_tables["outcome"] or LabelKind.NUMBER}
    return sites_to_test(tables or [], given, link, of_tables, lambda: open_model(folder)[1].label)
