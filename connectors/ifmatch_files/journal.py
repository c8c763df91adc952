"""What a commit notes down before it moves a file, so that the next call can finish for a process that was killed.

The file that a commit leaves aside can be its draft, the version that it replaced, or someone's save. Only the tokens
in the journal tell these apart. A journal that is missing or cut short proves nothing, and the file is then kept.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ifmatch import ReadFailed

from . import states, system
from .folder import Place
from .waiting import Patience

_NO_FILE = "none"
_LONGEST = 400


@contextmanager
def kept(place: Place, *, replaced: str | None, draft: str | None) -> Iterator[None]:
    """Around a commit, under the directory's lock. A create replaces nothing, and a delete has no draft."""
    opener = partial(os.open, mode=0o600, dir_fd=place.directory)
    deleted = "" if draft else place.name
    try:
        # A full disk must not stop a delete.
        with suppress(OSError), open(place.journal.name, "xb", opener=opener) as file:
            file.write(os.fsencode(f"{replaced or _NO_FILE} {draft or _NO_FILE}\n{deleted}"))
        yield
    finally:
        with suppress(OSError):
            place.journal.remove()


def is_unfinished(place: Place) -> bool:
    """Whether a commit is under way, or was cut short."""
    return place.journal.exists() or place.aside.exists()


def deleted_name(journal: Place) -> str | None:
    """The name that a delete took away, if this is its journal. Nothing else shows that name to a listing."""
    name = _text(journal, Patience(0)).partition("\n")[2]
    return name if name and Place(journal.directory, name).journal == journal else None


def recover(place: Place, patience: Patience) -> None:
    """Under the directory's lock, clear away what a killed commit left. It can be killed at any step itself."""
    aside = place.aside
    if aside.exists():
        replaced, draft = _tokens(place, patience)
        # With the name as the commit left it, no later save can be displaced.
        if not _is_one_of(aside, [replaced, draft], patience) and _is_one_of(place, [draft], patience):
            _put_back(place, deleted=draft == _NO_FILE)
        system.sync(place.directory)
        if _is_one_of(aside, [replaced, draft], patience):
            aside.remove()
        elif aside.exists():
            keep_visibly(place)
    place.journal.remove()


def keep_visibly(place: Place) -> str:
    """Give the file that is aside a name that people will notice, and that no write removes."""
    name = f"{place.name[:50]}.ifmatch-saved-{os.urandom(4).hex()}"
    system.move_if_free(place.directory, place.aside.name, name)
    return name


def _put_back(place: Place, *, deleted: bool) -> None:
    with suppress(FileExistsError, FileNotFoundError):  # an editor came first
        (system.move_if_free if deleted else system.exchange)(place.directory, place.aside.name, place.name)


def _tokens(place: Place, patience: Patience) -> list[str]:
    tokens = _text(place.journal, patience).partition("\n")[0].split()
    return tokens if len(tokens) == 2 else ["", ""]


def _text(journal: Place, patience: Patience) -> str:
    with suppress(PermissionError, ReadFailed), states.opened(journal, patience) as file:
        if file is not None:
            return os.fsdecode(os.read(file, _LONGEST))
    return ""


def _is_one_of(place: Place, tokens: list[str], patience: Patience) -> bool:
    """A file that is open for writing is about to be none of them."""
    with suppress(PermissionError, ReadFailed), states.opened(place, patience) as file:
        if file is None:
            return _NO_FILE in tokens
        state = states.glance(file)
        return state is not None and state.token in tokens and not state.open_for_writing
    return False
