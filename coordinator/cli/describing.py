"""`collab-pac describe`, at running nodes or on local tables."""

from pathlib import Path

from collab_core.base.options import Given
from collab_core.cli.flags import flags, with_flags
from collab_core.cli.output import say, show, warn
from collab_core.run.listener import Listener
from coordinator.cli.local import Out, Tables
from coordinator.cli.saved_model import OF_TABLES
from coordinator.options.connection import Connection, NodeOptions
from coordinator.options.describing import DescribeOptions
from coordinator.options.settings import NO_INPUT_OPTIONS
from coordinator.options.sites import sites_to_test
from coordinator.options.study_file import with_study_file

_MOST_SHOWN = 20  # of the places where a site stands apart


@with_flags(
    "study",
    "node",
    "label",
    "site_column",
    given=flags(DescribeOptions),
    link=flags(NodeOptions),
    of_tables=[option for option in OF_TABLES if option.name not in NO_INPUT_OPTIONS],
)
def describe(
    *, tables: Tables = None, given: Given, link: Given, of_tables: Given, out: Out = None
) -> None:
    """Give each site's rows, gaps, means and shares: a study's Table 1. No row leaves."""
    # A study's --spend is for its runs, and would be far too much here.
    given = with_study_file({**given, **link}) | {"spend": given["spend"]}
    if tables:
        of_tables = {**of_tables, **{name: given.get(name) for name in NO_INPUT_OPTIONS}}
        given = {**given, **NO_INPUT_OPTIONS}
    asked = DescribeOptions.from_options(given)
    sites = sites_to_test(tables or [], given, link, of_tables, lambda: None)
    from coordinator.describe import files
    from coordinator.describe import sites as describing
    from coordinator.describe.figures import ROWS
    from coordinator.study.conduct import new_run_id
    from coordinator.study.folder import claimed

    folder, listener = out or Path("runs", new_run_id()), Listener(warn=warn, announce=say)
    with claimed(folder):
        if isinstance(sites, Connection):
            table = describing.of_nodes(sites, asked, listener)
        else:
            table = describing.of_tables(sites.tables(warn), of_tables, asked, listener)
        files.save(table, folder)
    show(f"{len(table.sites):,} site(s) have {table.in_all[ROWS].value:,.0f} rows.")
    apart = [its.words for its in table.apart] or ["No site stands far apart from the others."]
    if more := apart[_MOST_SHOWN:]:
        apart[_MOST_SHOWN:] = [f"The page has {len(more):,} more such differences."]
    for line in (*apart, *files.notes(table)):
        show(line)
    show(f"Saved in {folder}. Open {files.PAGE_FILE} there, or {files.CSV_FILE}.")
