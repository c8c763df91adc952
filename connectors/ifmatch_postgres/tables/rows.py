"""Reading and storing one row as a JSON document."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from psycopg.sql import SQL, Composable, Composed, Identifier, Literal

from ifmatch import NotWritten, ReadFailed
from ifmatch.documents import codec
from ifmatch.limits import MAX_READ
from ifmatch.toolkit.tables import key_text, name_part

from ..ledger import PAGE
from . import cells
from .cells import Column
from .layout import Layout

Document = dict[str, Any]
Statement = tuple[str, list[str | None]]
"""A query, and the values that travel apart from it. The server logs the text of a query that fails."""

# The first bound needs no value loaded. The second catches what grows once it is text, such as compressed jsonb.
_SELECT = SQL("""
SELECT xmin, names, CASE WHEN pg_column_size(cells) <= {most} * 1.5 THEN cells END FROM (
    SELECT xmin::text, ARRAY[{names}] AS names, CASE WHEN {size} <= {most} THEN ARRAY[{cells}] END AS cells
    FROM {table} WHERE {key} OFFSET 0
) AS found""")


class Row(NamedTuple):
    layout: Layout
    xmin: str
    """The transaction that wrote this state of the row. Every UPDATE changes it, and VACUUM does not."""
    key: list[str]
    texts: list[str | None] | None
    """None if the row is too large to read."""

    @property
    def name(self) -> str:
        return name_of(self.layout, self.key)

    @property
    def token(self) -> str:
        """A stored format. The values are in it as a migration of a type changes no xmin, and xmins wrap around."""
        return f"{self.xmin}.{sha256(json.dumps([self.layout.shape, self.texts]).encode()).hexdigest()[:24]}"

    def document(self) -> Document:
        if self.texts is None:
            raise too_large()
        columns = self.layout.columns.values()
        return {column.name: cells.to_json(column, text) for column, text in zip(columns, self.texts, strict=True)}


def too_large() -> ReadFailed:
    return ReadFailed("too_large", f"the row is over {MAX_READ} bytes as JSON")


def name_of(layout: Layout, key: Iterable[str]) -> str:
    return _joined(cells.unpadded(layout.columns[name].type, text) for name, text in zip(layout.key, key, strict=True))


def check_spelling(name: str) -> None:
    key = [key_text(part) for part in name.split("/")]
    if not all(map(cells.is_text, key)):
        raise ValueError("the escapes in a row's name must spell UTF-8 with no NUL; a percent sign is %25")
    if _joined(key) != name:
        raise ValueError(f"the name of that row is written {_joined(key)!r}")


def key_of(layout: Layout, name: str) -> list[str]:
    key = [key_text(part) for part in name.split("/")]
    if len(key) != len(layout.key) or not all(map(cells.is_text, key)):
        raise ReadFailed(
            "invalid", f"a row's name has {len(layout.key)} part(s), one for each key column; a slash in one is %2F"
        )
    return key


def select(layout: Layout, schema: str, key: Sequence[str]) -> Composed:
    return _SELECT.format(
        most=MAX_READ,
        names=_as_text(schema, layout.key),
        size=SQL(" + ").join(map(_least_size, layout.columns.values())),
        cells=_as_text(schema, layout.columns),
        table=Identifier(*layout.table),
        key=SQL(" AND ").join(SQL("{} = {}").format(Identifier(c), t) for c, t in zip(layout.key, key, strict=True)),
    )


def select_keys(layout: Layout, schema: str, after: str) -> Composed:
    order = SQL(", ").join(Identifier("listed", column) for column in layout.key)
    start: Composable = SQL("true")
    if after:
        start = SQL("({}) > ({})").format(order, SQL(", ").join(map(Literal, key_of(layout, after))))
    query = SQL("SELECT {} FROM {} AS listed WHERE {} ORDER BY {} LIMIT {}")
    return query.format(_as_text(schema, layout.key), Identifier(*layout.table), start, order, PAGE)


def changes(layout: Layout, before: Document | None, wanted: Document) -> Document:
    """The columns to set. The others keep their very bytes, need no privilege, and fire no UPDATE OF trigger."""
    free = [name for name, column in layout.columns.items() if not column.generated and name not in layout.key]
    if before is None:
        return {name: wanted[name] for name in free if name in wanted}
    return {name: wanted.get(name) for name in free if codec.dumps(wanted.get(name)) != codec.dumps(before[name])}


def insert(layout: Layout, key: Sequence[str], changed: Document) -> Statement:
    columns = [*layout.key, *changed]
    names, marks = ", ".join(map(_quoted, columns)), ", ".join(["%s"] * len(columns))
    return f"INSERT INTO {_quoted(*layout.table)} ({names}) VALUES ({marks})", [*key, *_texts(layout, changed)]


def update(layout: Layout, key: Sequence[str], token: str, changed: Document) -> Statement:
    # A write that changes nothing still replaces its version, so that only one of two such writes wins.
    settings = ", ".join(f"{_quoted(name)} = %s" for name in changed) or _same_again(layout)
    condition, values = _unchanged(layout, key, token)
    return f"UPDATE {_quoted(*layout.table)} SET {settings} WHERE {condition}", [*_texts(layout, changed), *values]


def delete(layout: Layout, key: Sequence[str], token: str) -> Statement:
    condition, values = _unchanged(layout, key, token)
    return f"DELETE FROM {_quoted(*layout.table)} WHERE {condition}", values


def check_stored(layout: Layout, asked: Document, wanted: Document, before: Document | None, after: Document) -> None:
    """A trigger may fill in the columns that the write left alone, but not those that it `asked` for."""
    for name, value in (wanted | asked).items():
        column = layout.columns[name]
        if cells.holds(column, after[name], value):
            continue
        if name in layout.key:
            problem = "is in the key, and must agree with the row's name"
        elif column.generated and (name in asked or not (before and cells.holds(column, before[name], value))):
            problem = "is generated; leave it out, or give its new value"
        elif name in asked:
            problem = "would hold another value, because of its type or a trigger. Write it as the table keeps it"
        else:
            continue
        raise NotWritten("invalid", f"the column {name!r} {problem}")


def _joined(key: Iterable[str]) -> str:
    return "/".join(map(name_part, key))


def _unchanged(layout: Layout, key: Sequence[str], token: str) -> Statement:
    """After waiting for another writer, PostgreSQL tests this again on the row as that writer left it."""
    equations = "".join(f"{_quoted(name)} = %s AND " for name in layout.key)
    return f"{equations}xmin::text = %s", [*key, token.partition(".")[0]]


def _same_again(layout: Layout) -> str:
    column = max(layout.columns.values(), key=lambda c: (not c.generated, c.may_update, c.name not in layout.key))
    return f"{_quoted(column.name)} = {_quoted(column.name)}"


def _quoted(*names: str) -> str:
    """For a statement with values, in which psycopg takes each % for a placeholder."""
    return Identifier(*names).as_string().replace("%", "%%")


def _texts(layout: Layout, changed: Document) -> list[str | None]:
    return [cells.to_text(layout.columns[name], value) for name, value in changed.items()]


def _as_text(schema: str, columns: Iterable[str]) -> Composed:
    return SQL(", ").join(SQL("{}.ifmatch_text({})").format(Identifier(schema), Identifier(c)) for c in columns)


def _least_size(column: Column) -> Composed:
    size = "pg_column_size({})"
    if not column.is_array and column.type in ("text", "varchar", "bytea"):
        size = "octet_length({}) / 3 * 4" if column.type == "bytea" else "octet_length({})"
    return SQL(f"coalesce({size}, 0)::bigint").format(Identifier(column.name))
