"""What leaves a site, in words for its owner and for a report."""

from collab_core.protocol.policy import Privacy, Share

ALWAYS_LEAVES = (
    "At every share level these leave: the site's name, its row count, its classes, the names, "
    "kinds and formats of the columns that are not kept back, how many rows were set aside and "
    "why, and counts of a model's mistakes."
)
CODEBOOK_LEAVES = "What the codebook says of the columns that are used leaves too."
LABELS_NOT_COVERED = (
    "The noise does not hide whether a row came with a label, was impossible to label or was "
    "corrected."
)
_WHAT_LEAVES = {
    Share.ROWS: "any row that is asked for is sent, with every column that is not kept back.",
    Share.TREES: "no row is sent. Summaries are, and also tree shapes and sums over their leaves.",
    Share.SUMMARIES: "no row is sent. Sums over batches are, and the names of common categories.",
    Share.COUNTS: "no row and no sum is sent.",
}
_RECOVERABLE = {
    Share.ROWS: "Every row that left.",
    Share.TREES: "As from summaries. Shapes and leaf sums say more, and rows have been rebuilt "
    "from other systems' boosting.",
    Share.SUMMARIES: "Small two-way counts, and facts about an outlier or a row near the model's "
    "boundary. A hostile coordinator could single out a row.",
    Share.COUNTS: "A test's small counts, and after --recalibrate, each class's count in bins of "
    "risk. A hostile coordinator could single out a row.",
}


def what_leaves(share: Share, privacy: Privacy | None = None) -> str:
    if privacy:
        return f"only counts{' and sums over leaves' if share.sums else ''} are sent, with noise."
    return _WHAT_LEAVES[share]


def what_is_recoverable(share: Share, privacy: Privacy | None, *, leaks_rows: bool) -> str:
    if leaks_rows:
        return "Whole rows with their labels, because its node is from 0.3 or earlier."
    return "No more than the budget allows." if privacy else _RECOVERABLE[share]


def what_is_proved(privacy: Privacy | None, *, drafted: bool, on_demand: bool) -> str:
    if privacy is None:
        return "Nothing: floors are not differential privacy."
    budget = f"dp-epsilon {privacy.dp_epsilon:g} and dp-delta {privacy.dp_delta:g}"
    if drafted:
        return f"Nothing: the noise was for {budget}, but the codebook was drafted from the table."
    proved = f"Differential privacy for each row or person, at {budget}, against any coordinator."
    return f"{proved} {LABELS_NOT_COVERED}" if on_demand else proved
