"""Whether some sites can take part in one study, judged before any row is touched."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from collab_core._data import MAX_CLASSES, Kind
from collab_core._errors import InputError, listing
from collab_core._queries import Description


def check_roster(sites: Sequence[Description]) -> list[str]:
    """Raise on sites that cannot learn together. Return warnings about those that can."""
    repeated = [name for name, count in Counter(site.name for site in sites).items() if count > 1]
    if repeated:
        raise InputError(
            f"More than one node is named {listing(map(repr, repeated))}. "
            "List each node once, and give each its own --name."
        )
    if disagreements := list(_column_disagreements(sites)):
        shown = disagreements[:20] + ["..."] * (len(disagreements) > 20)
        raise InputError(
            "The sites' columns disagree:\n"
            + "".join(f"  - {line}\n" for line in shown)
            + "Rename, drop or correct these columns so that every table has the same ones."
        )
    return _check_classes(sites)


def _column_disagreements(sites: Sequence[Description]) -> Iterator[str]:
    for column in sorted({column for site in sites for column in site.columns}):
        where: defaultdict[str, list[str]] = defaultdict(list)
        for site in sites:
            where[site.columns.get(column, "absent")].append(site.name)
        if "absent" in where or (Kind.NUMERIC in where and Kind.CATEGORICAL in where):
            kinds = "; ".join(f"{kind} at {listing(names)}" for kind, names in where.items())
            yield f"{column!r} is {kinds}"


def _check_classes(sites: Sequence[Description]) -> list[str]:
    classes = {label for site in sites for label in site.classes}
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The sites have {len(classes):,} label values, and the limit is {MAX_CLASSES:,}. "
            "Choose a --label that holds classes, not measurements."
        )
    if len(classes) == 1:
        raise InputError(
            f"Every row has the label {min(classes)!r}, so there is nothing to learn. "
            "Check --label."
        )
    spellings = Counter(label.casefold() for label in classes)
    twins = {label for label in classes if spellings[label.casefold()] > 1}
    if twins and not any(twins <= set(site.classes) for site in sites):
        raise InputError(
            f"The sites' labels differ in letter case: {listing(map(repr, sorted(twins)))}. "
            "Spell the classes the same way at every site."
        )
    linked = _linked_to_first(sites)
    # Sites of one class each share no value either, yet there is no spelling to correct.
    if len(linked) < len(sites) and any(len(site.classes) > 1 for site in sites):
        sides = (linked, [site for site in sites if site not in linked])
        raise InputError(
            "The sites share no label value: "
            + "; ".join(
                f"{listing(sorted({repr(c) for site in side for c in site.classes}))} "
                f"at {listing(site.name for site in side)}"
                for side in sides
            )
            + ". Spell the classes the same way at every site."
        )
    lacking = [
        f"{site.name} has no {listing(map(repr, sorted(classes - set(site.classes))), 4)}"
        for site in sites
        if set(site.classes) != classes
    ]
    if not lacking:
        return []
    return [
        f"The sites' classes differ, so the study uses all {len(classes)}: "
        + "; ".join(lacking[:4] + [f"and so on at {len(lacking) - 4} more"] * (len(lacking) > 4))
        + "."
    ]


def _linked_to_first(sites: Sequence[Description]) -> list[Description]:
    """The sites that a chain of shared classes joins to the first."""
    reached = set(sites[0].classes)
    while True:
        linked = [site for site in sites if reached.intersection(site.classes)]
        wider = {label for site in linked for label in site.classes}
        if wider == reached:
            return linked
        reached = wider
