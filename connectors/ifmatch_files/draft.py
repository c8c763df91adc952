"""The files that a commit writes, which stay out of other programs' reach until it has its verdict."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from ifmatch.toolkit import forks

from . import system
from .folder import Place
from .waiting import Patience


class PrivateFile:
    """Owns a descriptor that is open for writing."""

    def __init__(self, file: int) -> None:
        self.file = file
        self._leased_at: float | None = None
        _open.files.add(file)

    def fill(self, chunks: Iterable[bytes]) -> None:
        os.ftruncate(self.file, 0)
        with open(self.file, "wb", closefd=False) as stream:
            stream.seek(0)
            stream.writelines(chunks)

    def keep_private(self, patience: Patience) -> None:
        """From now until it is closed, other programs that open it wait, where that can be arranged."""
        while (leased := system.lease(self.file, exclusive=True)) is False:
            patience.wait("another program has opened the new file, and keeps it open")
        self._leased_at = time.monotonic() if leased else None

    @property
    def stayed_private(self) -> bool:
        """Whether it is certain that no other program has read or written it."""
        if self._leased_at is None:
            return False
        return system.waiter(self.file) is None or time.monotonic() - self._leased_at < system.lease_seconds() / 2

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        system.release(self.file)
        _open.files.discard(self.file)
        with suppress(OSError):  # the bytes were synced, or are not wanted
            os.close(self.file)


class Draft(PrivateFile):
    """The next version of a file, written beside it and on disk before it takes the file's name."""

    def __init__(self, directory: int, mode: int) -> None:
        self._own_name: Place | None = None
        file = system.open_nameless(directory, mode)
        if file is None:
            self._own_name = Place(directory, f".ifmatch-{os.urandom(8).hex()}")
            file = os.open(self._own_name.name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory)
        super().__init__(file)

    def move_to(self, place: Place) -> None:
        if self._own_name is None:
            system.give_name(self.file, place.directory, place.name)
        else:
            self._own_name.rename(place)

    def __exit__(self, *exc_info: object) -> None:
        super().__exit__(*exc_info)
        if self._own_name:
            with suppress(OSError):
                self._own_name.remove()


class _OpenFiles:
    """A forked child that kept one would seem to be saving the file for as long as it lived."""

    def __init__(self) -> None:
        self.files: set[int] = set()

    def forget_threads(self) -> None:
        while self.files:
            os.close(self.files.pop())


_open = _OpenFiles()
forks.watch(_open)
