"""What leaves a site, in words for its owner."""

from collab_core.protocol.policy import Share

ALWAYS_LEAVES = (
    "At every share level these leave: the site's name, its row count, its classes, the names, "
    "kinds and formats of the columns that are not kept back, how many rows were set aside and "
    "why, and counts of a model's mistakes."
)
CODEBOOK_LEAVES = "What the codebook says of the columns that are used leaves too."
WHAT_LEAVES = {
    Share.ROWS: "any row that is asked for leaves too, with every column that is not kept back.",
    Share.SUMMARIES: "no row leaves, but sums over rows do, and the names of common categories.",
    Share.COUNTS: "no row and no sum leaves.",
}
