"""Calls on one database, and the line between a write that failed and one that is in doubt."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg.sql import SQL, Composed

from ifmatch import BadDocument, NotWritten, OpenFailed, ReadFailed
from ifmatch.driver import Ambiguous, Rejected
from ifmatch.toolkit import signals
from ifmatch.toolkit.forks import PerProcess
from ifmatch.toolkit.names import checked_timeout
from ifmatch.toolkit.retries import retried

from . import address, replies
from .pool import Connection, ConnectionSource, Loan, Pool

_T = TypeVar("_T")

Row = tuple[Any, ...]
Query = str | SQL | Composed

TIMEOUT = 30.0

_CONNECTIONS_IN_A_ROW = 6
"""How many connections may fail before a call does. One that broke says little of the next, so there is no pause."""

_FAILURES = (psycopg.Error, ReadFailed, NotWritten, BadDocument)


class Session:
    """One call's use of a connection. It prepares no statement and changes no setting beyond its transaction, as
    behind a pooler the next one may run on another server connection."""

    def __init__(self) -> None:
        self.loan: Loan | None = None
        self.in_doubt = False
        """A request that may commit has been sent."""

    @property
    def connection(self) -> Connection:
        assert self.loan is not None and self.loan.connection is not None
        return self.loan.connection

    def execute(self, query: Query, values: Sequence[object] | None = None, *, binary: bool = False) -> Any:
        # A caller's cursor class is where tracing hooks in. These two kinds cannot bind our values.
        cursor = self.connection.cursor(row_factory=tuple_row)
        if isinstance(cursor, psycopg.ClientCursor | psycopg.RawCursor):
            cursor = psycopg.Cursor(self.connection, row_factory=tuple_row)
        cursor.execute(query, values, prepare=False, binary=binary)
        return cursor

    def row(self, query: Query, values: Sequence[object] | None = None) -> Row | None:
        found: Row | None = self.execute(query, values, binary=True).fetchone()
        return found

    def script(self, *queries: SQL | Composed) -> list[list[Row]]:
        """The rows of each query. They take one round trip, in one transaction."""
        cursor, results = self.execute(SQL("; ").join(queries)), []
        for _ in queries:
            results.append(cursor.fetchall() if cursor.description else [])
            cursor.nextset()
        return results

    def commit(self, last: Composed) -> None:
        """Run `last`, and commit unless it fails. A trigger that is still deferred can only fail, and alter nothing."""
        self.in_doubt = True
        self.script(last, SQL("SET TRANSACTION READ ONLY"), SQL("COMMIT"))

    def roll_back(self) -> None:
        if self.connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            self.execute("ROLLBACK")


class Database:
    def __init__(self, conninfo: str, pool: ConnectionSource | None, timeout: float, max_connections: int) -> None:
        self.timeout = checked_timeout(timeout)
        if type(max_connections) is not int or max_connections < 1:
            raise OpenFailed("`max_connections` is a whole number, and at least 1.")
        given = address.parsed(conninfo)
        if pool is not None and (given or not _is_pool(pool)):
            raise OpenFailed(
                "`pool` is a psycopg_pool.ConnectionPool, and not an async one. It says where to connect, so the URL "
                "is then postgresql://, with no more than ?table= and ?schema=."
            )
        self._credentials = address.credentials_in(given)
        self._pool_owner = None if pool is None else os.getpid()
        source = address.with_defaults(given, timeout) if pool is None else pool
        self._pool = PerProcess(partial(Pool, source, max_connections, self.timeout))
        self._closed = False

    def set_up(self, work: Callable[[Session], _T]) -> _T:
        """Run a step of opening, whose every failure is `OpenFailed`."""
        try:
            return retried(partial(self.read, work))
        except ReadFailed as error:
            signals.reraise(error)
            self.close()
            raise OpenFailed(f"Cannot use this PostgreSQL database: {error.detail}.") from None

    def read(self, work: Callable[[Session], _T]) -> _T:
        """Run `work`, which is safe to repeat, or raise `ReadFailed`."""
        result = self.write(work)
        if isinstance(result, Rejected | Ambiguous):
            passing = isinstance(result, Ambiguous) or (result.reason == "busy" and result.retry_after is not None)
            reason = result.reason if isinstance(result, Rejected) and not passing else "unreachable"
            raise ReadFailed(reason, result.detail, result.provider)
        return result

    def write(self, work: Callable[[Session], _T]) -> _T | Rejected | Ambiguous:
        """Run `work`, and roll back what it leaves open. It runs again if its connection fails before any doubt."""
        give_up, tries, connected = time.monotonic() + self.timeout, 0, False
        while True:
            session, tries = Session(), tries + 1
            try:
                return self._lend(partial(_run, work, session))
            except _FAILURES as error:
                signals.reraise(error)
                connected |= session.loan is not None
                may_repeat = not session.in_doubt and tries < _CONNECTIONS_IN_A_ROW and time.monotonic() < give_up
                if not (may_repeat and replies.lost_connection(error)):
                    return self._reply_to(error, session, connected=connected)

    def close(self) -> None:
        self._closed = True
        if self._pool.made:
            self._pool.made.close()

    def _lend(self, work: Callable[[Loan], _T]) -> _T:
        if self._closed:
            raise ReadFailed("invalid", "the store is closed")
        if self._pool_owner not in (None, os.getpid()):
            raise ReadFailed("unsupported", "the pool belongs to the parent process; open a new one after a fork")
        return self._pool.get().lend(work)

    def _reply_to(
        self, error: psycopg.Error | ReadFailed | NotWritten | BadDocument, session: Session, *, connected: bool
    ) -> Rejected | Ambiguous:
        if not isinstance(error, psycopg.Error):
            return Ambiguous(error.detail) if session.in_doubt else Rejected(error.reason, error.detail, error.provider)
        reply = replies.rejection(error, self._credentials)
        if session.loan and session.loan.timed_out and not error.sqlstate:
            reply = Rejected("unreachable", f"the server did not answer within {self.timeout:g} s")
        elif connected and replies.lost_connection(error):
            reply = replace(reply, retry_after=0)  # the server takes connections, so a try after a pause may do
        if session.in_doubt and not replies.rolled_back(error):
            return Ambiguous(reply.detail, reply.provider)
        return reply


def _run(work: Callable[[Session], _T], session: Session, loan: Loan) -> _T:
    session.loan = loan
    try:
        result = work(session)
    except _FAILURES as error:
        signals.reraise(error)
        if isinstance(error, psycopg.Error) and error.sqlstate == replies.STANDBY:
            session.connection.close()  # a new connection may find the new primary
        _tidy(session)
        raise
    _tidy(session)
    return result


def _tidy(session: Session) -> None:
    try:
        session.roll_back()
    except psycopg.Error as error:  # the pool closes the connection, which rolls back too
        signals.reraise(error)


def _is_pool(pool: object) -> bool:
    take = getattr(pool, "getconn", None)
    return callable(take) and hasattr(pool, "putconn") and not inspect.iscoroutinefunction(take)
