"""Whether the files that a connection has open are still those at the database's path, and still locked.

SQLite assumes both. If a file is deleted, renamed or overwritten, it goes on committing to what it has open. And it is
not told when its POSIX locks go: a child process inherits none, and closing any descriptor of a file drops them all.
Another process then takes itself for the last user, and deletes the write-ahead log.

The offsets are those of https://sqlite.org/walformat.html. Nothing here opens the database or its index, as closing
them again would drop those locks.
"""

from __future__ import annotations

import os
import struct
import sys
import time
from collections.abc import Callable
from stat import S_ISREG
from typing import Any, NamedTuple, TypeVar

from ifmatch.toolkit import signals

if sys.platform != "win32":
    import fcntl

_T = TypeVar("_T")

FileId = tuple[int, int]

# The length and start of the bytes on which a connection in WAL mode keeps a shared lock for as long as it is open.
_DATABASE_LOCK = 510, 0x40000002
_INDEX_LOCK = 1, 128

_INDEX_HEADER = struct.Struct("=14xHI4x2I8s88xI")
_FRAME_HEADER = struct.Struct(">8x8s2I")
_LOG_HEADER_SIZE = 32

_SETTLED_SECONDS = 3
"""Longer than the coarsest file time. Any change to a folder whose last one is this old gives it another time."""


class Position(NamedTuple):
    """The end of the log, as its index has it."""

    salt: bytes
    """New each time that the log starts again."""
    frames: int
    last_frame_offset: int
    last_frame_checksum: tuple[int, int]
    checkpointed: int
    """How many frames a checkpoint has begun to copy into the database."""


class Log:
    """The write-ahead log and its index, as they were when a connection opened them."""

    def __init__(self, database: str, database_id: FileId | None) -> None:
        self._log, self._index = f"{database}-wal", f"{database}-shm"
        self._ids = file_id(stat(self._log)), file_id(stat(self._index))
        self._folder = os.path.dirname(database)
        self._settled_folder: tuple[int, int, int] | None = None
        """The folder's state when the log was last seen in it."""
        descriptors = _descriptors()
        self._log_fd = descriptors.get(self._ids[0])
        self._database_fd, self._index_fd = descriptors.get(database_id), descriptors.get(self._ids[1])
        # All connections of a process share one index, so a new one may have been given one that has been deleted.
        self._opened = None not in self._ids and (self._database_fd is None or self._index_fd is not None)
        # Read-only connections may keep an index in memory, and must not vouch for the one on disk.
        if not (_is_writable(self._database_fd) and _is_writable(self._index_fd)):
            self._database_fd = self._index_fd = None

    def lock_again(self) -> bool:
        """Take the locks that SQLite believes it holds. False if another process has made use of their loss."""
        return _lock(self._database_fd, _DATABASE_LOCK) and _lock(self._index_fd, _INDEX_LOCK)

    def is_intact(self, *, just_written: bool = False) -> bool:
        if not (self._opened and file_id(stat(self._index)) == self._ids[1] and self._is_in_place()):
            return False
        return just_written or self._agrees_with_index()

    def position(self) -> Position | None:
        """None if the index cannot be read, or is being written."""
        if sys.platform == "win32" or self._index_fd is None:
            return None
        header = _call(os.pread, self._index_fd, _INDEX_HEADER.size, 0) or b""
        if len(header) < _INDEX_HEADER.size or header[:48] != header[48:96]:  # it is stored twice
            return None
        page_size, frames, first, second, salt, checkpointed = _INDEX_HEADER.unpack(header)
        frame_size = _FRAME_HEADER.size + (65536 if page_size == 1 else page_size)
        return Position(salt, frames, _LOG_HEADER_SIZE + (frames - 1) * frame_size, (first, second), checkpointed)

    def kept_snapshot(self, start: Position | None) -> bool:
        """Whether the pages of a read that began at `start` were left alone.

        A lock normally sees to that. A child process lacks it, unknown to SQLite, if it was forked during any read.
        """
        now = self.position()
        return start is None or now is None or (now.salt == start.salt and now.checkpointed <= start.frames)

    def _is_in_place(self) -> bool:
        """The log is looked at only if its folder has changed. Since Linux 6.13, a file whose times were asked for gets
        finer ones at its next write, and storing them costs the commit a further write to the disk."""
        now, folder = time.time(), stat(self._folder)
        state = folder and (folder.st_ino, folder.st_mtime_ns, folder.st_ctime_ns)
        if state and state == self._settled_folder:
            return True
        if file_id(stat(self._log)) != self._ids[0]:
            return False
        if folder and now - max(folder.st_mtime, folder.st_ctime) > _SETTLED_SECONDS:
            self._settled_folder = state
        return True

    def _agrees_with_index(self) -> bool:
        """False if the log has been overwritten in place, as `cp` does."""
        end = self.position()
        if end is None or not end.frames or _has_frame(self._log_fd, end):
            return True
        # Each connection has its own descriptor of the log, so that one may have been closed.
        self._log_fd = _descriptors().get(self._ids[0])
        if (file := _call(open, self._log, "rb", 0)) is None:
            return True
        with file:
            # Or else the log has started again meanwhile, which the index shows first.
            return _has_frame(file.fileno(), end) or self.position() != end


def stat(file: str | int) -> os.stat_result | None:
    return _call(os.stat, file)


def is_file(path: str) -> bool:
    return (found := stat(path)) is not None and S_ISREG(found.st_mode)


def file_id(found: os.stat_result | None) -> FileId | None:
    return None if found is None else (found.st_dev, found.st_ino)


def _has_frame(descriptor: int | None, end: Position) -> bool:
    header = b"" if descriptor is None else _call(os.pread, descriptor, _FRAME_HEADER.size, end.last_frame_offset)
    return (header or b"")[8:] == _FRAME_HEADER.pack(end.salt, *end.last_frame_checksum)[8:]


def _descriptors() -> dict[FileId | None, int]:
    """A descriptor of each file that this process has open, a writable one if there is any."""
    found: dict[FileId | None, int] = {}
    for descriptor in map(int, _call(os.listdir, "/dev/fd") or ()):
        if (file := file_id(stat(descriptor))) and not _is_writable(found.get(file)):
            found[file] = descriptor
    return found


def _is_writable(descriptor: int | None) -> bool:
    if sys.platform == "win32" or descriptor is None:
        return False
    return (_call(fcntl.fcntl, descriptor, fcntl.F_GETFL) or 0) & os.O_ACCMODE == os.O_RDWR


def _lock(descriptor: int | None, span: tuple[int, int]) -> bool:
    if sys.platform == "win32" or descriptor is None:
        return True
    return _call(fcntl.lockf, descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, *span, failed=False) is not False


def _call(function: Callable[..., _T], *arguments: Any, failed: Any = None) -> _T | None:
    """The result of a system call, or `failed`."""
    try:
        return function(*arguments)
    except OSError as error:
        signals.reraise(error)
        if error.errno is None:
            raise
        return failed  # type: ignore[no-any-return]
