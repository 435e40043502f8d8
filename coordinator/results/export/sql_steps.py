"""A long computation as a chain of common table expressions, each within the databases' limits."""

from collections.abc import Collection, Mapping, Sequence

from collab_core.base.errors import InputError

_MAX_COLUMNS = 1_664  # PostgreSQL's; SQLite allows 2,000
_TERMS_A_STEP = 400  # SQLite nests an expression 1,000 deep, and each term is a level

# It drops no row. It keeps both databases from pasting a step's expressions into each of their
# uses. As a subquery, it also lowers PostgreSQL's estimate of the cost, which otherwise starts a
# JIT compilation that takes far longer than the query.
_FENCE = "LIMIT (SELECT 9223372036854775807) OFFSET 0"


class Steps:
    """Each step has the columns of the one before, with some added, replaced or dropped."""

    def __init__(self, table: str, columns: Mapping[str, str]) -> None:
        self._steps: list[str] = []
        self._source = table
        self._columns: list[str] = []
        self.add(columns)

    def add(self, columns: Mapping[str, str], drop: Collection[str] = ()) -> None:
        selected = {name: name for name in self._columns if name not in drop} | dict(columns)
        if len(selected) > _MAX_COLUMNS:
            raise InputError(
                f"The model's columns and classes need {len(selected):,} columns at once, and "
                f"PostgreSQL allows {_MAX_COLUMNS:,}. Use --format onnx."
            )
        carried = ", ".join(name for name in selected if name not in columns)
        computed = [f"{expression} AS {name}" for name, expression in columns.items()]
        listed = ",\n    ".join(filter(None, [carried, *computed]))
        step = f"collab_pac_step_{len(self._steps) + 1}"
        self._steps.append(f"{step} AS (\n  SELECT {listed}\n  FROM {self._source} {_FENCE})")
        self._source, self._columns = step, list(selected)

    def add_sums(self, sums: Mapping[str, Sequence[str]], drop: Collection[str] = ()) -> None:
        """Terms are added strictly in order, since rounding can decide a tie."""
        starts = range(0, max(map(len, sums.values())), _TERMS_A_STEP)
        for start in starts:
            columns = {}
            for name, terms in sums.items():
                if part := terms[start : start + _TERMS_A_STEP]:
                    columns[name] = "\n      + ".join([name, *part] if start else part)
            self.add(columns, drop if start == starts[-1] else ())

    def subquery(self) -> str:
        steps = ",\n".join(self._steps)
        return f"(WITH\n{steps}\nSELECT * FROM {self._source})"
