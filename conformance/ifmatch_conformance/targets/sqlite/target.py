"""The SQLite target."""

from __future__ import annotations

import os
import sqlite3
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import parse_qs, quote

from ifmatch import Attributes, Driver, NotWritten, OpenFailed
from ifmatch.toolkit import urls
from ifmatch_sqlite import SQLiteDriver

from ...results import Check
from ...target import Target
from .checks import a_crash_leaves_write_and_receipt_together

# The ledger's sweep may have stopped at an entry that is removed.
_RESET_SWEEP = "UPDATE ifmatch_meta SET swept_actor = '', swept_id = '' WHERE swept_actor = ?"


class SQLiteTarget(Target):
    attributes = Attributes("application/vnd.ifmatch+json", metadata={"team": "platform"})
    embedded = True

    def __init__(self, driver: SQLiteDriver, **options: Any) -> None:
        # By its path, as each opening of sqlite:// makes another database.
        super().__init__(driver, url=f"sqlite:///{quote(driver.path)}", options=options)
        self.path = driver.path
        self._turn = threading.Lock()
        self._outside = sqlite3.connect(self.path, 30, isolation_level="IMMEDIATE", check_same_thread=False)
        # What the outside writer does need not outlast a power cut.
        self._outside.execute("PRAGMA synchronous = NORMAL")

    def identity(self) -> Mapping[str, str]:
        return {"server": "SQLite", "version": sqlite3.sqlite_version}

    def overwrite(self, name: str, body: bytes) -> None:
        self._execute(
            "INSERT INTO ifmatch_documents VALUES (?, ?, ?, '{}', ?)"
            " ON CONFLICT (name) DO UPDATE SET body = excluded.body",
            (name, os.urandom(12).hex(), os.urandom(12).hex(), body),
        )

    def remove(self, name: str) -> None:
        self._execute("DELETE FROM ifmatch_documents WHERE name = ?", (name,))

    def checks(self) -> Sequence[Check]:
        return [a_crash_leaves_write_and_receipt_together]

    def forget(self, entries: Collection[tuple[str, str]]) -> bool:
        self._execute("DELETE FROM ifmatch_ledger WHERE actor = ? AND operation_id = ?", *entries)
        self._execute(f"{_RESET_SWEEP} AND swept_id = ?", *entries)
        return True

    def backdate(self, entries: Collection[tuple[str, str]], seconds: float) -> bool:
        update = "UPDATE ifmatch_ledger SET recorded_at = recorded_at - ? WHERE actor = ? AND operation_id = ?"
        self._execute(update, *((seconds, *entry) for entry in entries))
        return True

    @contextmanager
    def other_store(self) -> Iterator[Driver]:
        with tempfile.TemporaryDirectory(prefix="ifmatch-") as folder:
            path = os.path.join(folder, os.path.basename(self.path))
            with closing(urls.connect(f"sqlite:///{quote(path)}")) as driver:
                yield driver

    def clean_up(self, name: str) -> None:
        self.remove(name)
        self._execute("DELETE FROM ifmatch_ledger WHERE actor = ?", (name,))
        self._execute(_RESET_SWEEP, (name,))

    def close(self) -> None:
        self._outside.close()
        super().close()

    def _execute(self, statement: str, *rows: tuple[object, ...]) -> None:
        try:
            with self._turn, self._outside:
                self._outside.executemany(statement, rows)
        except sqlite3.Error as error:
            raise NotWritten("busy", f"{self.path}: {error}") from None


def from_url(url: str, *, timeout: float = 30, durable: bool = True) -> Target:
    if "table" in parse_qs(url.partition("?")[2], keep_blank_values=True):
        raise OpenFailed(
            "The checks would write rows into your own table, so they do not run on one. "
            "Vet a scratch database in the same folder instead, such as sqlite:///scratch.db."
        )
    driver = urls.connect(url, timeout=timeout, durable=durable)
    assert isinstance(driver, SQLiteDriver)
    return SQLiteTarget(driver, timeout=timeout, durable=durable)
