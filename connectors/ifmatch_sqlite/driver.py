"""Documents by name, in a table of ifmatch's own."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

from ifmatch import Attributes, Delete, OpenFailed
from ifmatch.driver import Attempt, Committed, Record, Refused
from ifmatch.limits import MAX_READ
from ifmatch.toolkit import formats
from ifmatch.toolkit.ledgers import GUARANTEES
from ifmatch.toolkit.retries import paged

from . import ledger
from .database import TIMEOUT, Database
from .ledger import PAGE, LedgerDriver
from .replies import Failure

_CURRENT = "name = ? AND revision = ? AND instance = ?"
_SELECT = "SELECT revision, {}, instance, attributes FROM ifmatch_documents WHERE name = ?"
_SMALL = 2**18
# SQLite knows the length of a BLOB without loading it. Text, which a script may have stored, it would load.
_READ = _SELECT.format(f"CASE WHEN typeof(body) != 'text' AND length(body) <= {_SMALL} THEN CAST(body AS BLOB) END")
_KEYS = f"SELECT name FROM ifmatch_documents WHERE name >= max(?, ?) AND name != ? ORDER BY name LIMIT {PAGE}"
_HEAD = _SELECT.format("rowid")
_CREATE = "INSERT INTO ifmatch_documents VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_UPDATE = (
    "UPDATE ifmatch_documents SET revision = ?, attributes = coalesce(?, attributes), body = coalesce(?, body)"
    f" WHERE {_CURRENT}"
)
_DELETE = f"DELETE FROM ifmatch_documents WHERE {_CURRENT}"


class SQLiteDriver(LedgerDriver):
    guarantees = replace(GUARANTEES, metadata_covered=True, opaque_bodies=True)

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        timeout: float = TIMEOUT,
        durable: bool = True,
        create: bool = True,
    ) -> None:
        """With no path the store is temporary. `timeout` is the longest wait for a lock, in seconds.

        `durable=False` skips the sync at each commit, so a power cut can undo writes that were reported as applied.
        `create=False` refuses a file that holds no store yet, and leaves it as it is.
        """
        self._remove = None
        if path is None:
            folder = tempfile.mkdtemp(prefix="ifmatch-")
            self._remove = weakref.finalize(self, _remove_folder, folder, os.getpid())
            path, durable = os.path.join(folder, "store.db"), False
        self._database = database = Database(path, timeout=timeout, durable=durable)
        self.path = database.path
        if create:
            database.create()
        found = database.set_up(ledger.store_id, writes=False)
        if found is None and not create:
            database.close()
            raise OpenFailed(f"{self.path} holds no ifmatch store.")
        self._id = found or database.set_up(ledger.create_store, writes=True)
        if found is None:
            # Or the tables would be in the log alone, and go if that is deleted.
            database.set_up(lambda connection: connection.execute("PRAGMA wal_checkpoint").fetchall(), writes=False)

    def locate(self, resource: str) -> str:
        return f"sqlite:{self._id}/{resource}"

    def read(self, resource: str) -> Record | None:
        return self._database.read(partial(_read, resource))

    def head(self, resource: str) -> Record | None:
        row = self._database.read(lambda connection: connection.execute(_HEAD, (resource,)).fetchone())
        return None if row is None else Record(row[0], None, row[2], _attributes(row[3]))

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        def page(last: str) -> tuple[list[str], str | None]:
            bounds = prefix, last or after, last or after
            rows = self._database.read(lambda connection: connection.execute(_KEYS, bounds).fetchall())
            names = [name for (name,) in rows if name.startswith(prefix)]
            return names, names[-1] if len(names) == PAGE else None

        return paged(page)

    def close(self) -> None:
        super().close()
        if self._remove is not None:
            self._remove()

    def _apply(self, connection: sqlite3.Connection, attempt: Attempt) -> Committed | Refused:
        condition, attributes, body = attempt.condition, attempt.attributes, attempt.body
        revision = os.urandom(12).hex()
        if condition is None:
            assert attributes is not None and body is not None
            state = Record(revision, body.read(), os.urandom(12).hex(), attributes)
            values = attempt.resource, state.instance, revision, json.dumps(attributes.to_json()), state.body
            return Committed(state) if connection.execute(_CREATE, values).rowcount else Refused()
        current = attempt.resource, condition.token, condition.instance
        if isinstance(attempt.change, Delete):
            return Committed() if connection.execute(_DELETE, current).rowcount else Refused()
        same_attributes = attributes is None or (attempt.base is not None and attributes is attempt.base.attributes)
        if attributes is None:
            row = connection.execute(f"SELECT attributes FROM ifmatch_documents WHERE {_CURRENT}", current).fetchone()
            if row is None:
                return Refused()
            attributes = _attributes(row[0])
            body = body and formats.encode_body(body, attributes.encoding)
        state = Record(revision, body.read() if body else None, condition.instance, attributes)
        changes = revision, None if same_attributes else json.dumps(attributes.to_json()), state.body
        return Committed(state) if connection.execute(_UPDATE, (*changes, *current)).rowcount else Refused()


def _read(resource: str, connection: sqlite3.Connection) -> Record | None:
    if (row := connection.execute(_READ, (resource,)).fetchone()) is None:
        return None
    revision, body, instance, attributes = row
    if body is None:
        return _read_large(resource, connection)
    return Record(revision, body, instance, _attributes(attributes))


def _read_large(resource: str, connection: sqlite3.Connection) -> Record | None:
    """A query would hold the body in memory twice, and a blob is read straight into its bytes."""
    connection.execute("BEGIN")
    if (row := connection.execute(_HEAD, (resource,)).fetchone()) is None:
        return None
    revision, rowid, instance, attributes = row
    open_body = partial(connection.blobopen, "ifmatch_documents", "body", rowid, readonly=True)
    if len(open_body()) > MAX_READ:
        raise Failure("too_large", f"{resource!r} is over {MAX_READ} bytes")
    return Record(revision, open_body().read(), instance, _attributes(attributes))


def _attributes(text: str) -> Attributes:
    """Most documents have one of a few short texts, which need not be parsed at each read."""
    return _parsed(text) if len(text) < 200 else _parsed.__wrapped__(text)


@lru_cache(maxsize=64)
def _parsed(text: str) -> Attributes:
    return Attributes(**json.loads(text))


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
