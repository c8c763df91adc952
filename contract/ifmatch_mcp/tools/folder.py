"""In a store that is a folder, a file's absolute path stands for its name, as does `./` before the name."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from itertools import accumulate
from typing import Any
from urllib.parse import unquote_to_bytes

from ifmatch import NotWritten, Store

from ..results import refusal

_NAMES = ("resource", "prefix", "after")


def folder_of(store: Store) -> str | None:
    with suppress(NotWritten):
        if (location := store.locate("x")).startswith("file:///"):
            return os.path.dirname(os.fsdecode(unquote_to_bytes(location.removeprefix("file://"))))
    return None


async def with_names(folder: str, sent: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments with a name for each path. The gate and the store then judge that name like any other."""
    found = dict(sent)
    for argument in _NAMES:
        if isinstance(path := sent.get(argument), str):
            is_absolute = path.startswith("/")
            found[argument] = await asyncio.to_thread(_name, folder, path) if is_absolute else path.removeprefix("./")
    return found


def _name(folder: str, path: str) -> str:
    """What follows the first directory on the path that is the folder, which may be reached through a link."""
    with suppress(OSError, ValueError):
        for above in accumulate(f"{part}/" for part in path.split("/")):
            if os.path.samefile(above, folder):
                return path[len(above) :]
    raise refusal("invalid_arguments", "That path is outside the folder that is served.", "Use a name that list gives.")
