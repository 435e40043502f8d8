"""Signs that a column would name people."""

import re

import numpy as np
import polars as pl

FEW_VALUES = 20  # a column with no more values than this identifies nobody
_FREE_TEXT_WORDS = 6
_LONG_NUMBER, _NEARLY_ALL = 100_000, 0.98
_MEASURE_NAME = re.compile(
    r"\b(amount|price|cost|charges?|income|salary|revenue|sales|balance|total|count|population"
    r"|platelets?|time|timestamp|date|epoch|born)\b"
)
_ID_NAME = re.compile(
    r"(^|[^a-z])(id|uid|uuid|guid|mrn|ssn|nhs|key|index|unnamed|phone|telephone|mobile|e ?mail"
    r"|surname|(first|last|full|given|family)[ _]?name|rowid|patid"
    r"|(patient|person|customer|client|subject|record|case|account|member|row|serial)"
    r"[ _.]?(id|no|nr|nbr|num|number|name))([^a-z]|$)|^name$"
)
_BIRTH_DATE_NAME = re.compile(
    r"\b(d ?o ?b|birth ?(date|day|dt|time|datetime)|(date|dt) ?(of )?birth|brthdtc|geb(urts)? ?"
    r"(dat|datum|tag)|geboortedatum|date (de )?naissance|fecha (de )?nacimiento"
    r"|data (di )?nascita)\b"
)
_OF_BIRTH = re.compile(r"birth|\bborn|dob|bdate|bday|\bgeb|naiss|nacim|nasc")  # if it holds dates
_OF_POST = re.compile(r"zip|zcta|\bpost ?(n|cd|kod)")  # if it holds short codes
DATE_IN_DIGITS = r"^(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(\.0)?$"
_LIFETIME_DAYS = 50 * 365  # no study's own dates span this, and its people's births do
_POSTCODE_NAME = re.compile(
    r"\b(post ?(al )?codes?|post(al)? ?cd|pcode|zip ?(codes?|cd)?\d?|plz|postleitzahl|eircode"
    r"|c[oó]d(e|igo) postal|postal)\b"
)
# As Britain, Canada, the Netherlands and the United States write theirs, with a space or a hyphen.
_SHORT_CODE, _TUMOUR_STAGE = r"^\d{3,5}(\.0)?$", r"(?i)^T\d ?N\d ?M\d$"
_POSTCODE = (
    r"(?i)^([A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|\d{4} [A-Z]{2}|\d{5}-\d{4})$"
)
BIRTH_DATES, POSTCODES = "dates of birth", "postcodes"


def name_words(name: str) -> str:
    """PatientID and patient_id are both "patient id"."""
    spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def direct_identifier(name: str, cells: pl.Series, *, holds_dates: bool) -> str | None:
    """Such values name a person though others share them. `cells` has no gaps."""
    words = name_words(name)
    if cells.is_empty():
        return None
    spans_lives = (
        holds_dates and np.ptp(np.quantile(cells.to_numpy(), [0.01, 0.99])) > _LIFETIME_DAYS
    )
    is_of_birth = _OF_BIRTH.search(words) and (holds_dates or _mostly(cells, DATE_IN_DIGITS))
    if _BIRTH_DATE_NAME.search(words) or spans_lives or is_of_birth:
        return BIRTH_DATES
    is_named = _POSTCODE_NAME.search(words) or (
        _OF_POST.search(words) and _mostly(cells, _SHORT_CODE)
    )
    has_the_form = (
        cells.dtype == pl.String and _mostly(cells, _POSTCODE) and not _mostly(cells, _TUMOUR_STAGE)
    )
    return POSTCODES if is_named or has_the_form else None


def _mostly(cells: pl.Series, pattern: str) -> bool:
    return bool(2 * cells.cast(pl.String).str.contains(pattern).sum() > len(cells))


def why_keep_back(name: str, cells: pl.Series) -> str | None:
    """`cells` are a column's values, as numbers or as text, without its gaps."""
    distinct = cells.n_unique()
    if distinct <= FEW_VALUES and (distinct < len(cells) or distinct < 10):
        return None
    words = name_words(name)
    named = bool(_ID_NAME.search(words)) and distinct > len(cells) / 20
    if cells.dtype == pl.String:
        if cells.unique().str.count_matches(r"\S+").to_numpy().mean() >= _FREE_TEXT_WORDS:
            return "free text" if distinct > len(cells) / 20 else None
        return "identifiers" if named or distinct > max(FEW_VALUES, len(cells) / 2) else None
    values = cells.to_numpy()
    if (values % 1).any():
        return None
    # Measurements would repeat if they were packed this closely.
    counts_rows = FEW_VALUES < distinct == len(cells) > (values.max() - values.min()) / 2
    unrepeated = distinct > max(FEW_VALUES, _NEARLY_ALL * len(cells))
    is_long = np.median(values) >= _LONG_NUMBER and not _MEASURE_NAME.search(words)
    is_serial = unrepeated and (is_long or words.endswith("id"))
    return "identifiers" if named or counts_rows or is_serial else None
