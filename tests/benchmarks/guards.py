"""How often a guard touches an honest synthetic table: `python -m tests.benchmarks.guards`.

Prints the table of false alarms in docs/figures.md.
"""

import argparse

from tests.benchmarks.runs import over_seeds, print_heading, print_row
from tests.tables.honest import GUARDS, KINDS, alarms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200, help="of each kind")
    parser.add_argument("--seed", type=int, default=1_001, help="the first; tune on others")
    arguments = parser.parse_args()
    print_heading("tables", *GUARDS)
    for kind in KINDS:
        found = over_seeds(alarms, range(arguments.seed, arguments.seed + arguments.tables), kind)
        print_row(kind, *(sum(guard in its for its in found) for guard in GUARDS))


if __name__ == "__main__":
    main()
