"""What PostgreSQL can show and do that no driver can, for any connector whose server turns out to be one.

It takes a connection of its own, with the URL's credentials. It finds a run's rows by their keys, and touches no other.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import psycopg
from psycopg import sql

from ..results import Inconclusive, Unsupported

# Each unique key of texts alone, with its table's columns of times.
_KEYS = """
SELECT nspname, relname, relpersistence = 'u', key, ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum > 0 AND attgenerated = ''
        AND atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype))
FROM pg_index JOIN pg_class ON pg_class.oid = indrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace,
    LATERAL (SELECT array_agg(attname) FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY(indkey)
        AND atttypid IN ('text'::regtype, 'varchar'::regtype)) AS texts (key)
WHERE indisunique AND indisvalid AND indpred IS NULL AND cardinality(key) = indnatts AND indnatts = %s
    AND relpersistence <> 't' AND has_schema_privilege(relnamespace, 'USAGE')
    AND has_table_privilege(indrelid, 'SELECT') AND has_table_privilege(indrelid, 'UPDATE')
"""


class Postgres:
    """Raises `Unsupported` if the server cannot be reached by the URL's user, password and database."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        settings: dict[str, Any] = {name: value for name, value in parse_qsl(parts.query) if name in known}
        given = {"user": parts.username, "password": parts.password, "dbname": parts.path[1:]}
        settings |= {name: unquote(value) for name, value in given.items() if value}
        settings |= {"host": parts.hostname, "port": parts.port, "connect_timeout": 10}
        try:
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
        except psycopg.Error as error:
            raise Unsupported(f"PostgreSQL could not be asked directly: {type(error).__name__}.") from None
        self._lock = threading.Lock()

    def close(self) -> None:
        self._connection.close()

    def syncs(self, write: Callable[[], object]) -> bool:
        """False proves that nothing of the write was on disk when it returned. Other writers can hide that."""
        [(before,)] = self._ask("SELECT pg_current_wal_insert_lsn()")
        write()
        return self._ask("SELECT pg_current_wal_flush_lsn() > %s::pg_lsn", [before]) == [(True,)]

    def syncs_by_default(self) -> bool:
        """Whether the server's owner has commits wait for the disk."""
        query = "SELECT current_setting('synchronous_commit') <> 'off' AND version() LIKE 'PostgreSQL%'"
        return self._ask(query) == [(True,)]

    def identity(self) -> dict[str, str]:
        return {"server": "PostgreSQL", "version": self._ask("SHOW server_version")[0][0]}

    def cluster_id(self) -> str:
        return str(self._ask("SELECT system_identifier FROM pg_control_system()")[0][0])

    @contextmanager
    def schema(self, name: str) -> Iterator[None]:
        """A new schema, which goes again with all that was made in it."""
        self._ask(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(name)))
        try:
            yield
        finally:
            try:
                self._ask(sql.SQL("SET LOCAL lock_timeout = '4s'; DROP SCHEMA {} CASCADE").format(sql.Identifier(name)))
            except (Unsupported, Inconclusive):
                raise Inconclusive(f"The scratch schema {name} could not be dropped, and is safe to drop.") from None

    def unlogged_table(self, key: Sequence[str]) -> str | None:
        """A table that a crash empties, and that has a row under this name, or this actor and operation id."""
        for table, is_unlogged, rows, _ in self._tables([key]):
            if is_unlogged and self._has_rows(table, rows):
                return table.as_string()
        return None

    def backdate(self, entries: Collection[tuple[str, str]], seconds: float) -> bool:
        """Move back the times of the rows whose unique key is one of these actors and operation ids."""
        moved = False
        for table, _, rows, times in self._tables(list(entries)):
            # An UPDATE runs a table's statement triggers even if it finds nothing.
            if times and self._has_rows(table, rows):
                earlier = (sql.SQL("{0} = {0} - make_interval(secs => {1})").format(each, seconds) for each in times)
                self._ask(sql.SQL("UPDATE {} SET {} WHERE {}").format(table, sql.SQL(", ").join(earlier), rows))
                moved = True
        return moved

    def _tables(
        self, keys: Sequence[Sequence[str]]
    ) -> list[tuple[sql.Identifier, bool, sql.Composed, list[sql.Identifier]]]:
        """Each table with a key of that shape, whether it is unlogged, the condition for these keys, and its times."""
        listed = sql.SQL(", ").join
        values = listed(sql.SQL("({})").format(listed(key[::order])) for key in keys for order in (1, -1))
        return [
            (
                sql.Identifier(schema, table),
                is_unlogged,
                sql.SQL("({}) IN ({})").format(listed(map(sql.Identifier, columns)), values),
                list(map(sql.Identifier, times)),
            )
            for schema, table, is_unlogged, columns, times in self._ask(_KEYS, [len(keys[0])])
        ]

    def _has_rows(self, table: sql.Identifier, rows: sql.Composed) -> bool:
        with suppress(Unsupported):
            return bool(self._ask(sql.SQL("SELECT FROM {} WHERE {}").format(table, rows)))
        return False

    def _ask(self, statement: str | sql.Composed, values: Sequence[object] | None = None) -> list[Any]:
        try:
            with self._lock, self._connection.transaction():
                self._connection.execute("SET LOCAL statement_timeout = '5s'; SET LOCAL lock_timeout = '200ms'")
                cursor = self._connection.execute(statement, values)
                return cursor.fetchall() if cursor.description is not None else []
        except psycopg.Error as error:
            # A server that only speaks PostgreSQL's protocol lacks some of its functions.
            kind = Inconclusive if self._connection.closed else Unsupported
            raise kind(f"PostgreSQL did not answer a question of the checks: {type(error).__name__}.") from None
