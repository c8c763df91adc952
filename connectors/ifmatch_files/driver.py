"""Ordinary files under their own names, below one folder."""

from __future__ import annotations

import errno
import os
import sqlite3
from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

from ifmatch import Delete, Driver, Guarantees, NotWritten, ReadFailed
from ifmatch.driver import Attempt, Reason, Record, Refused, Rejected, Reply
from ifmatch.toolkit import names, signals

from . import journal, states
from .commit import HARD_LINKS, Commit
from .folder import Folder, Place, check_parts
from .listing import Listing
from .waiting import Patience, uninterrupted

TIMEOUT = 10.0

_REASONS: dict[int | None, Reason] = {
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], "forbidden"),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.E2BIG], "too_large"),
    **dict.fromkeys([errno.ELOOP, errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.ERANGE], "invalid"),
    # A file that is a mount point, as one file bound into a container is, cannot be replaced.
    **dict.fromkeys([errno.EBUSY, errno.EXDEV, errno.EOPNOTSUPP], "unsupported"),
}


class FilesDriver(Driver):
    guarantees = Guarantees(proven=True, base="unused", opaque_bodies=True, waivers=(HARD_LINKS,))

    def __init__(self, folder: str | os.PathLike[str], *, timeout: float = TIMEOUT) -> None:
        """The folder must exist. `timeout` is the longest wait for another program, in seconds."""
        self._timeout = names.checked_timeout(timeout)
        self._folder = Folder(folder)
        self.path = self._folder.path

    def locate(self, resource: str) -> str:
        check_parts(resource.split("/"))
        return "file://" + quote(os.fsencode(os.path.join(self.path, resource)))

    def read(self, resource: str) -> Record | None:
        return uninterrupted(partial(self._read, resource, whole=True), self._timeout)

    def head(self, resource: str) -> Record | None:
        return uninterrupted(partial(self._read, resource, whole=False), self._timeout)

    def write(self, attempt: Attempt) -> Reply:
        return uninterrupted(partial(self._write, attempt), self._timeout)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        try:
            yield from Listing(self._folder, prefix, after, self.head)
        except OSError as error:
            raise _failure(error, prefix or self.path) from None
        except sqlite3.Error as error:
            signals.reraise(error)
            raise ReadFailed("too_large", f"the names cannot be sorted in the temporary folder: {error}") from None

    def _read(self, resource: str, patience: Patience, *, whole: bool) -> Record | None:
        try:
            with self._folder.place_of(resource) as place:
                state = place and _lasting_state(place, patience, whole=whole)
        except OSError as error:
            raise _failure(error, resource) from None
        return state.record() if state else None

    def _write(self, attempt: Attempt, patience: Patience) -> Reply:
        resource, creates, deletes = attempt.resource, attempt.condition is None, isinstance(attempt.change, Delete)
        if deletes and self._folder.is_link(resource):
            raise NotWritten("unsupported", f"{resource!r} is a link, and its version is that of the file it leads to")
        try:
            with self._folder.place_of(resource, create=creates) as place:
                if place is None:
                    return Rejected("invalid", f"a part of {resource!r} is not a directory") if creates else Refused()
                commit = Commit(place, attempt, patience)
                return commit.create() if creates else commit.delete() if deletes else commit.update()
        except (OSError, ReadFailed) as error:
            failure = _failure(error, resource) if isinstance(error, OSError) else error
            lost_directory = creates and isinstance(error, FileNotFoundError)  # as to another create that failed
            return Rejected(failure.reason, failure.detail, retry_after=0 if lost_directory else None)


def _lasting_state(place: Place, patience: Patience, *, whole: bool) -> states.State | None:
    """Never the work of a commit that may yet be undone, whether its process lives or not."""
    state = states.look(place, patience, whole=whole)
    if state and not journal.is_unfinished(place) and place.inode() == state.inode:
        return state
    with place.locked(patience):
        try:
            journal.recover(place, patience)
        except OSError as error:
            if _REASONS.get(error.errno) != "forbidden":  # a user who may only read takes the file as it is
                raise
        return states.look(place, patience, whole=whole)


def _failure(error: OSError, name: str) -> ReadFailed:
    signals.reraise(error)
    return ReadFailed(_REASONS.get(error.errno, "unreachable"), f"{name!r}: {error.strerror}")
