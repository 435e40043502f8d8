"""What became of each site's rows, from its file to the run's test."""

from collab_core.data.traits import Caveat
from coordinator.results.result import RunResult, SiteResult

_EXCLUSIONS = {
    Caveat.CAPTION: "captions",
    Caveat.NO_LABEL: "no label",
    Caveat.MARKED_LABEL: "label marked as missing",
    Caveat.NO_DAY: "no date",
    Caveat.NO_ID: "no id",
    Caveat.COPIES: "exact copies",
    Caveat.REPEATED_ID: "a person's other rows",
    Caveat.GUESSED_ID: "other rows of a guessed id",
}
_Step = tuple[str, list[int | None]]  # a heading, and each site's rows, or None if it does not tell


def flow_of(result: RunResult) -> list[_Step]:
    """The steps after the first add up to it. Those that no site has are left out."""
    if not all(site.usage and site.usage.stock for site in result.sites):
        return []
    each = [_steps(site) for site in result.sites]
    steps = [(heading, [its[heading] for its in each]) for heading in each[0]]
    return [(heading, rows) for heading, rows in steps if set(rows) != {0}]


def _steps(site: SiteResult) -> dict[str, int | None]:
    assert site.usage is not None
    assert site.usage.stock is not None
    stock, bill = site.usage.stock, site.bill
    excluded = {
        words: site.caveats[caveat] or None if caveat in site.caveats else 0
        for caveat, words in _EXCLUSIONS.items()
    }
    others = max(0, stock.rows - bill.total - stock.reserve)
    untouched = min(others, stock.untouched)
    return {
        "rows": stock.rows + site.held_out + sum(filter(None, excluded.values())),
        **{f"excluded: {words}": rows for words, rows in excluded.items()},
        "held out": site.held_out,
        "kept in reserve": stock.reserve,
        "used by earlier runs, or written off": others - untouched,
        "untouched": untouched,
        "trained": bill.train,
        "only tested": bill.test,
    }
