"""The rows of delimited text in one step, where checking each line would find nothing to do."""

import re
from collections.abc import Sequence

import polars as pl

from collab_core.tables.sheet import check_size


def plain_rows(
    source: str, text: str, separator: str, first_line: int, header: Sequence[str], names: list[str]
) -> pl.DataFrame | None:
    """None unless every line from `first_line` on is a full row with nothing quoted or padded."""
    start = 0
    for _ in range(first_line - 1):
        start = text.find("\n", start) + 1 or len(text)
    body = "\n" + text[start:].rstrip("\n") + "\n"
    special = ('"', f"{separator} ", "\n ", f"\n{separator.join(header)}\n")
    if len(header) == 1 or separator == " " or any(sign in body for sign in special):
        return None
    if re.search(rf"\n[\s{separator}]*\n", body):
        return None
    content = body[1:].encode()
    del body
    shape = content.translate(None, bytes(set(range(256)) - {ord(separator), ord("\n")}))
    row, rows = (separator * (len(header) - 1) + "\n").encode(), shape.count(b"\n")
    if len(shape) != len(row) * rows or shape.count(row) != rows:
        return None
    check_size(source, rows, len(header))
    schema = dict.fromkeys(names, pl.String)
    return pl.read_csv(content, has_header=False, separator=separator, schema=schema)
