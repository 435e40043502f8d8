"""Whether some sites can take part in one study, judged before any row is touched."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from collab_core.base.errors import InputError, listing
from collab_core.data.formats import Content
from collab_core.data.rows import MAX_CLASSES, Kind
from collab_core.outcomes.classes import Classes
from collab_core.outcomes.outcome import Outcome
from collab_core.protocol.description import Description
from collab_core.protocol.policy import ShareLevel
from collab_core.run.alignment import SchemaAlignment

_SHOWN = 20


def check_compatible(sites: Sequence[Description], alignment: SchemaAlignment) -> list[str]:
    """Raise on sites that cannot learn together. Return warnings about those that can."""
    check_names(sites)
    described, sites = sites, [alignment.site(site) for site in sites]
    problems = []
    if disagreements := list(_column_disagreements(sites, alignment)):
        shown = [*disagreements[:_SHOWN], "..."] if len(disagreements) > _SHOWN else disagreements
        problems.append(
            "The sites' columns disagree:\n"
            + "".join(f"  - {line}\n" for line in shown)
            + "Make them agree with one --codebook, or with --rename, --drop, --categorical or "
            "--missing at the sites."
        )
    elif not sites[0].columns:
        problems.append("No column may leave every site. Agree on some with the sites' owners.")
    if len(kinds := _where(sites, lambda site: site.outcome.words)) > 1:
        each = "; ".join(f"{words} at {listing(names)}" for words, names in kinds.items())
        problems.append(
            f"The sites' labels differ: {each}. Give every site the same --outcome or --follow-up."
        )
    elif isinstance(sites[0].outcome, Classes):
        problems += _class_problems(sites, alignment)
    if problems:
        raise InputError("\n".join(problems))
    differences = reading_differences(described, alignment)
    return [*differences, *_withheld_columns(alignment), *_lacking_classes(sites, alignment)]


def label_problem(predicted: Outcome, site: Description) -> str | None:
    """If the site's label is of another kind than a model predicts."""
    if type(predicted.first_stage) is type(site.outcome):
        return None
    return (
        f"{site.name}: the model predicts {predicted.words}, and the site's label is read as "
        f"{site.outcome.words}. Read it with the --outcome or --follow-up that the model had."
    )


def check_names(sites: Sequence[Description]) -> None:
    repeated = [name for name, count in Counter(site.name for site in sites).items() if count > 1]
    if repeated:
        raise InputError(
            f"More than one node is named {listing(map(repr, repeated))}. "
            "List each node once, and give each its own --name."
        )


def _column_disagreements(
    sites: Sequence[Description], alignment: SchemaAlignment
) -> Iterator[str]:
    for column in sorted({column for site in sites for column in site.columns}):
        where: defaultdict[str, list[str]] = defaultdict(list)
        for site in sites:
            kind: str = site.columns.get(column, "absent")
            content = site.traits.format(column).content
            if kind == Kind.NUMERIC and content in (Content.DATE, Content.TIME):
                kind = f"{content}s"
            where[kind].append(site.name)
        if "absent" in where or len(where.keys() - {Kind.EMPTY}) > 1:
            kinds = "; ".join(f"{kind} at {listing(names)}" for kind, names in where.items())
            yield f"{alignment.column(column)!r} is {kinds}"


def _class_problems(sites: Sequence[Description], alignment: SchemaAlignment) -> Iterator[str]:
    classes = _classes(sites)
    spellings = Counter(label.casefold() for label in classes)
    twins = {label for label in classes if spellings[label.casefold()] > 1}
    sites = [site for site in sites if site.outcome.names]
    linked = _linked_to_first(sites) if sites else []
    offer_less = any(site.share is not ShareLevel.ROWS for site in sites) or not sites
    if len(classes) > MAX_CLASSES:
        yield (
            f"The sites have {len(classes):,} label values, and the limit is {MAX_CLASSES:,}. "
            "Choose a --label that holds classes, not measurements."
        )
    elif len(classes) < 2 and offer_less:
        yield (
            "The sites offer fewer than two classes, so there is nothing to learn. A site that "
            "shares no rows offers a class only if --min-batch of its rows have it. Check --label, "
            "or list the classes in a --codebook."
        )
    elif len(classes) == 1:
        yield (
            f"Every row has the label {alignment.label(min(classes))!r}, so there is nothing to "
            "learn. Check --label."
        )
    elif twins and not any(twins <= set(site.outcome.names) for site in sites):
        yield (
            f"The sites' labels differ in letter case: {listing(map(repr, sorted(twins)))}. "
            "Spell the classes the same way at every site."
        )
    # Sites of one class each share no value either, yet there is no spelling to correct.
    elif len(linked) < len(sites) and any(len(site.outcome.names) > 1 for site in sites):
        sides = (linked, [site for site in sites if site not in linked])
        yield (
            "The sites share no label value: "
            + "; ".join(
                f"{listing(repr(alignment.label(label)) for label in sorted(_classes(side)))} "
                f"at {listing(site.name for site in side)}"
                for side in sides
            )
            + ". Join the classes' spellings in a --codebook, and give it to every site."
        )


def reading_differences(sites: Sequence[Description], alignment: SchemaAlignment) -> Iterator[str]:
    """Signs that the sites do not read their columns alike, though they can learn together."""
    books = _where(sites, lambda site: site.traits.codebook or "none")
    if len(books) > 1:
        groups = "; ".join(f"{digest[:8]} at {listing(names)}" for digest, names in books.items())
        yield f"The sites' codebooks differ: {groups}. Give every site the same file."
    yield from other_stated_units(sites, alignment)


def other_stated_units(sites: Sequence[Description], alignment: SchemaAlignment) -> Iterator[str]:
    aligned = [alignment.site(site) for site in sites]
    for column in aligned[0].columns:
        with_values = [site for site in aligned if site.columns.get(column) is Kind.NUMERIC]
        units = _where(with_values, lambda s, c=column: s.traits.format(c).unit)
        # A number with no unit agrees with any, but a share may be written as 0.5 or as 50%.
        if len(units.keys() - {""}) > 1 or units.keys() == {"", "%"}:
            groups = "; ".join(
                f"{u or 'no unit'} at {listing(names)}" for u, names in units.items()
            )
            name = alignment.column(column)
            yield f"The unit of {name!r} differs: {groups}. Nothing is converted."


def _where(sites: Sequence[Description], fact: Callable[..., str]) -> dict[str, list[str]]:
    names: defaultdict[str, list[str]] = defaultdict(list)
    for site in sorted(sites, key=lambda site: site.name):
        names[fact(site)].append(site.name)
    return names


def _withheld_columns(alignment: SchemaAlignment) -> Iterator[str]:
    for column, keepers in alignment.withheld.items():
        name = alignment.column(column)
        yield f"{name!r} is kept back at {listing(keepers)}, so no model uses it."


def _lacking_classes(sites: Sequence[Description], alignment: SchemaAlignment) -> Iterator[str]:
    classes = _classes(sites)
    lacking = [
        f"{site.name} {'has' if site.share is ShareLevel.ROWS else 'offers'} no "
        f"{listing((repr(alignment.label(c)) for c in sorted(absent)), 4)}"
        for site in sites
        if (absent := classes - set(site.outcome.names))
    ]
    if lacking:
        more = [f"and so on at {len(lacking) - 4} more"] if len(lacking) > 4 else []
        yield (
            f"The sites' classes differ, so the study uses all {len(classes)}: "
            f"{'; '.join(lacking[:4] + more)}."
        )


def _classes(sites: Sequence[Description]) -> set[str]:
    return {label for site in sites for label in site.outcome.names}


def _linked_to_first(sites: Sequence[Description]) -> list[Description]:
    """The sites that a chain of shared classes joins to the first."""
    reached = set(sites[0].outcome.names)
    while True:
        linked = [site for site in sites if reached.intersection(site.outcome.names)]
        wider = _classes(linked)
        if wider == reached:
            return linked
        reached = wider
