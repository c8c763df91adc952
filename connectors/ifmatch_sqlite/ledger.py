"""What both drivers share: ifmatch's own tables, and the transaction that holds a write and its ledger entry."""

from __future__ import annotations

import sqlite3
import time
from abc import abstractmethod

from ifmatch import Driver
from ifmatch.driver import Attempt, Committed, LedgerEntry, Receipt, Record, Refused, Reply
from ifmatch.toolkit.ledgers import SECONDS, entry_of, record_or_replay

from .database import Database
from .replies import Failure

FORMAT = 1
"""Kept in a table and not in a pragma, as the file may be an application's, whose pragmas are its own."""

PRUNE_EVERY = 64

PAGE = 1000
"""How many names one query of a listing fetches."""

RANDOM = "lower(hex(randomblob(12)))"
"""A new revision or instance. Random and not counted, so that none comes back when a backup is restored."""

CREATE = (
    "CREATE TABLE ifmatch_meta (format INTEGER NOT NULL, store_id TEXT NOT NULL, swept_actor TEXT, swept_id TEXT)",
    # The body comes last, so that reading a head does not walk its pages.
    """CREATE TABLE ifmatch_documents (
    name TEXT NOT NULL PRIMARY KEY,
    instance TEXT NOT NULL,
    revision TEXT NOT NULL,
    attributes TEXT NOT NULL,
    body BLOB NOT NULL
)""",
    # A script that edits a document and knows nothing of versions still retires the old one.
    f"""CREATE TRIGGER ifmatch_documents_edited AFTER UPDATE ON ifmatch_documents WHEN NEW.revision = OLD.revision
BEGIN UPDATE ifmatch_documents SET revision = {RANDOM} WHERE name = NEW.name; END""",
    """CREATE TABLE ifmatch_ledger (
    actor TEXT NOT NULL,
    operation_id TEXT NOT NULL,
    request TEXT NOT NULL,
    committed INTEGER NOT NULL,
    revision TEXT,
    instance TEXT,
    recorded_at REAL NOT NULL,
    PRIMARY KEY (actor, operation_id)
) WITHOUT ROWID""",
    f"INSERT INTO ifmatch_meta VALUES ({FORMAT}, {RANDOM}, '', '')",
)

DROP = ("DROP TABLE ifmatch_ledger", "DROP TABLE ifmatch_documents", "DROP TABLE ifmatch_meta")


class LedgerDriver(Driver):
    """Compares the condition, makes the change and records the receipt in one transaction."""

    _database: Database
    _id: str | None
    """The id of the store that was opened."""
    _commits = 0

    @abstractmethod
    def _apply(self, connection: sqlite3.Connection, attempt: Attempt) -> Committed | Refused:
        """Make the change if its condition holds."""

    def write(self, attempt: Attempt) -> Reply:
        return self._database.write(lambda connection: self._commit(connection, attempt), tells_of_loss=True)

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        if not seal:
            return self._database.read(lambda connection: _find(connection, receipt))
        entry = self._database.write(lambda connection: self._seal(connection, receipt))
        return entry if isinstance(entry, LedgerEntry) else None

    def close(self) -> None:
        self._database.close()

    def _commit(self, connection: sqlite3.Connection, attempt: Attempt) -> Reply:
        receipt = attempt.receipt

        def undo() -> None:
            connection.execute("ROLLBACK")
            connection.execute("BEGIN")

        reply = record_or_replay(
            receipt,
            self._apply(connection, attempt),
            record=lambda state: _record(connection, receipt, state, committed=True),
            undo=undo,
            find=lambda: _find(connection, receipt),
        )
        if isinstance(reply, Committed) and not reply.replayed:
            if self._commits % PRUNE_EVERY == 0:
                _prune(connection)
            self._commits += 1
        return reply

    def _seal(self, connection: sqlite3.Connection, receipt: Receipt) -> LedgerEntry | None:
        if store_id(connection) != self._id:
            return None  # a new ledger knows nothing of what the old one held
        _record(connection, receipt, None, committed=False)
        return _find(connection, receipt)


def store_id(connection: sqlite3.Connection) -> str | None:
    """The store's random id, or None if the database has no store yet."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'ifmatch_meta'").fetchone():
        return None
    found, identity = connection.execute("SELECT format, store_id FROM ifmatch_meta").fetchone() or (None, None)
    if found != FORMAT:
        raise Failure("unsupported", f"it has format {found!r}, and this release reads {FORMAT}; upgrade ifmatch")
    return str(identity)


def create_store(connection: sqlite3.Connection) -> str:
    """Create ifmatch's tables unless they are there, and return the store's id."""
    while (identity := store_id(connection)) is None:
        for statement in CREATE:
            connection.execute(statement)
    return identity


def _find(connection: sqlite3.Connection, receipt: Receipt) -> LedgerEntry | None:
    row = connection.execute(
        "SELECT request, committed, revision, instance FROM ifmatch_ledger WHERE actor = ? AND operation_id = ?",
        (receipt.actor, receipt.operation_id),
    ).fetchone()
    return None if row is None else entry_of(*row)


def _record(connection: sqlite3.Connection, receipt: Receipt, state: Record | None, *, committed: bool) -> bool:
    """False if the id has an entry already, which stays as it is."""
    revision, instance = (state.token, state.instance) if state else (None, None)
    entry = receipt.actor, receipt.operation_id, receipt.request, int(committed), revision, instance, time.time()
    insert = "INSERT INTO ifmatch_ledger VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    return connection.execute(insert, entry).rowcount == 1


def _prune(connection: sqlite3.Connection) -> None:
    """Remove the expired entries from the next stretch of the ledger. The sweep moves four times as fast as it grows.

    A sweep needs no index by time, which would cost every commit another page.
    """
    after = "(actor, operation_id) > (?, ?)"
    start = connection.execute("SELECT swept_actor, swept_id FROM ifmatch_meta").fetchone()
    end = connection.execute(
        f"SELECT actor, operation_id FROM ifmatch_ledger WHERE {after} ORDER BY 1, 2 LIMIT 1 OFFSET ?",
        (*start, 4 * PRUNE_EVERY),
    ).fetchone()
    until = " AND (actor, operation_id) <= (?, ?)" if end else ""
    connection.execute(
        f"DELETE FROM ifmatch_ledger WHERE recorded_at < ? AND {after}{until}",
        (time.time() - SECONDS, *start, *(end or ())),
    )
    connection.execute("UPDATE ifmatch_meta SET swept_actor = ?, swept_id = ?", end or ("", ""))
