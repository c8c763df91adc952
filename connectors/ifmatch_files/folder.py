"""From a resource's name to its place on disk, which is never outside the folder."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from ifmatch import OpenFailed, ReadFailed

from . import system
from .waiting import Patience

_PART_BYTES = 255
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# A Windows drive, as WSL or a share mounts it, also opens .git by its short name, with dots or spaces, or as a stream.
_RESERVED = re.compile(r"(?i)(\.git|git~1)[. ]*(:.*)?|\.ifmatch-[0-9a-f]{16}(\.journal)?")


def is_reserved(part: str) -> bool:
    """Git's own folder holds credentials, and hooks that it runs. The other names are those of writes under way."""
    return _RESERVED.fullmatch(part) is not None


def check_parts(parts: Sequence[str]) -> None:
    for part in parts:
        if is_reserved(part):
            raise ValueError(f"{part!r} belongs to git or to ifmatch, and is not served")
        if len(os.fsencode(part)) > _PART_BYTES:
            raise ValueError(f"each part of a file's name is at most {_PART_BYTES} bytes")


@dataclass(frozen=True, slots=True)
class Place:
    """A name in an open directory."""

    directory: int
    name: str

    @property
    def aside(self) -> Place:
        """Where the holder of the lock keeps a file on its way in or out."""
        return Place(self.directory, f".ifmatch-{hashlib.sha256(os.fsencode(self.name)).hexdigest()[:16]}")

    @property
    def journal(self) -> Place:
        return Place(self.directory, f"{self.aside.name}.journal")

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.name, dir_fd=self.directory)

    def rename(self, new: Place) -> None:
        os.rename(self.name, new.name, src_dir_fd=self.directory, dst_dir_fd=new.directory)

    def inode(self) -> int | None:
        try:
            return os.stat(self.name, dir_fd=self.directory, follow_symlinks=False).st_ino
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        return self.inode() is not None

    def holds(self, file: int) -> bool:
        return self.inode() == os.fstat(file).st_ino

    @contextmanager
    def locked(self, patience: Patience) -> Iterator[None]:
        """The lock is the directory's own, so that it needs no file and ends with its process."""
        try:
            while not self._try_lock():
                patience.wait("another process holds the lock on the file's directory")
            yield
        finally:
            fcntl.flock(self.directory, fcntl.LOCK_UN)  # a forked child may have the descriptor too

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self.directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            self.path = os.path.realpath(os.fsdecode(path), strict=True)
            os.close(os.open(self.path, os.O_RDONLY | os.O_DIRECTORY))
        except OSError as error:
            raise OpenFailed(f"Cannot open the folder {os.fsdecode(path)}: {error.strerror}.") from error
        except (TypeError, ValueError) as error:
            raise OpenFailed(f"This is not a folder's path: {error}.") from error

    def resolve(self, resource: str) -> list[str]:
        """The parts of the name that the resource's links lead to."""
        real = os.path.realpath(os.path.join(self.path, resource))
        if real == self.path or os.path.commonpath([real, self.path]) != self.path:
            raise ReadFailed("forbidden", f"{resource!r} is reached through a link that leaves the store's folder")
        parts = os.path.relpath(real, self.path).split("/")
        if any(map(is_reserved, parts)):
            raise ReadFailed("forbidden", f"{resource!r} is a link to what belongs to git or to ifmatch")
        return parts

    def is_link(self, resource: str) -> bool:
        return os.path.islink(os.path.join(self.path, resource))

    @contextmanager
    def place_of(self, resource: str, *, create: bool = False) -> Iterator[Place | None]:
        """None if its directory does not exist. No link is followed on the way, so none that appears now leads out.

        With `create` the directories are made, and those that stay empty are removed again.
        """
        *directories, name = self.resolve(resource)
        with ExitStack() as stack:
            current = self.open()
            stack.callback(os.close, current)
            for part in directories:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=current)
                        stack.callback(_remove_if_empty, current, part)
                    system.sync(current)  # whoever made it may not have got this far
                try:
                    current = os.open(part, _DIRECTORY, dir_fd=current)
                except (FileNotFoundError, NotADirectoryError) as error:
                    if create and isinstance(error, FileNotFoundError):
                        raise
                    break
                stack.callback(os.close, current)
            else:
                yield Place(current, name)
                return
            yield None

    def open(self) -> int:
        try:
            return os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ReadFailed("invalid", f"the store's folder {self.path} is gone") from error


def open_directory(parent: int, name: str) -> int | None:
    """None if the name is missing or is no directory."""
    try:
        return os.open(name, _DIRECTORY, dir_fd=parent)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _remove_if_empty(parent: int, name: str) -> None:
    with suppress(OSError):
        os.rmdir(name, dir_fd=parent)
