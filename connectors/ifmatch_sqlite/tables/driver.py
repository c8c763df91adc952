"""The rows of an application's own table, as JSON documents named by primary key."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from ifmatch import Attributes
from ifmatch.documents import codec
from ifmatch.driver import Attempt, Committed, Record, Refused
from ifmatch.limits import MAX_READ
from ifmatch.toolkit.ledgers import GUARANTEES
from ifmatch.toolkit.retries import paged
from ifmatch.toolkit.tables import named_columns

from .. import ledger
from ..database import TIMEOUT, Database
from ..ledger import PAGE, LedgerDriver
from ..replies import Failure
from . import cells, rows
from .layout import Layout, inspect, quoted, tracking
from .rows import Row

_T = TypeVar("_T")

_JSON = Attributes("application/json")
_ADOPT = "Run: python -m ifmatch_sqlite adopt DATABASE TABLE"


class _Table(NamedTuple):
    """An adopted table, as it is at one version of the schema."""

    schema_version: int
    layout: Layout
    digests_rows: bool

    def select(self, connection: sqlite3.Connection, resource: str) -> Row | None:
        row = rows.select(connection, self.layout, cells.key_of(resource, self.layout.textual))
        if row and row.revision is None:
            raise Failure("unenforced", f"the row {resource!r} was added with the triggers off. {_ADOPT}")
        return row

    def token(self, row: Row) -> str:
        token = f"{row.revision}.{self.layout.shape}"
        return f"{token}.{cells.digest_of((row.values or {}).values())}" if self.digests_rows else token

    def record(self, row: Row, *, whole: bool = True) -> Record:
        body = codec.dumps(row.document()) if whole else None
        if body and len(body) > MAX_READ:
            raise Failure("too_large", f"the row is over {MAX_READ} bytes as JSON")
        return Record(self.token(row), body, row.instance, _JSON)


class TableDriver(LedgerDriver):
    """A table that `adopt` has prepared."""

    guarantees = GUARANTEES

    def __init__(
        self, path: str | os.PathLike[str], table: str, *, timeout: float = TIMEOUT, durable: bool = True
    ) -> None:
        self.table = table
        self._database = Database(path, timeout=timeout, durable=durable)
        self._known: _Table | None = None
        self._id = self._database.set_up(ledger.store_id, writes=False)
        layout = self._database.set_up(partial(self._in_snapshot, lambda _, table: table.layout), writes=False)
        self._stem, self._textual = f"sqlite:{self._id}:{quoted(layout.table)}/", layout.textual

    def locate(self, resource: str) -> str:
        try:
            return self._stem + cells.name_of(cells.key_of(resource, self._textual), self._textual)
        except Failure as error:
            raise ValueError(str(error)) from None

    def read(self, resource: str) -> Record | None:
        return self._read(resource, whole=True)

    def head(self, resource: str) -> Record | None:
        return self._read(resource, whole=False)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        """In the order of the primary key, so 9 comes before 10."""

        def page(last: str) -> tuple[list[str], str | None]:
            names = self._database.read(partial(self._in_snapshot, partial(_names_after, last or after)))
            return [name for name in names if name.startswith(prefix)], names[-1] if names else None

        return paged(page)

    def _read(self, resource: str, *, whole: bool) -> Record | None:
        def work(connection: sqlite3.Connection, table: _Table) -> Record | None:
            row = table.select(connection, resource)
            return table.record(row, whole=whole) if row else None

        return self._database.read(partial(self._in_snapshot, work))

    def _apply(self, connection: sqlite3.Connection, attempt: Attempt) -> Committed | Refused:
        if attempt.attributes and (attempt.attributes.metadata or attempt.attributes.encoding):
            raise Failure("unsupported", "a table's rows have no metadata and no encoding")
        table, condition = self._table(connection), attempt.condition
        old = table.select(connection, attempt.resource)
        if (old and (table.token(old), old.instance)) != (condition and (condition.token, condition.instance)):
            return Refused()
        seen = attempt.base.body if attempt.base else None
        if old and seen and not table.digests_rows and seen != table.record(old).body:
            raise Failure("unenforced", f"the row {attempt.resource!r} was changed with the triggers off. {_ADOPT}")
        layout, key = table.layout, cells.key_of(attempt.resource, table.layout.textual)
        if attempt.body is None:
            rows.delete(connection, layout, key)
            return Committed()
        wanted = rows.parse(layout, attempt.body.read())
        stored = rows.store(connection, layout, key, old, wanted, named_columns(attempt.change))
        return Committed(table.record(stored))

    def _in_snapshot(self, work: Callable[[sqlite3.Connection, _Table], _T], connection: sqlite3.Connection) -> _T:
        connection.execute("BEGIN")
        return work(connection, self._table(connection))

    def _table(self, connection: sqlite3.Connection) -> _Table:
        """The table as it is now, provided that its rows are still tracked."""
        (version,) = connection.execute("PRAGMA schema_version").fetchone()
        if (known := self._known) and known.schema_version == version:
            return known
        layout = inspect(connection, self.table)
        if (found := tracking(connection, layout)) is None:
            raise Failure(
                "unenforced",
                f"the table {layout.table!r} is not adopted, or a migration dropped or outdated its triggers. {_ADOPT}",
            )
        if ledger.store_id(connection) != self._id:
            raise Failure("invalid", f"the table {layout.table!r} was released and adopted again; reopen the store")
        self._known = known = _Table(version, layout, found.digests_rows)
        return known


def _names_after(name: str, connection: sqlite3.Connection, table: _Table) -> list[str]:
    """The next page of names, which is empty only at the end. A key with a NULL or a stray byte has no name."""
    layout = table.layout
    last = cells.key_of(name, layout.textual) if name else []
    columns = list(map(quoted, layout.key))
    conditions = [f"{column} IS NOT NULL" for column in columns]
    if last:
        conditions.append(f"({', '.join(columns)}) > ({', '.join(layout.key_parameters)})")
    order = ", ".join(f"{column} COLLATE {quoted(by)}" for column, by in zip(columns, layout.collations, strict=True))
    query = f"SELECT {', '.join(columns)} FROM {quoted(layout.table)} WHERE {' AND '.join(conditions)} ORDER BY {order}"
    skipped = 0
    while keys := connection.execute(f"{query} LIMIT {PAGE} OFFSET ?", [*last, skipped]).fetchall():
        if names := [cells.name_of(key, layout.textual) for key in keys if all(map(cells.is_unicode, key))]:
            return names
        skipped += PAGE
    return []
