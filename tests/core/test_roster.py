import polars as pl
import pytest

from collab_core.base.errors import InputError
from collab_core.data.letter_case import LetterCase
from collab_core.run.alignment import SchemaAlignment, letter_case_for
from collab_core.run.compatibility import check_compatible
from tests.support import frame, learn, table_player

TABLE = frame(60)


def check(exact=False, **tables):
    sites = [table_player(name, table).description for name, table in tables.items()]
    return check_compatible(sites, SchemaAlignment(sites, letter_case_for(sites, match_case=exact)))


def test_columns_may_come_in_any_order_or_be_empty():
    assert check(a=TABLE, b=TABLE.select(reversed(TABLE.columns)).with_columns(ward=None)) == []


def test_all_column_disagreements_are_listed_by_site():
    with pytest.raises(InputError) as error:
        check(a=TABLE, b=TABLE.drop("age"), c=TABLE.with_columns(dose=pl.lit("high")))
    assert "'age' is numeric at a, c; absent at b" in str(error.value)
    assert "'dose' is numeric at a, b; categorical at c" in str(error.value)


def test_two_nodes_cannot_share_a_name():
    with pytest.raises(InputError, match="More than one node is named 'a'"):
        check_compatible(
            [table_player("a", TABLE).description] * 2, SchemaAlignment([], LetterCase.MATCHED)
        )


def test_sites_must_share_a_label_value():
    with pytest.raises(InputError, match=r"share no label value: 'ill', 'well' at a, c; '0', '1'"):
        check(a=TABLE, b=TABLE.with_columns(label=(pl.col("label") == "ill") * 1), c=TABLE)


def test_overlapping_classes_are_united_with_a_warning():
    only = {label: TABLE.filter(label=label) for label in ("ill", "well")}
    (warning,) = check(a=only["ill"], b=only["well"], c=TABLE)
    assert "a has no 'well'; b has no 'ill'" in warning


def test_one_class_everywhere_is_an_error():
    with pytest.raises(InputError, match="nothing to learn"):
        check(a=TABLE.filter(label="ill"))


def test_labels_in_another_letter_case_are_not_taken_for_new_classes():
    other = TABLE.with_columns(pl.col("label").replace("ill", "Ill")).rename(str.upper)
    assert check(a=TABLE, b=other) == []
    with pytest.raises(InputError, match="letter case: 'Ill', 'ill'") as error:
        check(a=TABLE, b=other, exact=True)
    assert "'AGE' is absent at a" in str(error.value)


def test_dates_and_numbers_disagree():
    with pytest.raises(InputError, match="'age' is numeric at a; dates at b"):
        check(a=TABLE, b=TABLE.with_columns(age=pl.lit("2024-01-31")))


def test_a_column_that_one_site_keeps_back_is_used_at_none():
    named = TABLE.with_columns(room=pl.format("room {}", pl.int_range(60)))
    (warning,) = check(a=named, b=TABLE.with_columns(room=pl.lit("one")))
    assert "'room' is kept back at a" in warning


def test_categories_that_sites_spell_differently_get_a_warning():
    initials = frame(2_000, 1).with_columns(pl.col("ward").str.head(1))
    (caution,) = learn([table_player("a", initials), table_player("b", frame(2_000))], 0.3).cautions
    assert "In 'ward', a has 'e', 'n', 'w'" in caution
