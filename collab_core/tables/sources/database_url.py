"""A database URL, and what of it may be shown.

A node names its site by the URL without loading SQLAlchemy. The grammar here is also stricter than
SQLAlchemy's, which takes the end of a password with an @ in it for the host, and then reports it.
"""

import os
import re
import stat
from pathlib import Path
from urllib.parse import quote, unquote, unquote_plus

from collab_core.base.errors import InputError, explained

_SCHEME = r"(?P<scheme>[A-Za-z][\w+]+)://"
_USER = r"(?:[^:/?]*(?::(?P<password>[^@?]*))?@)?"
_SERVER = r"(?P<server>(?P<host>\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?)"
_OPTIONS = r"(?:\?(?:[\w.-]+=[^&@]*(?:&|\Z))*)?"
_OF_A_SERVER = re.compile(rf"{_SCHEME}{_USER}{_SERVER}(?:/(?P<database>[^?@=:]*))?{_OPTIONS}")
_OF_SQLITE = re.compile(rf"(?P<scheme>sqlite(?:\+pysqlite)?):///(?P<database>[^?]+){_OPTIONS}")
_SECRET_OPTION = r"(?:pass|pwd|secret|token)\w*\s*="
# A slip in the scheme, or a driver's own form, must not be reported as a file that is missing.
_MISTYPED = re.compile(rf"\w\w:/|\w:(?![\\/]).*@|//.*:.*@|{_SECRET_OPTION}", re.I | re.DOTALL)
_DOWNLOAD = re.compile(r"(https?|s?ftp|s3|gs|file)://", re.IGNORECASE)


def is_meant_as_url(location: str) -> bool:
    return bool(_MISTYPED.search(location)) and not os.path.lexists(location)


def shows_a_password(text: str) -> bool:
    return bool(re.match(rf"{_SCHEME}([^:/?]*:[^@?]+@|.*\?.*(password|pwd)\s*=)", text, re.I))


class _Confidential(str):
    """Dask logs the `repr` of a task that fails."""

    def __repr__(self) -> str:
        return repr(str(DatabaseUrl(self)))


class DatabaseUrl:
    """Its `str` leaves out the user, the password and the options. `text` is all of it."""

    def __init__(self, text: str) -> None:
        if _DOWNLOAD.match(text):
            raise InputError("That URL is a file's, not a database's. Give a local file's path.")
        self.text, self.is_sqlite = text, text.startswith("sqlite")
        if not (parts := (_OF_SQLITE if self.is_sqlite else _OF_A_SERVER).fullmatch(text)):
            raise InputError(
                "The table is neither a file nor a well-formed database URL. It is not repeated "
                "here, as it may hold a password. Write sqlite:///FILE or "
                "postgresql://USER@HOST:PORT/DATABASE, and give --password-file. In a password or "
                "an option within the URL, write @ as %40, ? as %3F, & as %26 and % as %25."
            )
        self._parts = parts.groupdict("")

    def __str__(self) -> str:
        return "{scheme}://{server}/{database}".format_map({"server": ""} | self._parts)

    @property
    def name(self) -> str:
        if self.is_sqlite:
            return self.file.stem
        return unquote(self._parts["database"]) or self._parts["host"] or self._parts["scheme"]

    @property
    def file(self) -> Path:
        """Of a SQLite database."""
        return Path(unquote(self._parts["database"].removeprefix("file:")))

    def with_password_in(self, file: Path | str | None) -> "DatabaseUrl":
        if file is None:
            return self
        if self.is_sqlite or shows_a_password(self.text):
            raise InputError(f"{self} takes no further password. Leave out --password-file.")
        with explained(f"Cannot read {file}", "Check --password-file."):
            if os.name == "posix" and Path(file).stat().st_mode & stat.S_IROTH:
                raise InputError(
                    f"Every user of this machine can read {file}. Run `chmod 600` on it."
                )
            password = Path(file).read_text("utf-8-sig", "replace").rstrip("\r\n")
        start, rest = self.text.split("://", 1)
        user, _, server = rest.rpartition("@")
        return DatabaseUrl(f"{start}://{user.rstrip(':')}:{quote(password, safe='')}@{server}")

    def absolute(self) -> str:
        if not self.is_sqlite:
            return _Confidential(self.text)
        path = quote(self.file.absolute().as_posix(), safe="/:")
        return _Confidential(f"sqlite:///{path}{''.join(self.text.partition('?')[1:])}")

    def redacted(self, message: str) -> str:
        """A driver's words, without the secrets that it was given."""
        secrets = {self._parts.get("password", "")}
        options = self.text.partition("?")[2]
        if first := re.search(_SECRET_OPTION, options, re.I):
            # After an & that was not escaped, more of the password is taken for an option's name.
            secrets |= set(re.findall(r"&([^=]+)", options[first.end() :]))
        for option in options.split("&"):
            # An option may be a connection string, with a password among its own parts.
            for spelling in (option, unquote_plus(option)):
                for value in re.findall(f"{_SECRET_OPTION}(.*)", spelling, re.I | re.DOTALL):
                    secrets |= {value, value.partition(";")[0]}
        secrets |= {*map(unquote, secrets), *map(unquote_plus, secrets)}
        secrets |= {repr(secret)[1:-1] for secret in secrets}
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            message = message.replace(secret, "***")
        return message
