"""Standard output for data, and standard error for people. Neither is buffered, so no write can fail at exit."""

from __future__ import annotations

import errno
import os
import re
import select
import sys
from contextlib import suppress
from typing import TextIO

from .._errors import printable
from ..toolkit.masking import redact_url

_HARMLESS_OPTION = re.compile(r"(?:table|schema|trust|stamp|context|host|port|user|sslmode)=[^@]*")
_DATABASE_USER = re.compile(r"(?i)postgres(?:ql)?://[^:@/]*@[^@]*")


def descriptor(stream: TextIO | None) -> int:
    """A stream that was closed at the start is None, and its number may by now be that of a connection."""
    if stream is None:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    return stream.fileno()


def write_all(file: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(file, rest) :]
        except BlockingIOError:  # whoever shares the pipe has made it non-blocking
            select.select([], [file], [])


def write(data: bytes) -> None:
    write_all(descriptor(sys.stdout), data)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def say(message: str, *lines: str) -> None:
    """A failure to print changes no exit status."""
    shown = "".join(printable(_masked(line)) + "\n" for line in (f"ifmatch: {message}", *lines))
    with suppress(OSError):
        write_all(descriptor(sys.stderr), shown.encode(sys.getfilesystemencoding(), "backslashreplace"))


def may_hold_secret(url: str) -> bool:
    place, _, query = url.partition("?")
    has_login = "@" in place and not (place.partition("://")[2].startswith("/") or _DATABASE_USER.fullmatch(place))
    return has_login or not all(map(_HARMLESS_OPTION.fullmatch, query.split("&") if query else ()))


def _masked(line: str) -> str:
    """A message may quote any argument, and a URL may have been given in any place."""
    for argument in sys.argv[1:]:
        if re.match(r"(?:--[\w-]+=)?[\w+.-]+://", argument) and may_hold_secret(argument):
            for url in {argument, argument.partition("=")[2] if argument.startswith("--") else argument}:
                for spelled in (url, repr(url)[1:-1]):
                    line = line.replace(spelled, redact_url(url))
    return line
