"""The rows of a query, read through SQLAlchemy on a connection that cannot write."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy
from sqlalchemy.exc import NoSuchModuleError

from collab_core.base.errors import InputError, explained
from collab_core.base.libraries import needs_extra
from collab_core.tables.sources.cell_text import sheet_of
from collab_core.tables.sources.database_url import DatabaseUrl
from collab_core.tables.sources.sheet import Sheet

_POSTGRESQL = "postgresql+psycopg"
_ONE_SELECT = re.compile(r"[\s(]*(select|with)\b[^;]*;?\s*", re.IGNORECASE)
_READ_ONLY = {
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
    "oracle": "SET TRANSACTION READ ONLY",
}
_ROWS_AT_ONCE = 2_000


def read_query(url: DatabaseUrl, query: str) -> Sheet:
    with _reported(url, "Cannot open", "Check the URL, the password and that the database is up."):
        connection = _engine(url, query).connect()
    remedy = "Give one SELECT statement that this user may run."
    # Leaving the block rolls back. Nothing is ever committed.
    with _reported(url, "--query failed at", remedy), connection:
        if url.is_sqlite:  # ATTACH and VACUUM INTO write files even from a read-only database
            connection.connection.driver_connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        if statement := _READ_ONLY.get(connection.dialect.name):
            connection.exec_driver_sql(statement)
        # Streaming keeps to the size limits. On PostgreSQL it also makes the query a cursor's,
        # which is one statement, so that no COMMIT can end the read-only transaction.
        connection.execution_options(
            no_parameters=True, postgresql_readonly=True, yield_per=_ROWS_AT_ONCE
        )
        with connection.exec_driver_sql(query) as result:
            if not result.returns_rows:
                raise InputError(f"--query gives no table at {url}. {remedy}")
            sheet = sheet_of(str(url), list(result.keys()), result, "Rename one with AS.")
    if sheet.frame.is_empty():
        raise InputError(f"--query gives no rows at {url}. Check its table and its conditions.")
    return sheet


def _engine(url: DatabaseUrl, query: str) -> Any:
    target = sqlalchemy.make_url(url.text)
    if url.is_sqlite:
        with explained(f"Cannot read {url}", "Check the path: an absolute one makes four slashes."):
            file = url.file.resolve(strict=True).as_uri()
        target = target.set(database=file).update_query_dict({"mode": "ro", "uri": "true"})
    elif target.drivername in ("postgres", "postgresql", _POSTGRESQL):
        target = target.set(drivername=_POSTGRESQL)
        with needs_extra("databases", f"Reading {url}"):
            return sqlalchemy.create_engine(target, poolclass=sqlalchemy.NullPool)
    elif not _ONE_SELECT.fullmatch(query):  # elsewhere a rollback may not undo every statement
        raise InputError(
            f"{url} cannot be opened read-only. Give a --query that starts with SELECT or WITH, "
            "and has no semicolon inside."
        )
    try:
        return sqlalchemy.create_engine(target, poolclass=sqlalchemy.NullPool)
    except NoSuchModuleError:
        raise InputError(
            f"SQLAlchemy knows no database {target.drivername!r}. Check the start of the URL, or "
            "install that database's SQLAlchemy dialect."
        ) from None
    except ImportError as error:
        raise InputError(
            f"Reading {url} needs the driver {error.name}. Install it, or name another in the URL."
        ) from None


@contextmanager
def _reported(url: DatabaseUrl, failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a driver may raise anything, and a traceback could quote the URL
        cause = url.redacted(str(getattr(error, "orig", None) or error)).strip().partition("\n")[0]
        raise InputError(f"{failure} {url}: {cause.rstrip('.')}. {remedy}") from None
