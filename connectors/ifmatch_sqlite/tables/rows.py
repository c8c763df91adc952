"""Reading and storing one row as a JSON document."""

from __future__ import annotations

import sqlite3
from typing import Any, NamedTuple

from ifmatch import BadDocument
from ifmatch.documents import codec
from ifmatch.limits import MAX_READ
from ifmatch.toolkit import signals
from ifmatch.toolkit.tables import parse_row

from .. import replies
from ..ledger import RANDOM
from ..replies import Failure
from . import cells
from .cells import Cell
from .layout import Layout, quoted

Document = dict[str, Any]

_SETTLED_BY_A_CLAUSE = (
    *(sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY, sqlite3.SQLITE_CONSTRAINT_ROWID),
    *(sqlite3.SQLITE_CONSTRAINT_NOTNULL, sqlite3.SQLITE_CONSTRAINT_CHECK),
)


class Row(NamedTuple):
    revision: str | None
    """None if the side table has no entry for the row."""
    instance: str | None
    values: dict[str, Cell] | None
    """None if the row is too large to read."""

    def document(self) -> Document:
        if self.values is None:
            raise Failure("too_large", f"the row is over {MAX_READ} bytes as JSON")
        return {column: cells.to_json(cell) for column, cell in self.values.items()}


def select(connection: sqlite3.Connection, layout: Layout, key: list[Cell]) -> Row | None:
    columns = layout.columns if _fits(connection, layout, key) else ()
    found = connection.execute(
        f"SELECT side.revision, side.instance{''.join(f', own.{quoted(column)}' for column in columns)}"
        f" FROM {quoted(layout.table)} AS own LEFT JOIN {layout.side} AS side"
        f" ON {layout.side_row_of('own', 'side.')} WHERE {layout.by_key}",
        key,
    ).fetchone()
    return None if found is None else Row(found[0], found[1], dict(zip(columns, found[2:], strict=True)) or None)


def parse(layout: Layout, body: bytes) -> Document:
    try:
        return parse_row(body, layout.table, layout.columns)
    except BadDocument as error:
        signals.reraise(error)
        raise Failure(error.reason, error.detail) from None


def delete(connection: sqlite3.Connection, layout: Layout, key: list[Cell]) -> None:
    table = quoted(layout.table)
    _execute(connection, f"DELETE FROM {table} AS own WHERE {layout.by_key}", key)
    if connection.execute(f"SELECT 1 FROM {table} AS own WHERE {layout.by_key}", key).fetchone():
        raise Failure("invalid", "a trigger on the table would put the row back")


def store(
    connection: sqlite3.Connection, layout: Layout, key: list[Cell], old: Row | None, wanted: Document, fixed: set[str]
) -> Row:
    """Insert or update the row, and raise unless it then holds what was asked. The caller rolls back.

    A trigger may not alter the `fixed` columns, even where the write leaves them as they are.
    """
    before = old.document() if old else None
    asked = _changes(layout, before, wanted)
    for column, named in zip(layout.key, key, strict=True):
        if column in asked and cells.from_json(column, asked[column]) != named:
            raise Failure("invalid", f"the key column {column!r} must agree with the row's name, which says {named!r}")
    changed = {column: cells.from_json(column, value) for column, value in asked.items() if column not in layout.key}
    values = [*changed.values(), *key]
    table = quoted(layout.table)
    if before is None:
        asked.update(zip(layout.key, map(cells.to_json, key), strict=True))
        columns, marks = ", ".join(map(quoted, [*changed, *layout.key])), ", ".join("?" * len(values))
        _set(connection, layout, "INSERT", f"INTO {table} ({columns}) VALUES ({marks})", values)
    elif changed:
        settings = ", ".join(f"{quoted(column)} = ?" for column in changed)
        _set(connection, layout, "UPDATE", f"{table} AS own SET {settings} WHERE {layout.by_key}", values)
    _renew(connection, layout, key, created=before is None)
    asked.update((name, wanted.get(name)) for name in fixed.intersection(layout.columns) - set(layout.key))
    if (new := select(connection, layout, key)) is None:
        raise Failure("invalid", "a trigger on the table would delete the row, or change its key")
    _check_stored(layout, asked, wanted, before, new.document())
    return new


def _fits(connection: sqlite3.Connection, layout: Layout, key: list[Cell]) -> bool:
    """Whether the row may be within the limit, found without loading a value that is past it."""
    sizes = ", ".join(
        f"CASE typeof({column}) WHEN 'blob' THEN length({column}) / 3 * 4 ELSE length(CAST({column} AS BLOB)) END"
        for column in map(quoted, layout.columns)
    )
    # SQLite knows the length of a BLOB from the row's header. It has to load text, unless this limit stops it.
    usual = connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
    try:
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_READ)
        found = connection.execute(
            f"SELECT {sizes} FROM {quoted(layout.table)} AS own WHERE {layout.by_key}", key
        ).fetchone()
    except sqlite3.Error as error:
        if replies.code_of(error) != sqlite3.SQLITE_TOOBIG:
            raise
        return False
    finally:
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)
    return sum(filter(None, found or ())) <= MAX_READ


def _changes(layout: Layout, old: Document | None, wanted: Document) -> Document:
    """The columns to set. Those that stay the same are left alone, so their UPDATE OF triggers do not fire."""
    return {
        column: wanted.get(column)
        for column in layout.columns
        if column not in layout.generated
        and (column in wanted or (old is not None and column not in layout.key))
        and (old is None or not _identical(wanted.get(column), old[column]))
    }


def _identical(left: Any, right: Any) -> bool:
    return isinstance(left, float) == isinstance(right, float) and codec.same(left, right)


def _renew(connection: sqlite3.Connection, layout: Layout, key: list[Cell], *, created: bool) -> None:
    """Give the row a new revision. No trigger fires if nothing changed, and another's RAISE(IGNORE) skips ours."""
    start_life = layout.start_life("own", f" FROM {quoted(layout.table)} AS own")
    renewed = "instance = excluded.instance, " if created else ""
    keys = ", ".join(f"key{index}" for index in range(len(key)))
    connection.execute(
        f"{start_life} AND {layout.by_key} ON CONFLICT ({keys}) DO UPDATE SET {renewed}revision = {RANDOM}", key
    )


def _check_stored(layout: Layout, asked: Document, wanted: Document, before: Document | None, after: Document) -> None:
    """A trigger may fill in the columns that the write left alone, but nothing may alter those that it set."""
    for column in layout.generated & {*wanted, *asked}:
        # A whole row may carry the old value along. A patch that names the column asks for what it says.
        allowed = [after] if column in asked else [before, after]
        if not any(row and codec.same(wanted.get(column), row[column]) for row in allowed):
            raise Failure("invalid", f"the column {column!r} is generated; leave it out, or give its new value")
    for column, value in asked.items():
        if not codec.same(value, after[column]):
            held, given = _kind(after[column]), _kind(value)
            raise Failure(
                "invalid",
                f"the column {column!r} would hold {'another value' if held == given else f'{held}, not {given}'}, "
                "because of its declared type or a trigger. Write the value as the table keeps it",
            )


def _kind(value: Any) -> str:
    """An error names no value, as it may reach a log, or a caller who may not see the column."""
    kinds = {type(None): "null", str: "text", dict: "a BLOB"}
    return kinds.get(type(value), "a number")


def _set(connection: sqlite3.Connection, layout: Layout, verb: str, rest: str, values: list[Cell]) -> None:
    """A table's own ON CONFLICT REPLACE would delete some other row, whose version nobody gave. OR ABORT stops that."""
    if not layout.has_conflict_clause:
        _execute(connection, f"{verb} {rest}", values)
        return
    try:
        _execute(connection, f"{verb} OR ABORT {rest}", values)
    except sqlite3.IntegrityError as error:
        # It also overrides the clauses in the table's triggers, which may settle a conflict in another table.
        code = replies.code_of(error) and error.sqlite_errorcode
        if code not in _SETTLED_BY_A_CLAUSE or f": {layout.table}." in str(error):
            raise
        count = f"SELECT count(*) FROM {quoted(layout.table)}"
        wanted = connection.execute(count).fetchone()[0] + (verb == "INSERT")
        _execute(connection, f"{verb} {rest}", values)
        if connection.execute(count).fetchone()[0] != wanted:
            raise Failure("invalid", "a conflict clause or a trigger would remove or add another row") from None


def _execute(connection: sqlite3.Connection, statement: str, values: list[Cell]) -> None:
    if not connection.execute(statement, values).rowcount:
        raise Failure("invalid", "a trigger on the table ignored the write")
