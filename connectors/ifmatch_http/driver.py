"""Resources under a base URL, guarded by If-Match and If-None-Match."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import httpx

from ifmatch import Attributes, Delete, Driver, Guarantees, NotWritten, OpenFailed, Put, ReadFailed
from ifmatch.documents.samples import Sample
from ifmatch.driver import (
    SCRATCH_PREFIX,
    Attempt,
    Body,
    Committed,
    LedgerEntry,
    Receipt,
    Record,
    Refused,
    Rejected,
    Reply,
)
from ifmatch.limits import MAX_NAME
from ifmatch.replies import may_pass
from ifmatch.toolkit import retries
from ifmatch.toolkit.direct import sets_attributes
from ifmatch.toolkit.sending import NoReply

from . import encoding, ledger, patching, protocol, replies
from .transport import Session

_PATCH_TYPES = (protocol.MERGE_PATCH, protocol.JSON_PATCH, "application/json")
_BAD_BODY = (400, 415, 422)
_LONGEST_LINE = 6 * MAX_NAME + 2


class HTTPDriver(Driver):
    def __init__(
        self,
        base_url: str,
        client: httpx.Client | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        query: str = "",
        idempotency_seconds: float = 0,
        weak_etags: bool = False,
        opaque_bodies: bool = False,
        patch_type: str | None = None,
        sample: Mapping[str, Any] | str | bytes | None = None,
        field: str | None = None,
        sample_type: str | None = None,
    ) -> None:
        """`client` brings auth, TLS and proxies; it is not changed or closed. `headers` and `query` go on each request.

        `idempotency_seconds` declares that the server honours Idempotency-Key, and keeps each key at least that long.
        `weak_etags` declares that it enforces weak tags, and `opaque_bodies` that it stores any bytes as they come.
        `patch_type` sends updates as PATCH with that media type. For an API with a schema, `sample` is a document that
        it accepts, of the media type `sample_type`, and `field` the place in it that takes any text.
        """
        if not _is_seconds(idempotency_seconds):
            raise OpenFailed("`idempotency_seconds` is the time for which the server keeps a key, such as 86400.")
        if patch_type not in (None, *_PATCH_TYPES):
            raise OpenFailed(f"`patch_type` is one of: {', '.join(_PATCH_TYPES)}.")
        if not (isinstance(weak_etags, bool) and isinstance(opaque_bodies, bool)):
            raise OpenFailed("`weak_etags` and `opaque_bodies` are True or False.")
        if opaque_bodies and patch_type:
            raise OpenFailed("A server that applies patches reads its bodies, so `opaque_bodies` cannot be true of it.")
        self.guarantees = Guarantees(
            receipts="ledger" if idempotency_seconds else "none",
            ledger_seconds=idempotency_seconds,
            probe_races=True,
            base="snapshot",
            opaque_bodies=opaque_bodies,
        )
        self._patch_type = patch_type
        self._weak = weak_etags
        if sample is None and (field, sample_type) != (None, None):
            raise OpenFailed("`field` and `sample_type` describe a `sample`: a document that the API accepts.")
        self._sample = None if sample is None else Sample(sample, field, sample_type)
        self._session = Session(base_url, client, headers or {}, timeout, query)
        self._ledger = ledger.Ledger(self._session, idempotency_seconds) if idempotency_seconds else None
        self._head_works: bool | None = None

    def __repr__(self) -> str:
        return f"HTTPDriver({self._session.shown!r})"

    def locate(self, resource: str) -> str:
        return self._session.url(resource)

    def read(self, resource: str) -> Record | None:
        with self._session.fetch("GET", resource) as response:
            record = replies.record(response, whole=True, weak=self._weak)
        return record if self._patch_type else encoding.as_stored(self._session, resource, record, response.headers)

    def head(self, resource: str) -> Record | None:
        if self._patch_type:
            return self.read(resource)  # a patch is worked out from the old body
        return encoding.as_stored(self._session, resource, *self._head(resource))

    def write(self, attempt: Attempt) -> Reply:
        headers = self._condition(attempt) | (ledger.headers_of(attempt) if self._ledger else {})
        method, body = "DELETE" if isinstance(attempt.change, Delete) else "PUT", attempt.body
        if body and self._patch_type and attempt.condition:
            if (body := self._patch(attempt, body, self._patch_type)) is None:
                return Refused()
            method, headers["Content-Type"] = "PATCH", self._patch_type
        elif body and attempt.attributes:
            headers |= _describing(attempt.attributes)
        try:
            answer = self._session.commit(method, attempt.resource, headers, body)
        except NoReply as error:
            return error.reply()
        if answer.status == 409 and not self._ledger and self._has_moved(attempt):
            return Refused(answer.provider)
        reply = replies.of_write(attempt, answer, keyed=self._ledger is not None, weak=self._weak)
        if isinstance(reply, Committed) and reply.state and self.guarantees.opaque_bodies:
            return replace(reply, state=_as_stored(reply.state, attempt))
        if answer.status in _BAD_BODY and isinstance(reply, Rejected) and attempt.resource.startswith(SCRATCH_PREFIX):
            return replace(reply, detail=f"{reply.detail} (the option `sample` gives a body that this API accepts)")
        return reply

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        """The reference server's listing is one streamed reply, so it can be tried again only until its first name."""

        def begin() -> Iterator[str]:
            names = self._listed(prefix, after)
            return chain(list(islice(names, 1)), names)

        yield from retries.retried(begin)

    def lookup(self, resource: str, receipt: Receipt, *, seal: bool) -> LedgerEntry | None:
        return self._ledger.lookup(resource, receipt, seal=seal) if self._ledger else None

    def sample_for(self, resource: str, marker: str) -> Put:
        if self._sample is None:
            return super().sample_for(resource, marker)
        return Put(self._sample.holding(resource, marker), content_type=self._sample.content_type)

    def purge(self, resource: str) -> None:
        # A server that gives no strong tag leaves no other way to remove the probe's own resource.
        if resource.startswith(SCRATCH_PREFIX):
            with suppress(NoReply):
                self._session.commit("DELETE", resource, {"If-Match": "*"}, None)

    def close(self) -> None:
        self._session.close()

    def _head(self, resource: str) -> tuple[Record | None, httpx.Headers]:
        by_head = None
        if self._head_works is not False:
            with self._session.fetch("HEAD", resource) as response:
                status = response.status_code
                if self._head_works or may_pass(status):
                    return replies.record(response, whole=False, weak=self._weak), response.headers
                if status != 200:
                    replies.short(response)
                elif (by_head := replies.record(response, whole=False, weak=self._weak)) and _is_full(by_head):
                    self._head_works = True
                    return by_head, response.headers
        # A router with no HEAD answers 405, 501, 403 or even 404, and a HEAD may leave out headers that a GET gives.
        with self._session.fetch("GET", resource) as response:
            record = replies.record(response, whole=False, weak=self._weak)
        if record and record.token and self._head_works is None:
            self._head_works = record == by_head
        return record, response.headers

    def _listed(self, prefix: str, after: str) -> Iterator[str]:
        query = {"prefix": prefix} | ({"after": after} if after else {})
        with self._session.fetch("GET", "", query, {"Accept": protocol.LISTING}) as response:
            status, kind = response.status_code, protocol.media_type(response.headers.get("content-type"))
            if status in (401, 403, 407, 501) or may_pass(status):
                raise replies.failure(response)
            if (status, kind) != (200, protocol.LISTING):
                detail = "this server has no listing of the kind that the reference server gives"
                raise ReadFailed("unsupported", detail)
            if after and protocol.RESUMED not in response.headers:
                raise ReadFailed("unsupported", "this server cannot resume a listing after a name; upgrade it")
            rest = b""
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if (name := json.loads(line)) is None:
                        return
                    yield str(name)
                if len(rest) > _LONGEST_LINE:
                    break
        raise ReadFailed("unreachable", "the listing broke off before its end")

    def _condition(self, attempt: Attempt) -> dict[str, str]:
        if attempt.condition is None:
            return {"If-None-Match": "*"}
        if (tag := replies.tag_in(attempt.condition.token, weak=self._weak)) is None:
            raise NotWritten("invalid", "the version holds no strong entity tag")
        return {"If-Match": tag}

    def _patch(self, attempt: Attempt, body: Body, patch_type: str) -> Body | None:
        """None if the resource has left the state from which the patch would have to be worked out."""
        base = attempt.base
        if base and sets_attributes(attempt.change) and attempt.attributes != base.attributes:
            raise NotWritten("unsupported", "a PATCH cannot change the content type or another attribute")
        if (given := patching.as_given(attempt.change, patch_type)) is not None:
            return Body(given)
        if base and attempt.condition and base.token != attempt.condition.token:
            return None
        if base is None or base.body is None:
            try:
                base = self.read(attempt.resource)
            except ReadFailed as error:
                raise NotWritten(error.reason, f"the read before the patch failed: {error.detail}") from None
        return Body(patching.between((base and base.body) or b"{}", body.read(), patch_type))

    def _has_moved(self, attempt: Attempt) -> bool:
        """Some APIs answer a false condition with 409, which to others, and to WebDAV, is a fault in the request."""
        try:
            found = self.head(attempt.resource)
        except ReadFailed:
            return False
        if attempt.condition is None or found is None:
            return (attempt.condition is None) != (found is None)
        return found.token != attempt.condition.token


def _is_full(record: Record) -> bool:
    return bool(record.token and record.attributes.content_type)


def _as_stored(state: Record, attempt: Attempt) -> Record:
    """What a read would give, where that is known. The server chooses a missing type, and a read undoes an encoding."""
    attributes = attempt.attributes
    if attempt.body is None or attributes is None or attributes.encoding or not attributes.content_type:
        return state
    return replace(state, body=attempt.body.data, attributes=attributes)


def _describing(attributes: Attributes) -> dict[str, str]:
    if attributes.metadata or not set(attributes.extra) <= set(replies.CARRIED):
        raise NotWritten("unsupported", "HTTP has no place for user metadata, or for another backend's attributes")
    headers = {"Content-Type": attributes.content_type, "Content-Encoding": attributes.encoding, **attributes.extra}
    return {name: value for name, value in headers.items() if value}


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf
