"""What a file is, by its first bytes."""

import re
from enum import Enum
from pathlib import Path

from collab_core.base.errors import InputError

ZIP = (b"PK\x03\x04", b"PK\x05\x06")  # the second is an empty one
_SAS = rb"\0{12}\xc2\xea\x81"
_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


class Format(Enum):
    """Each with how it starts. What is none of these is taken for text."""

    PARQUET = rb"PAR1"
    WORKBOOK = rb"PK\x03\x04|" + _OFFICE  # any other zip has been unpacked by now
    STATA = rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"
    SPSS = rb"\$FL[23]@\(#\)"
    SAS = _SAS + rb"\x60"
    SAS_TRANSPORT = rb"HEADER RECORD\*{7}LIB"


_EXPORT = "Export the table as CSV or Parquet."
_UNPACK = "Unpack it, and give the table's own file."
# Each sign must be one that no table in text would start with.
_REFUSED = [
    (rb"SQLite format 3\0", "a SQLite database", "Give it as sqlite:///FILE, with --query."),
    (rb"PGDMP[\0-\x08]", "a PostgreSQL dump", "Restore it, and give its URL with --query."),
    (rb".{8}DUCK.\0", "a DuckDB database", _EXPORT),
    (rb"\0\x01\0\0Standard (Jet|ACE) DB", "an Access database", _EXPORT),
    (_SAS + rb"\x63", "a SAS catalog of labels", "Give the sas7bdat file beside it."),
    (rb"\*\*COMPRESSED\*\* ", "a SAS CPORT file", "Save the table as sas7bdat or xpt."),
    (rb".{40}ASCII SPSS PORT FILE", "an SPSS portable file", "Save it as sav."),
    (rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]", "an R data file", _EXPORT),
    (rb"ARROW1\0\0|FEA1\0", "an Arrow or Feather file", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"ORC[\0-\x08\x11]", "an ORC file", _EXPORT),
    (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb"%PDF-\d", "a PDF document", _EXPORT),
    (rb"\x89PNG|\xff\xd8\xff", "an image", _EXPORT),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype html|html|table)[\s>]", "XML or HTML", _EXPORT),
    (rb".{257}ustar( {2})?\0", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard file", _UNPACK),
]


def recognise(path: Path, content: bytes) -> Format | None:
    """Refuses a file that is known to be something that cannot be read."""
    for sign, what, remedy in _REFUSED:
        if re.match(sign, content, re.DOTALL):
            raise InputError(f"{path} is {what}, which is not read as a table. {remedy}")
    if content.startswith(_OFFICE):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise InputError(f"{path} is locked with a password. Save a copy without one.")
        if not any(name.encode("utf-16-le") in content for name in ("Workbook", "Book", "BOOK")):
            raise InputError(f"{path} is an Office document with no workbook in it. {_EXPORT}")
    return next((known for known in Format if re.match(known.value, content)), None)


def unpacked_stem(path: Path) -> str:
    """north, for north.csv.gz."""
    return Path(re.sub(r"\.(gz|bz2|xz|zip)$", "", path.name)).stem


def parquet_parts(folder: Path) -> list[Path]:
    """Spark's own files beside them begin with a dot or an underscore."""
    files = (path for path in folder.rglob("*.parquet") if path.is_file())
    return sorted(f for f in files if not any(p[0] in "._" for p in f.relative_to(folder).parts))


def sas_catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own, which it names `formats` by default."""
    beside = (path.parent / f"{stem}.sas7bcat" for stem in (unpacked_stem(path), "formats"))
    return next(filter(Path.is_file, beside), None)


def unreadable(path: Path, error: BaseException) -> InputError:
    cause = str(error).partition("\n")[0]
    return InputError(f"{path} cannot be read: {cause}. Export the table again.")
