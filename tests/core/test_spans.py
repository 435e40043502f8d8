from hypothesis import given
from hypothesis import strategies as st

from collab_core.data.spans import Spans

ranges = st.builds(lambda a, n: range(a, a + n), st.integers(0, 60), st.integers(0, 15))


@given(st.lists(ranges), ranges)
def test_spans_behave_as_a_set(added, probe):
    spans, expected = Spans(added), {i for span in added for i in span}
    assert [i for span in spans for i in span] == sorted(expected)
    assert len(spans) == len(expected)
    assert spans.end == max(expected, default=-1) + 1
    assert spans.overlap(probe) == len(expected & set(probe))
    assert [i for gap in spans.gaps(probe) for i in gap] == sorted(set(probe) - expected)
