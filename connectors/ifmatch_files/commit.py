"""Comparing and committing, beside programs that take no lock.

ifmatch writers take turns under the directory's lock. An editor can save at any moment, so a look before the commit is
not enough. An update therefore *exchanges* its draft with the file, and then inspects the file that came out. If that
has changed, or is open for writing, the exchange is undone. Meanwhile a lease keeps every other program's `open` of the
draft waiting, so an update that is undone was never seen. A delete moves the file aside, and inspects it likewise.
A journal lets the next call do the inspection if this process is killed first.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ifmatch import NotWritten, Put, ReadFailed
from ifmatch.driver import Ambiguous, Attempt, Committed, Record, Refused, Reply

from . import journal, states, system
from .attributes import FileAttributes
from .draft import Draft
from .folder import Place
from .states import State
from .undo import undo_update
from .waiting import Patience

HARD_LINKS = "hard-links"
"""The id in `trust` that lets a write part a file from its other names."""


class Commit:
    """One attempt on one file. Whatever it raises, nothing was written."""

    def __init__(self, place: Place, attempt: Attempt, patience: Patience) -> None:
        self._place = place
        self._attempt = attempt
        self._patience = patience
        self._given = attempt.change.attributes if isinstance(attempt.change, Put) else None

    def create(self) -> Reply:
        place = self._place
        with states.opened(place, self._patience) as file:
            if file is not None:
                return Refused()
        names_mode = self._given is not None and "mode" in self._given.extra
        with Draft(place.directory, 0o600 if names_mode else 0o666) as draft:
            self._fill(draft)
            record = self._finish(draft, FileAttributes.of(draft.file))
            with place.locked(self._patience):
                journal.recover(place, self._patience)
                with journal.kept(place, replaced=None, draft=record.token):
                    draft.move_to(place.aside)
                    try:
                        system.move_if_free(place.directory, place.aside.name, place.name)
                    except OSError as error:
                        return _after_failed_rename(error, place.aside)
                return self._once_synced(Committed(record))

    def update(self) -> Reply:
        place = self._place
        if (seen := self._expected()) is None:
            return Refused()
        if seen.links > 1 and HARD_LINKS not in self._attempt.waived:
            raise NotWritten(
                "unsupported",
                f"{place.name!r} has other hard links, which would keep the old content. "
                f"To accept that, add ?trust={HARD_LINKS} to the URL",
            )
        with Draft(place.directory, 0o600) as draft:
            self._fill(draft)
            with states.opened(place, self._patience) as file:
                if file is not None:
                    system.copy_acl_and_xattrs(file, draft.file)
            record = self._finish(draft, seen.attributes)
            with place.locked(self._patience):
                journal.recover(place, self._patience)
                return self._replace(seen, draft, record)

    def delete(self) -> Reply:
        place = self._place
        with place.locked(self._patience):
            journal.recover(place, self._patience)
            if (seen := self._expected()) is None:
                return Refused()
            with journal.kept(place, replaced=seen.token, draft=None):
                try:
                    place.rename(place.aside)
                except OSError as error:
                    return _after_failed_rename(error, place.aside)
                return self._inspect(seen, Committed(erased=True), self._undo_delete)

    def _replace(self, seen: State, draft: Draft, record: Record) -> Reply:
        place, aside = self._place, self._place.aside
        draft.keep_private(self._patience)
        if self._expected() != seen:
            return Refused()
        with journal.kept(place, replaced=seen.token, draft=record.token):
            draft.move_to(aside)
            try:
                if not system.exchange(place.directory, aside.name, place.name):
                    aside.rename(place)
                    return self._once_synced(Committed(record))
            except OSError as error:
                return _after_failed_rename(error, aside)
            return self._inspect(seen, Committed(record), partial(undo_update, place, draft, record, self._patience))

    def _expected(self) -> State | None:
        """The file's state, if that is the version which the attempt names and no program has it open for writing."""
        place, condition, since = self._place, self._attempt.condition, self._patience.mark()
        assert condition is not None
        while (state := states.look(place, self._patience)) and state.token == condition.token:
            # Replacing a file takes only the directory's permission, which would get round the file's own.
            if not os.access(place.name, os.W_OK, dir_fd=place.directory, effective_ids=True):
                if states.look(place, self._patience) != state:
                    continue
                raise NotWritten("forbidden", f"{place.name!r} is read-only for this user")
            if not state.open_for_writing:
                return state
            why = f"a program has {place.name!r} open for writing, and would lose what it writes next"
            self._patience.wait(why, since)
        return None

    def _fill(self, draft: Draft) -> None:
        assert self._attempt.body is not None
        draft.fill(self._attempt.body.chunks())

    def _finish(self, draft: Draft, inherited: FileAttributes) -> Record:
        assert self._attempt.body is not None
        attributes, body = inherited.changed_by(self._given), self._attempt.body.data
        attributes.apply(draft.file)
        system.sync(draft.file)
        return Record(states.token_of(draft.file, body), body, attributes=attributes.public())

    def _once_synced(self, committed: Committed) -> Reply:
        try:
            system.sync(self._place.directory)
        except OSError as error:
            return Ambiguous(f"the change was made, and may not have reached the disk: {error.strerror}")
        return committed

    def _inspect(self, seen: State, committed: Committed, undo: Callable[[], Reply]) -> Reply:
        """The file that had the name is now aside. It is removed only once it is known to hold no one's save."""
        aside = self._place.aside
        try:
            reply = self._once_synced(committed) if states.is_still(aside, seen, self._patience) else None
            # A program that was inside `open` at the exchange has had the time of the sync to show itself.
            if reply is None or not states.is_still(aside, seen, self._patience):
                reply = undo()
        except (OSError, ReadFailed, NotWritten):
            return Ambiguous(self._rescue())
        with suppress(OSError):
            aside.remove()
        return reply

    def _undo_delete(self) -> Reply:
        system.move_if_free(self._place.directory, self._place.aside.name, self._place.name)
        system.sync(self._place.directory)
        return Refused()

    def _rescue(self) -> str:
        try:
            kept = journal.keep_visibly(self._place)
        except OSError:
            kept = self._place.aside.name
        return f"the commit could be neither confirmed nor undone; what another program may have saved is in {kept!r}"


def _after_failed_rename(error: OSError, aside: Place) -> Reply:
    if error.errno in (errno.EIO, errno.ETIMEDOUT, errno.ENOTCONN, errno.ECONNABORTED):
        return Ambiguous(f"the file system failed during the commit: {error.strerror}")
    aside.remove()
    if isinstance(error, FileExistsError | FileNotFoundError):
        return Refused()
    raise error
