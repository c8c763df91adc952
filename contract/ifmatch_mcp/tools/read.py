"""The tools that only look: `list` and `read`."""

from __future__ import annotations

import itertools

from ifmatch import BadDocument, Snapshot
from ifmatch.documents import pointers
from ifmatch.toolkit.masking import excerpt

from .. import arguments, limits
from ..access.view import View
from ..memory.others_changes import OthersChanges
from ..memory.read_ids import ReadIds
from ..results import EarlyResult, Result, refusal, result
from .gated import Sender


class Reader:
    def __init__(self, view: View, sender: Sender, reads: ReadIds, others: OthersChanges | None) -> None:
        self._view = view
        self._sender = sender
        self._reads = reads
        self._others = others

    def list(self, caller: str, sent: arguments.List) -> Result:
        prefix, after = sent.prefix or "", sent.after or ""
        with self._sender.reading(caller, "list", f"{prefix}*") as store:
            names = list(itertools.islice(store.keys(prefix, after), limits.NAMES + 1))
        more = len(names) > limits.NAMES
        next_step = "There are more: list again with the last name as `after`." if more else "Read the one you need."
        return result("ok", "no", resources=names[: limits.NAMES], truncated=more, next=next_step)

    def read(self, caller: str, sent: arguments.Read) -> Result:
        earlier = self._reads.find(caller, sent.read_id) if sent.read_id else None
        if earlier and (earlier.snapshot.resource != sent.resource or not (sent.offset or sent.path)):
            message = "A read_id here only gives another part of that same read."
            raise refusal("invalid_arguments", message, "Leave it out to read what is there now.")
        snapshot = earlier.snapshot if earlier else self._snapshot(caller, sent.resource)
        content = self._view.content(snapshot)
        text, redacted = self._view.show(content, _path(sent.path))
        part = _part(text, sent.offset)
        whole = text is not None and not (redacted or sent.path or sent.offset or "next_offset" in part)
        read = earlier or self._reads.issue(caller, snapshot, whole=whole)
        if self._others is not None and earlier is None:
            self._others.saw(caller, content)
        flags = {"redacted": True} if redacted else {}
        return {"status": "ok", "written": "no", "resource": sent.resource, "read_id": read.id} | flags | part

    def _snapshot(self, caller: str, resource: str) -> Snapshot:
        with self._sender.reading(caller, "read", resource) as store:
            snapshot = store.read(resource)
        if snapshot is None:
            raise EarlyResult(result("not_found", "no", message="It does not exist.", next="Check the name with list."))
        if len(snapshot.body) > limits.DOCUMENT_BYTES:
            raise refusal("too_large", f"It is over {limits.DOCUMENT_BYTES} bytes.", "Tell the user.")
        return snapshot


def _path(pointer: str | None) -> tuple[str, ...]:
    try:
        return tuple(pointers.split(pointer or ""))
    except BadDocument as error:
        raise refusal("invalid_arguments", f"{excerpt(error.detail)}.") from None


def _part(text: str | None, offset: int) -> Result:
    if text is None:
        return {"message": "It is binary, so its content is not shown.", "next": "Tell the user if you need it."}
    if offset > len(text):
        raise refusal("invalid_arguments", f"The offset is past the end, which is at {len(text)}.")
    end = offset + limits.PART
    if end >= len(text):
        return {"next": "To change it, call edit with this read_id.", "content": text[offset:]}
    next_step = "For more, read with this read_id and `offset` or `path`. You can edit what you have seen."
    return {"truncated": True, "next_offset": end, "length": len(text), "next": next_step, "content": text[offset:end]}
