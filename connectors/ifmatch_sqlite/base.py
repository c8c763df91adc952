"""What the two SQLite drivers share: the predicate, the write and the ledger entry go in one transaction."""

from __future__ import annotations

import sqlite3
from abc import abstractmethod

from ifmatch import Driver, Guarantees
from ifmatch.driver import Attempt, Committed, LedgerEntry, Receipt, Refused, Reply
from ifmatch.limits import MAX_READ

from . import ledger
from .database import Database

PAGE = 1000

GUARANTEES = Guarantees(
    unique_versions=True,
    identity=True,
    metadata_covered=True,
    receipts="ledger",
    ledger_seconds=ledger.SECONDS,
    proven=True,
    base="unused",
    max_body=MAX_READ,
)


class LedgerDriver(Driver):
    _database: Database
    _commits = 0

    @abstractmethod
    def _apply(self, cursor: sqlite3.Cursor, attempt: Attempt) -> Committed | Refused:
        """Make the change if its condition holds."""

    def _check(self, connection: sqlite3.Connection) -> None:
        """Raise unless the ledger is still the one that this driver wrote to."""

    def write(self, attempt: Attempt) -> Reply:
        return self._database.write(self._commit, attempt)

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        if not seal:
            return self._database.read(lambda connection: ledger.find(connection.cursor(), receipt))
        entry = self._database.write(self._seal, receipt)
        return entry if isinstance(entry, LedgerEntry) else None

    def close(self) -> None:
        self._database.close()

    def _commit(self, cursor: sqlite3.Cursor, attempt: Attempt) -> Reply:
        receipt = attempt.receipt
        reply = self._apply(cursor, attempt)
        if isinstance(reply, Committed) and ledger.record(cursor, receipt, reply.state):
            if self._commits % ledger.PRUNE_EVERY == 0:
                ledger.prune(cursor)
            self._commits += 1
            return reply
        if isinstance(reply, Committed):  # under an id that is taken, so the change is undone
            cursor.execute("ROLLBACK")
            cursor.execute("BEGIN")
        entry = ledger.find(cursor, receipt)
        if entry and entry.committed and entry.request == receipt.request:
            return Committed(entry.state, replayed=True)
        return Refused()

    def _seal(self, cursor: sqlite3.Cursor, receipt: Receipt) -> LedgerEntry | None:
        self._check(cursor.connection)
        ledger.record(cursor, receipt, None, committed=False)
        return ledger.find(cursor, receipt)
