"""The site as one more column, so that one fit can serve sites that differ.

Every site adds it to its own rows when it sums them. No saved model reads it.
"""

import numpy as np

from collab_core.base.spelling import fold
from collab_core.data.rows import Coded, Features, Rows

SITE = "\0site"  # a name that no table's column can have


def level_of(site: str) -> str:
    """It is the same in any letter case, and is never taken for a number or a truth value."""
    return f"at {fold(site)}"


def with_site(rows: Rows, site: str) -> Rows:
    features, column = rows.features, Coded((level_of(site),), np.zeros(len(rows), np.int32))
    columns = {**features.categorical, SITE: column}
    return Rows(Features(features.numeric, features.numbers, columns), rows.labels)
