"""Finding a column that is a copy of the label, and so would not be known when it is predicted."""

import numpy as np

from collab_core.data.rows import MISSING_CODE, Bools, Coded, Floats, Ints, Measured
from collab_core.tables.people.guards import FEW_VALUES

# A column is a copy if it leaves so little of the mistakes of always guessing. A gap seldom has an
# honest reason to foretell the label, and dates of death are never all recorded.
_BY_VALUES, _BY_GAPS = 0.02, 0.15
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 50, 10  # with fewer, an honest column could be right by luck


def copies_the_label(column: Floats | Coded, labels: Coded, sites: Ints) -> bool:
    """Over all the sites, or at one of them, as its own node would judge."""
    if isinstance(labels, Measured) and _equals(column, labels.amounts):
        return True
    if isinstance(column, Coded):
        codes, is_gap = column.codes - MISSING_CODE, column.codes == MISSING_CODE
    else:
        codes, is_gap = np.unique(column, return_inverse=True)[1], np.isnan(column)
    # A measurement that decides the label at some cut is only a strong predictor.
    has_kinds = isinstance(column, Coded) or (
        codes.max() <= FEW_VALUES and not _is_a_scale(codes[~is_gap], labels.codes[~is_gap])
    )
    # In a column of many values, 0 days or the cause "none" can stand where a gap would.
    is_fine, is_commonest = codes.max() > FEW_VALUES, codes == np.bincount(codes).argmax()

    def copies_at(rows: Ints) -> bool:
        classes = labels.codes[rows]
        filled = ~is_gap[rows]
        return len(rows) >= _FEWEST_ROWS and (
            _marks_a_class(is_gap[rows], classes, _BY_GAPS)
            or (is_fine and _marks_a_class(is_commonest[rows], classes, _BY_VALUES))
            or (
                has_kinds
                and 2 * filled.sum() > len(rows)
                and _tells_the_class(codes[rows][filled], classes[filled])
            )
        )

    labelled = np.flatnonzero(labels.codes != MISSING_CODE)
    in_order = labelled[np.argsort(sites[labelled], kind="stable")]
    by_site = np.split(in_order, np.flatnonzero(np.diff(sites[in_order])) + 1)
    return copies_at(labelled) or (len(by_site) > 1 and any(map(copies_at, by_site)))


def _equals(column: Floats | Coded, amounts: Floats) -> bool:
    known = ~np.isnan(amounts)
    if isinstance(column, Coded) or known.sum() < _FEWEST_ROWS:
        return False
    by_guessing = np.count_nonzero(amounts[known] != np.median(amounts[known]))
    mistakes = np.count_nonzero(~np.isclose(column[known], amounts[known]))
    return bool(by_guessing >= _FEWEST_OF_A_CLASS and mistakes <= _BY_VALUES * by_guessing)


def _is_a_scale(codes: Ints, classes: Ints) -> bool:
    """Whether the usual class changes at one cut, with several values on each side of it."""
    codes, classes = codes[classes != MISSING_CODE], classes[classes != MISSING_CODE]
    usual = [np.bincount(classes[codes == code]).argmax() for code in np.unique(codes)]
    cuts = np.flatnonzero(np.diff(usual))
    return bool(len(cuts) == 1 and 0 < cuts[0] < len(usual) - 2)


def _marks_a_class(is_marked: Bools, classes: Ints, leeway: float) -> bool:
    """Whether the marked rows, or the others, are those of one class."""
    sizes = np.bincount(classes)
    marked = np.bincount(classes[is_marked], minlength=len(sizes))
    differing = sizes + marked.sum() - 2 * marked
    mistakes = np.minimum(differing, len(classes) - differing)
    by_guessing = np.minimum(sizes, len(classes) - sizes)
    return bool(((by_guessing >= _FEWEST_OF_A_CLASS) & (mistakes <= leeway * by_guessing)).any())


def _tells_the_class(codes: Ints, classes: Ints) -> bool:
    width = int(classes.max()) + 1
    cells, counts = np.unique(codes.astype(np.int64) * width + classes, return_counts=True)
    right = np.zeros(int(codes.max()) + 1, dtype=np.int64)
    np.maximum.at(right, cells // width, counts)
    mistakes = len(classes) - right[right > 1].sum()  # a value's only row is right by itself
    by_guessing = len(classes) - np.bincount(classes).max()
    return bool(by_guessing >= _FEWEST_OF_A_CLASS and mistakes <= _BY_VALUES * by_guessing)
