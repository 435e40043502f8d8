"""How often a guard touches an honest table: `python -m tests.benchmarks.guards [DATA_FOLDER]`.

Prints the table of false alarms in docs/figures.md.
"""

import argparse
from pathlib import Path

import polars as pl

from collab_core.tables.labelled import labelled
from tests.benchmarks.runs import over_seeds, print_heading, print_row
from tests.support import read_table
from tests.tables.honest import GUARDS, KINDS, alarms

MOST_CLASSES = 30  # a label with more is a measurement


def real_tables(data):
    """As one table, and as each site would read its own."""
    print_heading("table", "sites", "exact copies", "kept back")
    for path in sorted(data.glob("*.csv.gz")):
        whole = pl.read_csv(path, infer_schema=False)
        if whole["label"].n_unique() > MOST_CLASSES:
            continue
        readings = [labelled(read_table(whole)[0], "label", "site")]
        for table in whole.partition_by("site", include_key=False):
            readings.append(labelled(read_table(table)[0], "label"))
        unused = {name for reading in readings for name in reading.unused} - {"site"}
        copies = len(readings[0].kept) - len(readings[0].chosen)
        print_row(path.name, len(readings) - 1, copies, ", ".join(sorted(unused)) or "none")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200, help="of each kind")
    parser.add_argument("--seed", type=int, default=1_001, help="the first; tune on others")
    parser.add_argument("data", type=Path, nargs="?")
    arguments = parser.parse_args()
    if arguments.data:
        real_tables(arguments.data)
    print_heading("tables", *GUARDS)
    for kind in KINDS:
        found = over_seeds(alarms, range(arguments.seed, arguments.seed + arguments.tables), kind)
        print_row(kind, *(sum(guard in its for its in found) for guard in GUARDS))


if __name__ == "__main__":
    main()
