"""What `put` and `patch` are given: a file or a stream as a change, and the content type that it is created with."""

from __future__ import annotations

import os
import select
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from types import UnionType

from .._errors import BadDocument
from .._model.bodies import CHUNK
from .._model.changes import JSONPatch, MergePatch, Patch, Put
from .._store import Store
from ..documents import codec, pointers, text
from ..limits import MAX_READ
from ..toolkit.urls import split_options
from . import conflicts, endings, streams
from .endings import NOT_WRITTEN, Ending

IN_MEMORY = 4 * CHUNK
"""A larger input is streamed from a file."""

JSON = "application/json"
_TYPES = {
    ".json": JSON,
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".toml": "application/toml",
    ".md": "text/markdown",
    ".gz": "application/gzip",
    ".tgz": "application/gzip",
}
"""Those that `mimetypes` lacks in some supported Python, or takes for an encoding."""


class Input:
    """All of a FILE argument. A stream is read to its end before anything is sent, as a write may be sent twice."""

    def __init__(self, argument: str, clean_up: ExitStack) -> None:
        self.held: bytes | str
        """The bytes, or for a large input the file that has them."""
        self.path: str | None = None
        """A file of the user's that holds the input, and can be read again."""
        self._argument = argument
        with _reading(argument) as file:
            self.path = _lasting_path(file, argument)
            chunks = _chunks(file)
            head = _at_least(IN_MEMORY + 1, chunks)
            if line := conflicts.first_marker(head):
                raise Ending(
                    NOT_WRITTEN, f"Resolve the conflict that is marked on line {line} first. Nothing was sent."
                )
            self.held = head if len(head) <= IN_MEMORY else self.path or _spooled(chain([head], chunks), clean_up)
        self.body = self.held if isinstance(self.held, bytes) else None

    def put(self, url: str, name: str, *, creates: bool) -> Put:
        put = Put(self.held) if isinstance(self.held, bytes) else Put.file(self.held)
        if not creates:
            return stamped_as_asked(put, url)
        content_type = self._content_type(name)
        # The bare type vouches for a body: it is then stamped, in memory, and its keys are not checked.
        if content_type == JSON and (_stamps(url) if self.body is None else not _is_json(self.body)):
            content_type += "; charset=utf-8"
        return _with_default_type(put, content_type)

    def _content_type(self, name: str) -> str:
        """By the name's ending, then by the file's, then by the content."""
        import mimetypes

        named = (os.path.splitext(each)[1].lower() for each in (name, self._argument))
        found = next(filter(None, (_TYPES.get(ending) or mimetypes.types_map.get(ending) for ending in named)), None)
        if found is None and self.body is not None and _is_json(self.body, dict | list):
            return JSON
        decoded = text.decode(self.body) if self.body is not None else None
        if decoded and decoded.encoding == "utf-8" and (found or "text/").startswith("text/"):
            return f"{found or 'text/plain'}; charset=utf-8"
        return found or "application/octet-stream"


def stamped_as_asked(put: Put, url: str) -> Put:
    """A store stamps only what it knows to be JSON."""
    return _with_default_type(put, JSON) if _stamps(url) and _is_json(put.body) else put


def with_servers_fields(body: bytes, store: Store, name: str) -> Put | None:
    """A put that keeps those of the server's fields that the body lacks, if it lacks any.

    `edit` does not show them, and Kubernetes would drop the `status` of a kind that has no subresource for it.
    """
    owned = [path[0] for path in map(pointers.split, store.guarantees.server_owned) if len(path) == 1]
    if not (owned and _is_json(body, dict) and (current := store.read(name))):
        return None
    given, stored = codec.loads(body), current.json()
    kept = {field: stored[field] for field in owned if field in stored and field not in given}
    return Put.json(given | kept) if kept else None


def patch_of(argument: str) -> tuple[Patch, bytes]:
    """The change, and the bytes that it was given as."""
    given = os.fsencode(argument)
    if argument == "-":
        with _reading(argument) as file:
            given = _at_least(MAX_READ + 1, _chunks(file))
        if len(given) > MAX_READ:
            raise Ending(NOT_WRITTEN, f"The patch is over {MAX_READ} bytes. Nothing was sent.")
    try:
        value = codec.loads(given, unique_keys=True)
    except BadDocument as error:
        cause = error.detail.replace("the body", "it", 1)
        hint = "" if argument == "-" else " To give a file, use: - < FILE"
        raise Ending(NOT_WRITTEN, f"The patch cannot be used: {cause}. Nothing was sent.{hint}") from None
    if isinstance(value, dict):
        return MergePatch(value), given
    if isinstance(value, list) and all(isinstance(step, dict) for step in value):
        return JSONPatch(value), given
    raise Ending(NOT_WRITTEN, "A patch is a JSON object, or an array of JSON Patch operations. Nothing was sent.")


def _with_default_type(put: Put, content_type: str) -> Put:
    """Unlike `content_type=`, this is passed over where the type is fixed, as for a ConfigMap called "app.yaml"."""
    object.__setattr__(put, "default_type", content_type)
    return put


def _stamps(url: str) -> bool:
    return split_options(url)[1].stamp


def _is_json(body: bytes, kinds: type | UnionType = object) -> bool:
    try:
        return isinstance(codec.loads(body, unique_keys=True), kinds)
    except BadDocument:
        return False


@contextmanager
def _reading(argument: str) -> Iterator[int]:
    try:
        if argument in ("-", "/dev/stdin"):
            yield streams.descriptor(sys.stdin)
        else:
            with open(argument, "rb", buffering=0) as file:
                yield file.fileno()
    except OSError as error:
        what = "standard input" if argument == "-" else repr(argument)
        raise Ending(NOT_WRITTEN, f"Cannot read {what}: {error.strerror}. Nothing was sent.") from None


def _spooled(chunks: Iterator[bytes], clean_up: ExitStack) -> str:
    import tempfile

    try:
        folder = clean_up.enter_context(tempfile.TemporaryDirectory(prefix="ifmatch-"))
        with open(path := os.path.join(folder, "input"), "wb") as file:
            file.writelines(chunks)
    except OSError as error:
        raise endings.of_temporary_folder(error) from None
    return path


def _lasting_path(file: int, argument: str) -> str | None:
    found = os.fstat(file)
    if not (stat.S_ISREG(found.st_mode) and os.lseek(file, 0, os.SEEK_CUR) == 0):
        return None
    path = os.path.realpath("/dev/stdin" if argument == "-" else argument)
    return path if os.path.exists(path) and os.path.samestat(found, os.stat(path)) else None


def _chunks(file: int) -> Iterator[bytes]:
    while True:
        try:
            chunk = os.read(file, CHUNK)
        except BlockingIOError:
            select.select([file], [], [])
            continue
        except OSError as error:
            raise Ending(NOT_WRITTEN, f"Cannot read the input: {error.strerror}. Nothing was sent.") from None
        if not chunk:
            return
        yield chunk


def _at_least(size: int, chunks: Iterator[bytes]) -> bytes:
    """Fewer bytes only if there are no more."""
    taken = bytearray()
    for chunk in chunks:
        taken += chunk
        if len(taken) >= size:
            break
    return bytes(taken)
