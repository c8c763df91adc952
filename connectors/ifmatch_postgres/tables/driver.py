"""The rows of an application's own table, as JSON documents named by primary key."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import psycopg
from psycopg.sql import SQL, Composed, Identifier, Literal

from ifmatch import Attributes, BadDocument, NotWritten, OpenFailed, ReadFailed
from ifmatch.documents import codec
from ifmatch.driver import Attempt, Committed, Receipt, Record, Refused, Reply
from ifmatch.limits import MAX_READ
from ifmatch.toolkit import ledgers, signals
from ifmatch.toolkit.retries import paged
from ifmatch.toolkit.tables import named_columns, parse_row

from .. import database
from ..address import SCHEMA
from ..database import TIMEOUT, Session
from ..ledger import PAGE, LedgerDriver
from ..pool import MAX_CONNECTIONS, ConnectionSource
from . import cells, layout, rows
from .layout import Layout
from .rows import Row

_JSON = Attributes("application/json")
_MIGRATIONS_IN_A_ROW = 5

_RUN_DEFERRED = [SQL("SET CONSTRAINTS ALL IMMEDIATE")] * 3
"""Deferred triggers run before the row is read back, or they could alter it afterwards. Each may defer others anew."""


class TableDriver(LedgerDriver):
    """Nothing is added to the table. A version is made from the row's xmin, its values and the table's columns."""

    guarantees = replace(ledgers.GUARANTEES, identity=False)

    def __init__(
        self,
        conninfo: str,
        table: str,
        *,
        schema: str = SCHEMA,
        pool: ConnectionSource | None = None,
        timeout: float = TIMEOUT,
        max_connections: int = MAX_CONNECTIONS,
        create: bool = True,
    ) -> None:
        """`table` is written as in SQL. `schema` is where the ledger is. The rest is as for `PostgresDriver`."""
        if not (isinstance(table, str) and cells.is_text(table)):
            raise OpenFailed("`table` is the name of a table, written as in SQL.")
        super().__init__(conninfo, schema, pool, timeout, max_connections)
        self._limit_waits = SQL("SET LOCAL lock_timeout = {}").format(self._wait_ms)
        self._table = self._database.set_up(lambda session: layout.find(session, table))
        self._layout = self._database.set_up(self._inspect)
        self._database.set_up(partial(self._open, create=create))
        self._opening = self._limit_waits, self._table.lock, self._enter, self._table.shape

    def locate(self, resource: str) -> str:
        rows.check_spelling(resource)
        return f"postgresql:{self._id}:{self._table.quoted}/{resource}"

    def read(self, resource: str) -> Record | None:
        row = self._database.read(partial(self._select, resource=resource))
        return row and _record(row, row.document())

    def head(self, resource: str) -> Record | None:
        row = self._database.read(partial(self._select, resource=resource))
        return row and Record(row.token, attributes=_JSON)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        """In the order of the primary key, so 9 comes before 10."""

        def page(last: str) -> tuple[list[str], str | None]:
            query = partial(rows.select_keys, schema=self.schema, after=last or after)
            known, keys = self._database.read(partial(self._query, query=query))
            names = [rows.name_of(known, key) for key in keys]
            return [name for name in names if name.startswith(prefix)], names[-1] if len(names) == PAGE else None

        return paged(page)

    def write(self, attempt: Attempt) -> Reply:
        given = attempt.attributes
        if given and (given.metadata or given.encoding or given.extra):
            raise NotWritten("unsupported", "a table's rows have no metadata and no encoding")
        return self._database.write(partial(self._commit, attempt))

    def _commit(self, attempt: Attempt, session: Session) -> Reply:
        receipt, reply = attempt.receipt, self._apply(session, attempt)
        if isinstance(reply, Committed):
            try:
                session.commit(self._record_or_fail(receipt, reply.state))
            except psycopg.errors.DivisionByZero:
                session.in_doubt = False
                session.roll_back()
                if (entry := self._find(session, receipt)) is None:
                    raise
                return ledgers.replay(receipt, entry)
            self._commits += 1
            return reply
        return ledgers.replay(receipt, self._find(session, receipt))

    def _record_or_fail(self, receipt: Receipt, state: Record | None) -> Composed:
        """Only an error stops a COMMIT that is already sent, and plain SQL has no RAISE. So a taken id divides by 0."""
        values = SQL(", ").join(map(Literal, [*self._entry(receipt), True, state and state.token, None]))
        return SQL("SELECT 1 / {}.ifmatch_record({})::int").format(Identifier(self.schema), values)

    def _apply(self, session: Session, attempt: Attempt) -> Committed | Refused:
        """Make the change if its condition holds, and leave the transaction open. Raises unless the row is as asked."""
        for _ in range(_MIGRATIONS_IN_A_ROW):
            known, failure = self._layout, None
            try:
                if reply := self._change(session, attempt, known):
                    return reply
            except (psycopg.DatabaseError, BadDocument, NotWritten, ReadFailed) as error:
                signals.reraise(error)
                if isinstance(error, psycopg.OperationalError):
                    raise
                failure = error
            # The table is to blame only if no other writer, and no migration, came first.
            session.roll_back()
            latest, now = self._row(session, attempt.resource)
            if not _meets(now, attempt):
                return Refused()
            if latest.shape == known.shape:
                raise failure or self._why_ignored(session)
        raise _keeps_changing()

    def _change(self, session: Session, attempt: Attempt, known: Layout) -> Committed | Refused | None:
        """Read the row, change it and read it back. None if that changed no row, or met a migration.

        The statement tests only xmin. The rest of the version is compared here.
        """
        key, condition = rows.key_of(known, attempt.resource), attempt.condition
        select = rows.select(known, self.schema, key)
        # The server ends the transaction of a client that has vanished, whose locks would stop every other writer.
        begin = SQL("BEGIN"), SQL("SET LOCAL idle_in_transaction_session_timeout = {}").format(self._wait_ms)
        *_, [(shape,)], found = session.script(*begin, *self._opening, select)
        if shape != known.shape:
            return None
        if not _meets(old := _row_named(attempt.resource, known, found), attempt):
            return Refused()
        before = old.document() if old and attempt.body else None
        wanted = {} if attempt.body is None else parse_row(attempt.body.read(), self._table.name, known.columns)
        changed = rows.changes(known, before, wanted)
        if condition is None:
            statement = rows.insert(known, key, changed)
        elif attempt.body is None:
            statement = rows.delete(known, key, condition.token)
        else:
            statement = rows.update(known, key, condition.token, changed)
        if not session.execute(*statement).rowcount:
            return None
        new = _row_in(known, session.script(*_RUN_DEFERRED, select)[-1])
        if attempt.body is None:
            if new:
                raise NotWritten("invalid", "a trigger on the table would put the row back")
            return Committed()
        if new is None or new.name != attempt.resource:
            raise NotWritten(
                "invalid",
                "the row would not be there under this name: its key's type spells it another way, a trigger moves or "
                "deletes it, or a policy hides it",
            )
        after = new.document()
        named = {name: wanted.get(name) for name in named_columns(attempt.change) & known.columns.keys()}
        rows.check_stored(known, changed | named, wanted, before, after)
        return Committed(_record(new, after))

    def _why_ignored(self, session: Session) -> NotWritten:
        if session.row("SELECT row_security_active(%s::text)", (self._table.quoted,)) == (True,):
            return NotWritten("forbidden", "a row-level security policy, or a trigger, does not allow this write")
        return NotWritten("invalid", "a trigger or a rule on the table ignored the write")

    def _select(self, session: Session, resource: str) -> Row | None:
        return self._row(session, resource)[1]

    def _row(self, session: Session, resource: str) -> tuple[Layout, Row | None]:
        known, found = self._query(session, lambda known: rows.select(known, self.schema, rows.key_of(known, resource)))
        return known, _row_named(resource, known, found)

    def _query(self, session: Session, query: Callable[[Layout], Composed]) -> tuple[Layout, list[database.Row]]:
        """Run a query made for the table as it was last seen, and again if a migration has changed it since."""
        for _ in range(_MIGRATIONS_IN_A_ROW):
            known, failure = self._layout, None
            try:
                *_, [(shape,)], found = session.script(*self._opening, query(known))
                if shape == known.shape:
                    return known, found
            except (psycopg.ProgrammingError, psycopg.DataError, ReadFailed) as error:
                signals.reraise(error)
                failure = error
            self._layout = latest = self._inspect(session)
            if failure and latest.shape == known.shape:
                raise failure
        raise _keeps_changing()

    def _inspect(self, session: Session) -> Layout:
        return layout.inspect(session, self._table, self._limit_waits)


def _row_in(known: Layout, found: list[database.Row]) -> Row | None:
    return Row(known, *found[0]) if found else None


def _row_named(resource: str, known: Layout, found: list[database.Row]) -> Row | None:
    # One row has one name, or a rule about a name could be passed by another spelling.
    if (row := _row_in(known, found)) and row.name != resource:
        raise ReadFailed("invalid", f"the name of that row is written {row.name!r}")
    return row


def _keeps_changing() -> ReadFailed:
    return ReadFailed("busy", "the table's columns keep changing")


def _meets(row: Row | None, attempt: Attempt) -> bool:
    return (row and row.token) == (attempt.condition and attempt.condition.token)


def _record(row: Row, document: rows.Document) -> Record:
    if len(body := codec.dumps(document)) > MAX_READ:
        raise rows.too_large()
    return Record(row.token, body, attributes=_JSON)
