"""Reading one whole state of a file that other programs save without a lock."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ifmatch import ReadFailed, limits
from ifmatch.driver import CHUNK, Record

from . import system
from .attributes import FileAttributes
from .folder import Place
from .waiting import Patience

_SAVE_SECONDS = 1.0
"""A program that has a file open for longer is taken to keep it so, like a log, and not to be saving it."""


@dataclass(frozen=True, slots=True)
class State:
    token: str
    """A digest of the time of the last change and of the bytes. The time alone misses a save in the same tick."""
    attributes: FileAttributes
    links: int
    open_for_writing: bool
    inode: int = field(compare=False)
    body: bytes | None = field(compare=False)

    def record(self) -> Record:
        return Record(self.token, self.body, attributes=self.attributes.public())


@contextmanager
def opened(place: Place, patience: Patience) -> Iterator[int | None]:
    """The regular file at a place, open for reading, or None if there is nothing."""
    while True:
        try:
            # Merely opening a device can set it off, and opening a pipe waits for a writer.
            _require_regular(place, os.stat(place.name, dir_fd=place.directory, follow_symlinks=False))
            file = os.open(place.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=place.directory)
            break
        except FileNotFoundError:
            file = None
            break
        except BlockingIOError:
            patience.wait(f"another program holds a lease on {place.name!r}")
    try:
        if file is not None:
            _require_regular(place, os.fstat(file))
        yield file
    finally:
        if file is not None:
            os.close(file)


def look(place: Place, patience: Patience, *, whole: bool = False) -> State | None:
    """The state at a place, once any save that is under way has ended."""
    since = patience.mark()
    while True:
        with opened(place, patience) as file:
            if file is None:
                return None
            state = glance(file, whole=whole)
            if state and not (state.open_for_writing and _may_be_saving(file, patience)):
                return state
        patience.wait(f"another program keeps writing to {place.name!r}", since)


def is_still(place: Place, seen: State, patience: Patience) -> bool:
    try:
        with opened(place, patience) as file:
            return file is not None and glance(file) == seen
    except (OSError, ReadFailed):  # it has become a link, say, or unreadable
        return False


def glance(file: int, *, whole: bool = False) -> State | None:
    """The state of an open file, or None if it changed while it was being read."""
    alone = system.lease(file, exclusive=False)
    try:
        before = os.fstat(file)
        if whole and before.st_size > limits.MAX_READ:
            raise ReadFailed("too_large", f"the file is {before.st_size} bytes, and a read takes {limits.MAX_READ}")
        body = b"".join(chunks_of(file, before.st_size)) if whole else None
        token, attributes, after = token_of(file, body), FileAttributes.of(file), os.fstat(file)
    finally:
        if alone:
            system.release(file)
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        return None
    return State(token, attributes, after.st_nlink, alone is False, after.st_ino, body)


def token_of(file: int, body: bytes | None = None) -> str:
    """`body` is the file's, if that is at hand."""
    found = os.fstat(file)
    digest = hashlib.sha256(b"%d\n" % found.st_mtime_ns)
    for chunk in chunks_of(file, found.st_size) if body is None else [body]:
        digest.update(chunk)
    return digest.hexdigest()[:32]


def chunks_of(file: int, size: int) -> Iterator[bytes]:
    start = 0
    while start < size and (chunk := os.pread(file, min(CHUNK, size - start), start)):
        yield chunk
        start += len(chunk)


def _may_be_saving(file: int, patience: Patience) -> bool:
    return not patience.is_used_up and max(time.time() - os.fstat(file).st_mtime, patience.waited) < _SAVE_SECONDS


def _require_regular(place: Place, found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        kind = "a directory" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise ReadFailed("invalid", f"{place.name!r} is {kind}")
