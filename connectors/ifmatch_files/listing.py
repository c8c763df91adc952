"""The names in a folder, in order and in flat memory."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice

from ifmatch import ReadFailed
from ifmatch.toolkit import names, signals

from . import journal
from .folder import Folder, Place, is_reserved, open_directory

_IN_MEMORY = 4096


class Listing:
    def __init__(self, folder: Folder, prefix: str, after: str, head: Callable[[str], object]) -> None:
        self._head = head
        self._folder = folder
        self._prefix = prefix
        self._after = after

    def __iter__(self) -> Iterator[str]:
        return self._walk(self._folder.open(), "")

    def _walk(self, directory: int, path: str) -> Iterator[str]:
        """Closes the directory. Its `path` is empty or ends in a slash, so it sorts where its files do."""
        try:
            on_the_way, slash, _ = self._prefix[len(path) :].partition("/")
            for name in [path + on_the_way + slash] if slash else _in_order(self._entries(directory, path)):
                if not name.endswith("/"):
                    yield name
                elif (inner := self._enter(directory, name[len(path) : -1], asked_for=bool(slash))) is not None:
                    yield from self._walk(inner, name)
        finally:
            os.close(directory)

    def _enter(self, directory: int, part: str, *, asked_for: bool) -> int | None:
        try:
            return None if is_reserved(part) else open_directory(directory, part)
        except PermissionError as error:
            signals.reraise(error)
            if asked_for:
                raise
            return None

    def _entries(self, directory: int, path: str) -> Iterator[str]:
        with os.scandir(directory) as entries:
            for entry in entries:
                name = path + entry.name
                if name.endswith(".journal") and is_reserved(entry.name):
                    yield from self._undeleted(Place(directory, entry.name), path)
                if not name.startswith(self._prefix) or is_reserved(entry.name) or not _is_valid(name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if name + "/" > self._after or self._after.startswith(name + "/"):
                        yield name + "/"
                elif name > self._after and (self._leads_to_a_file(name) if entry.is_symlink() else entry.is_file()):
                    yield name

    def _undeleted(self, note: Place, path: str) -> Iterator[str]:
        """The name of an unfinished delete, if a read brings it back."""
        if deleted := journal.deleted_name(note):
            name = path + deleted
            with suppress(ReadFailed):  # it has become a directory, say
                if name.startswith(self._prefix) and name > self._after and _is_valid(name) and self._head(name):
                    yield name

    def _leads_to_a_file(self, name: str) -> bool:
        try:
            return os.path.isfile(os.path.join(self._folder.path, *self._folder.resolve(name)))
        except ReadFailed:
            return False


def _is_valid(name: str) -> bool:
    try:
        names.check_name(name)
    except ValueError as error:
        signals.reraise(error)
        return False
    return True


def _in_order(found: Iterator[str]) -> Iterator[str]:
    """Each once, as a scan can meet a name again that was replaced meanwhile."""
    first = list(islice(found, _IN_MEMORY))
    if len(first) < _IN_MEMORY:
        yield from sorted(set(first))
        return
    # A database with no name spills to the temporary folder, and goes when it is closed. UTF-8 sorts as Python does.
    with closing(sqlite3.connect("", check_same_thread=False)) as scratch:
        scratch.execute("CREATE TABLE names (name TEXT PRIMARY KEY) WITHOUT ROWID")
        scratch.executemany("INSERT OR IGNORE INTO names VALUES (?)", zip(chain(first, found)))
        for (name,) in scratch.execute("SELECT name FROM names ORDER BY name"):
            yield name
