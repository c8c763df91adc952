"""The PostgreSQL target. Its outside writer uses plain SQL."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import psycopg

from ifmatch import Attributes, NotWritten, OpenFailed
from ifmatch.toolkit import urls
from ifmatch.toolkit.masking import printable
from ifmatch_postgres import split_url

from ..source import Source, address_in
from ..target import Target

_AMONG = "(actor, operation_id) IN (SELECT * FROM unnest(%s::text[], %s::text[]))"


class PostgresTarget(Target):
    attributes = Attributes("application/vnd.ifmatch+json", metadata={"team": "platform"})

    def __init__(self, url: str, endpoints: Sequence[tuple[str, int] | None], options: Mapping[str, Any]) -> None:
        driver, nodes = urls.connect(url, **options), [Source(url, options).open(each) for each in endpoints]
        super().__init__(driver, url=url, options=options, endpoints=nodes)
        self._conninfo, schema, _ = split_url(url)
        self._tables = f'"{schema}".ifmatch_'
        self._connection: psycopg.Connection[Any] | None = None
        self._lock = threading.Lock()

    def identity(self) -> Mapping[str, str]:
        [(version,)] = self._execute("SHOW server_version")
        return {"server": "PostgreSQL", "version": version}

    def overwrite(self, name: str, body: bytes) -> None:
        self._execute(
            f"INSERT INTO {self._tables}documents (name, body) VALUES (%s, %b)"
            " ON CONFLICT (name) DO UPDATE SET body = excluded.body, encoding = NULL",
            (name, body),
        )

    def remove(self, name: str) -> None:
        self._execute(f"DELETE FROM {self._tables}documents WHERE name = %s", (name,))

    def forget(self, entries: Collection[tuple[str, str]]) -> bool:
        self._execute(f"DELETE FROM {self._tables}ledger WHERE {_AMONG}", _columns(entries))
        return True

    def backdate(self, entries: Collection[tuple[str, str]], seconds: float) -> bool:
        earlier = "recorded_at = recorded_at - make_interval(secs => %s)"
        self._execute(f"UPDATE {self._tables}ledger SET {earlier} WHERE {_AMONG}", (seconds, *_columns(entries)))
        return True

    def close(self) -> None:
        super().close()
        if self._connection:
            self._connection.close()

    def _execute(self, statement: str, values: Sequence[object] | None = None) -> list[Any]:
        try:
            with self._lock:
                if self._connection is None or self._connection.closed:
                    self._connection = psycopg.connect(
                        self._conninfo, autocommit=True, prepare_threshold=None, client_encoding="UTF8"
                    )
                cursor = self._connection.execute(statement, values)
                return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise NotWritten("unreachable", error.diag.message_primary or type(error).__name__) from None


def _columns(entries: Collection[tuple[str, str]]) -> list[list[str]]:
    """The actors and the ids, as the ledger spells them."""
    return [[printable(entry[part]) for entry in entries] for part in (0, 1)]


def from_url(url: str, *, endpoints: Sequence[str] = (), timeout: float = 30, max_connections: int = 10) -> Target:
    if split_url(url).table is not None:
        raise OpenFailed(
            "The checks would write rows into your own table, so they do not run on one. "
            "Vet the same database without ?table= instead."
        )
    url, addresses = _with_port(url), [address_in(each) for each in endpoints]
    if endpoints and (None in addresses or address_in(url) is None):
        raise OpenFailed("An endpoint is of the form postgresql://host:port, and stands in for the URL's one host.")
    return PostgresTarget(url, addresses, {"timeout": timeout, "max_connections": max_connections})


def _with_port(url: str) -> str:
    """The relay that makes real faults needs a port, which most URLs leave to libpq's default."""
    host = re.match(r"\w+://(?:[^/?@]*@)?(?:[\w.-]+|\[[\w:.]+\])(?=[/?]|\Z)", url)
    if host is None or re.search(r"[?&](port|service)=", url) or "PGSERVICE" in os.environ:
        return url
    return f"{host[0]}:{os.environ.get('PGPORT') or 5432}{url[host.end() :]}"
