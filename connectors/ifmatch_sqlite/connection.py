"""One SQLite connection, which checks its files around each use and does not harm those that have replaced them."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from ifmatch.toolkit.signals import with_clean_up

from . import files, replies
from .files import FileId, Log
from .replies import Failure

_T = TypeVar("_T")

_READ_TRIES = 3


@dataclass
class File:
    """The database that a store opened."""

    path: str
    resolved: str
    """Without symbolic links. SQLite names the log after this."""
    durable: bool
    id: FileId | None = None
    """Set by the first connection. Another file at the same path is another database."""

    def has_log(self) -> bool:
        """Whether there is a write-ahead log or a rollback journal, without which the file may not be whole."""
        return files.is_file(f"{self.resolved}-wal") or files.is_file(f"{self.resolved}-journal")

    def connect(self, options: str) -> sqlite3.Connection:
        # SQLite's own wait for a lock ignores signals and would hold up a fork, so `Database` does the waiting.
        address = f"{Path(self.path).as_uri()}?{options}"
        return sqlite3.connect(address, timeout=0, isolation_level=None, check_same_thread=False, uri=True)


class LogReplaced(Failure):
    """Every connection of this process to the database has to be closed before another can be opened."""

    def __init__(self, path: str) -> None:
        super().__init__(
            "unreachable",
            f"the write-ahead log of {path} was deleted or overwritten while this process had it open, and "
            "recent commits may have gone with it. Try again; if this lasts, close every connection to the database, "
            "the application's own too",
        )


class Connection:
    def __init__(self, file: File, open_log: Callable[[], Log | None], *, immutable: bool = False) -> None:
        """`open_log` gives the log of another open connection, if there is one. `immutable` takes no locks."""
        # Never mode=rwc, or a file that was deleted would come back empty.
        self.sql = file.connect("mode=ro&immutable=1" if immutable else "mode=rw")
        # SQLite does not check that text is UTF-8, and a row with a stray byte must still be readable.
        self.sql.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        file.id = file.id or files.file_id(files.stat(file.path))
        self._file, self._open_log, self._immutable = file, open_log, immutable
        self._configured = False
        self._changed_at: int | None = None
        self.log: Log | None = None
        self.reusable = False
        self.inherited = False
        """It was in use when this process was forked, so it is the parent's."""
        self.claim: dict[str, object] = {}
        """Holds the loan under which a thread uses it."""

    def read(self, work: Callable[[sqlite3.Connection], _T]) -> _T:
        """Run `work` on one state of the database."""
        for _ in range(_READ_TRIES):
            if self._immutable:
                before = self._state_on_disk()
                result = work(self.sql)
                if before == self._state_on_disk() and not self._file.has_log():
                    return result
                break
            self.check()
            start = self.log.position() if self.log else None
            result = work(self.sql)
            self.sql.rollback()
            if self.log is None or self.log.kept_snapshot(start):
                return result
            self._changed_at = None
        raise Failure("busy", f"{self._file.path} kept changing while it was read")

    def check(self) -> None:
        """Raise unless the next transaction would use the files that are at the path."""
        changed_at = self._state_on_disk()
        if not self._configured:
            self._configure()
        if self.log is None:
            self.log = self._find_log()
        self._check_log()
        if changed_at != self._changed_at:
            # SQLite keeps its cached pages if the file is overwritten in place, as `cp` does.
            self.sql.execute("PRAGMA shrink_memory")
            self._changed_at = changed_at

    def confirm(self) -> None:
        """Raise unless the commit that has just ended went to the files that are at the path. Runs no SQL."""
        self._changed_at = self._state_on_disk()
        self._check_log(just_written=True)

    def roll_back(self) -> None:
        if self.reusable and self.sql.in_transaction:
            self.reusable = False
            self.sql.rollback()
            self.reusable = True

    def close(self) -> None:
        """Close without touching files that are no longer those it opened.

        The last connection to close copies its log into the database and deletes it, which would ruin a backup that
        was restored in place. A read-only connection cannot do that, so after any doubt one is made to close last.
        """
        self.reusable = False
        path, opened = self._file.path, []

        def close_beside_a_reader() -> None:
            try:
                opened.append(self._file.connect("mode=ro"))
                opened[0].execute("BEGIN")
                opened[0].execute("PRAGMA schema_version").fetchall()  # it keeps the lock even if this fails
            except sqlite3.Error as error:
                if replies.code_of(error) is None:
                    raise
            self.sql.close()

        def close_reader() -> None:
            for reader in opened:
                reader.close()

        intact = self.log.is_intact() if self.log else not files.is_file(f"{self._file.resolved}-wal")
        # SQLite itself leaves the log alone if the database has moved.
        if intact or files.file_id(files.stat(path)) != self._file.id:
            self.sql.close()
        else:
            with_clean_up(close_beside_a_reader, close_reader)

    def _state_on_disk(self) -> int:
        found = files.stat(self._file.path)
        if found is None or files.file_id(found) != self._file.id:
            self.reusable = False
            raise Failure(
                "unreachable", f"{self._file.path} was deleted, moved or replaced after it was opened; open it again"
            )
        return found.st_ctime_ns

    def _check_log(self, *, just_written: bool = False) -> None:
        if self.log and not (self.log.lock_again() and self.log.is_intact(just_written=just_written)):
            self.reusable = False
            raise LogReplaced(self._file.path)

    def _find_log(self) -> Log | None:
        """None with a rollback journal. Anyone may switch such a database to WAL mode, which a read brings to light."""
        self.sql.execute("PRAGMA schema_version").fetchall()
        if self.sql.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
            return None
        return self._open_log() or Log(self._file.resolved, self._file.id)

    def _configure(self) -> None:
        # EXTRA is FULL in WAL mode. With a rollback journal it also syncs the folder, which a commit there needs.
        self.sql.execute(f"PRAGMA synchronous = {'EXTRA' if self._file.durable else 'NORMAL'}")
        self.sql.execute("PRAGMA fullfsync = ON")
        self.sql.execute("PRAGMA foreign_keys = ON")
        # An UPDATE that fires a trigger first saves the pages that it changes, by default to a temporary file.
        self.sql.execute("PRAGMA temp_store = MEMORY")
        self._configured = self.reusable = True
