"""Putting back a save that an update's exchange displaced, so that no program ever opens an older state.

Only exchanges touch the name, so it holds a whole file at every step. An exchange can meet the editor's next rename,
and leave the older save under the name until one more exchange. So each file goes in under a lease, and whoever waits
to open one that does not stay is given the content of the one that does.
"""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress

from ifmatch import NotWritten, ReadFailed
from ifmatch.driver import Ambiguous, Record, Refused, Reply

from . import states, system
from .attributes import FileAttributes
from .draft import PrivateFile
from .folder import Place
from .waiting import Patience

_READER_SECONDS = 0.25
"""How long to wait for a program that has a displaced save open. After that the save goes back with no lease."""


def undo_update(place: Place, draft: PrivateFile, record: Record, patience: Patience) -> Reply:
    """Raises if the file that is then aside may hold a save."""
    aside = place.aside
    with ExitStack() as stack:
        displaced = [draft, *_swap_back(place, draft.file, stack)]
        if not draft.stayed_private:
            if not (aside.holds(draft.file) and states.token_of(draft.file) == record.token):
                raise NotWritten("busy", "both files were saved")
            return Ambiguous("another program saved the file during the commit, and may have read this change first")
        for each in displaced:
            _serve_waiters(place, each, patience)
    return Refused()


def _swap_back(place: Place, current: int, stack: ExitStack, *, is_private: bool = False) -> list[PrivateFile]:
    """Put what is aside in the place of `current`. Whatever has taken that place since is newer, and stays.

    `is_private` if what is aside has a lease already. Returns the saves that had the name for a moment and lost it.
    """
    aside, displaced = place.aside, []
    while place.holds(current):
        with ExitStack() as turn:
            private = None if is_private else _made_private(aside, turn)
            # While it is open, no new file can get its number.
            going_in = os.open(aside.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=place.directory)
            stack.callback(os.close, going_in)
            if place.holds(current):
                with suppress(FileNotFoundError):
                    system.exchange(place.directory, aside.name, place.name)
            if aside.holds(current) or aside.holds(going_in):
                break
            current, is_private = going_in, False
            if private:
                displaced.append(private)
                stack.push(turn.pop_all())
    system.sync(place.directory)
    return displaced


def _made_private(aside: Place, stack: ExitStack) -> PrivateFile | None:
    """None if it cannot be had alone, or has another name under which it must stay as it is."""
    patience = Patience(_READER_SECONDS)
    with suppress(OSError, ReadFailed):
        with states.opened(aside, patience) as file:
            state = None if file is None else states.glance(file)
        if state and state.links == 1 and not state.open_for_writing:
            with ExitStack() as opened:
                flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
                private = opened.enter_context(PrivateFile(os.open(aside.name, flags, dir_fd=aside.directory)))
                private.keep_private(patience)
                if private.stayed_private:
                    stack.push(opened.pop_all())
                    return private
    return None


def _serve_waiters(place: Place, displaced: PrivateFile, patience: Patience) -> None:
    """Whoever waits to open a displaced file means the one under the name, and must find the same in it."""
    aside, state, survivor = place.aside, None, None
    with ExitStack() as stack:
        with suppress(PermissionError, ReadFailed):
            state = states.look(place, patience)
        with suppress(PermissionError, ReadFailed):
            survivor = stack.enter_context(states.opened(place, patience))
        if aside.holds(displaced.file) and (survivor is None or system.waiter(displaced.file) != "writer"):
            aside.remove()  # or a kill would leave a part of the copy, which could be taken for a save
        displaced.fill([] if survivor is None else states.chunks_of(survivor, os.fstat(survivor).st_size))
        if survivor is None or not aside.holds(displaced.file):
            return
        # A writer is about to save into the copy, so that must be the file.
        FileAttributes.of(survivor).apply(displaced.file)
        system.sync(displaced.file)
        _swap_back(place, survivor, stack, is_private=True)
        if aside.holds(survivor) and not (state and states.is_still(aside, state, patience)):
            raise NotWritten("busy", "two programs are saving the file")
