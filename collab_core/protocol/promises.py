"""What leaves a site, in words for its owner and for a report."""

from collab_core.protocol.policy import ShareLevel

ALWAYS_LEAVES = (
    "At every share level these leave: the site's name, its row count, how many rows had no label, "
    "how many each export added, and the names, kinds and formats of the columns that are not kept "
    "back. With a time column, so does the number of rows on each day."
)
CODEBOOK_LEAVES = "What the codebook says of the columns that are used leaves too."
LABELS_NOT_COVERED = (
    "The noise does not hide whether a row came with a label, was impossible to label or was "
    "corrected."
)
ONLY_SINCE = (
    "the ledger has also answered without noise, so the promise covers only what left with it."
)
EXACT_SUMS_LEAK = "From exact sums, a coordinator can work out people's labels, and whole rows."
_WHAT_LEAVES = {
    ShareLevel.ROWS: (
        "any row that is asked for is sent, with every column that is not kept back, and so are "
        "the layout, and exact counts and column totals over the other rows"
    ),
    ShareLevel.TREES: (
        "the layout, counts of a model's mistakes, and sums for columns, linear models and trees"
    ),
    ShareLevel.SUMMARIES: (
        "the layout, counts of a model's mistakes, and sums for columns and linear models"
    ),
    ShareLevel.COUNTS: "the layout, and counts of a model's mistakes and of odd cells",
}


def what_leaves(share: ShareLevel, *, noisy: bool) -> str:
    if share is ShareLevel.ROWS:
        return f"{_WHAT_LEAVES[share]}."
    noise = "Every count and sum has noise" if noisy else "They have no noise"
    return f"no row is sent, only {_WHAT_LEAVES[share]}. {noise}."


def what_is_recoverable(share: ShareLevel, *, noisy: bool) -> str:
    if share is ShareLevel.ROWS:
        return "Every row that left."
    if noisy:
        return "No more than the layout shows, and the budget allows."
    return "Single people's labels." if share is ShareLevel.COUNTS else EXACT_SUMS_LEAK


def the_promise(dp_epsilon: float, dp_delta: float) -> str:
    return (
        f"Given the layout, all that leaves is differentially private for each row or person, at "
        f"dp-epsilon {dp_epsilon:g} and dp-delta {dp_delta:g}, over the life of the ledger and "
        "against any coordinator."
    )
