"""Sets of stream positions, held as ranges."""

from collections.abc import Iterable, Iterator


class Spans:
    """A growing set of positions."""

    def __init__(self, spans: Iterable[range] = ()) -> None:
        self._spans: list[range] = []  # sorted, with a gap between neighbours
        for span in spans:
            self.add(span)

    def __len__(self) -> int:
        return sum(len(span) for span in self._spans)

    def __iter__(self) -> Iterator[range]:
        return iter(self._spans)

    @property
    def end(self) -> int:
        """The position after the last one in the set."""
        return self._spans[-1].stop if self._spans else 0

    def add(self, new: range) -> None:
        if not new:
            return
        before = [span for span in self._spans if span.stop < new.start]
        after = [span for span in self._spans if span.start > new.stop]
        joined = [new, *self._spans[len(before) : len(self._spans) - len(after)]]
        merged = range(min(span.start for span in joined), max(span.stop for span in joined))
        self._spans = [*before, merged, *after]

    def overlap(self, other: range) -> int:
        """How many positions of `other` are in the set."""
        return sum(
            max(0, min(span.stop, other.stop) - max(span.start, other.start))
            for span in self._spans
        )

    def gaps(self, within: range) -> list[range]:
        """The parts of `within` that are not in the set."""
        starts = [within.start, *(span.stop for span in self._spans)]
        stops = [*(span.start for span in self._spans), within.stop]
        clipped = (
            range(max(start, within.start), min(stop, within.stop))
            for start, stop in zip(starts, stops, strict=True)
        )
        return [gap for gap in clipped if gap]
