"""Sites named after their files."""

from pathlib import Path


def name_after(path: Path) -> str:
    """north.csv.gz is north."""
    return Path(path.name.removesuffix(".gz")).stem
