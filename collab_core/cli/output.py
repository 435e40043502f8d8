"""Results on stdout, and everything else on stderr."""

import sys


def printable(text: str) -> str:
    """Tables and peers supply some of our text, so control codes are shown and not obeyed."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def show(result: str) -> None:
    print(printable(result), flush=True)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"Warning: {message}")
