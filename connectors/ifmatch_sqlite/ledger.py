"""The ledger: one entry for each operation, written in the transaction of its write."""

from __future__ import annotations

import sqlite3
import time

from ifmatch.driver import LedgerEntry, Receipt, Record

SECONDS = 7 * 24 * 3600
"""How long an entry is kept. It is fixed, as every process that shares a file must count on the same."""

PRUNE_EVERY = 64

_AFTER = "(actor, operation_id) > (?, ?)"


def find(cursor: sqlite3.Cursor, receipt: Receipt) -> LedgerEntry | None:
    row = cursor.execute(
        "SELECT request, committed, revision, instance FROM ifmatch_ledger WHERE actor = ? AND operation_id = ?",
        (receipt.actor, receipt.operation_id),
    ).fetchone()
    if row is None:
        return None
    request, committed, revision, instance = row
    return LedgerEntry(request, bool(committed), Record(revision, instance=instance) if revision else None)


def record(cursor: sqlite3.Cursor, receipt: Receipt, state: Record | None, committed: bool = True) -> bool:
    """False if the id has an entry already, which stays as it is."""
    revision, instance = (state.token, state.instance) if state else (None, None)
    cursor.execute(
        "INSERT INTO ifmatch_ledger VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (receipt.actor, receipt.operation_id, receipt.request, 1 if committed else 0, revision, instance, time.time()),
    )
    return cursor.rowcount == 1


def prune(cursor: sqlite3.Cursor) -> None:
    """Remove what has expired from the next stretch of the ledger, four times as long as the writes since the last.

    A sweep needs no index by time, which would cost every commit another page.
    """
    start = cursor.execute("SELECT swept_actor, swept_id FROM ifmatch_meta").fetchone()
    end = cursor.execute(
        f"SELECT actor, operation_id FROM ifmatch_ledger WHERE {_AFTER} ORDER BY 1, 2 LIMIT 1 OFFSET ?",
        (*start, 4 * PRUNE_EVERY),
    ).fetchone()
    until = " AND (actor, operation_id) <= (?, ?)" if end else ""
    cursor.execute(
        f"DELETE FROM ifmatch_ledger WHERE recorded_at < ? AND {_AFTER}{until}",
        (time.time() - SECONDS, *start, *(end or ())),
    )
    cursor.execute("UPDATE ifmatch_meta SET swept_actor = ?, swept_id = ?", end or ("", ""))
