"""What nodes say of their tables, in words."""

from collab_core.data.traits import Caveat

MERGED_CLASSES = "merged_classes"  # the coordinator's own finding
DECLARED = {Caveat.ID_OVERRULED, Caveat.NEW_PEOPLE, Caveat.VOUCHED}
_WORDS: dict[str, str] = {
    Caveat.NO_LABEL: "{rows} had no label and were set aside, so the claim is about labelled rows.",
    Caveat.MARKED_LABEL: "{rows} were set aside because a --missing marker matched their label. "
    "If that was a class, the claim leaves it out.",
    Caveat.NO_DAY: "{rows} had no date and were set aside, so the claim is about rows with one.",
    Caveat.BAD_EXPORT: "Its latest export could not be used, so it serves an earlier one. The node "
    "has told its owner why.",
    Caveat.CAPTION: "{rows} under the header described the columns, and were set aside.",
    Caveat.NO_ID: "{rows} had no id and were set aside, so the claim is about people with one.",
    Caveat.REPEATED_ID: "{rows} repeated a person's id and were set aside.",
    Caveat.GUESSED_ID: "A column looked like a person's id. One row a person was used, and "
    "{rows} were set aside.",
    Caveat.ID_OVERRULED: "Assumed, not checked: the rows are independent, as the owner says, "
    "though some look like one person's.",
    Caveat.COPIES: "{rows} were exact copies of others, and were set aside.",
    Caveat.CODE_AS_CLASS: "{rows} have a label that looks like a code for a gap, yet counts as a "
    "class.",
    Caveat.DRAFTED: "The codebook is still marked as drafted from a table. The noise does not hide "
    "what it says.",
    Caveat.FORFEITED: "Some rows that runs had used left the table, and that export's new rows may "
    "be the same people. They are left out, so the claim is about the other rows.",
    Caveat.NEW_PEOPLE: "Assumed, not checked: nobody in a table that the owner served with "
    "--new-people was in an earlier one.",
    Caveat.CANNOT_TELL: "The table has changed so that its untouched rows would be no fair sample, "
    "and all count as touched. The node has told its owner what to do.",
    Caveat.RESTORED: "The ledger was restored from a backup, so the rows that it had then count as "
    "touched and spent. The node has told its owner what to do.",
    Caveat.VOUCHED: "Assumed, not checked: the ledger was restored from a backup, and no run was "
    "made after that backup, as the owner says.",
    MERGED_CLASSES: "Classes that differ only in letter case were merged. --match-case keeps them "
    "apart.",
}


def caveat_text(caveat: str, rows: int) -> str:
    """A node gives 0 for a count that it does not tell."""
    words = _WORDS.get(caveat, "The node has a warning that this collab-pac cannot show.")
    text = words.format(rows=f"{rows:,} rows" if rows else "some rows")
    return text[0].upper() + text[1:]
