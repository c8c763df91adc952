"""Whether a reply's Content-Encoding is the resource's own, and so has to be kept by a write.

Most servers store a gzip body as it comes and forget the header, so one that was added on the way must not be sent
back. But a server that labels a file by its name, as Apache's AddEncoding does, would label a plain body too.
"""

from __future__ import annotations

import re
import zlib
from dataclasses import replace

import httpx

from ifmatch.driver import Record
from ifmatch.replies import may_pass

from . import replies
from .transport import Session

_COMPRESSED_NAME = re.compile(r"\.(gz|gzip|tgz|svgz)\Z", re.IGNORECASE)


def as_stored(session: Session, resource: str, record: Record | None, served: httpx.Headers) -> Record | None:
    """A decoded record, with the encoding that it is stored in. Raises `ReadFailed`."""
    label = served.get("content-encoding", "").lower()
    if record is None or label in ("", "identity") or not _is_stored(session, resource, label):
        return record
    body = record.body
    # The bytes that came may be gone, as a hook of the client can have read and decoded them.
    if body is not None and ("gzip" in label or "deflate" in label):
        body = zlib.compress(body, 1, wbits=zlib.MAX_WBITS + (16 if "gzip" in label else 0))
    return replace(record, body=body, attributes=replace(record.attributes, encoding=label))


def _is_stored(session: Session, resource: str, label: str) -> bool:
    """A range is counted in stored bytes, and nothing that was compressed on the way is one byte long."""
    with session.fetch("GET", resource, None, {"Range": "bytes=0-0"}) as part:
        if may_pass(part.status_code):
            raise replies.failure(part)
        if part.status_code != 206:
            return _COMPRESSED_NAME.search(resource) is not None
        return (part.headers.get("content-length"), part.headers.get("content-encoding", "").lower()) == ("1", label)
