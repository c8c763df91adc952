"""A request that changes a resource. It is one `mutate`, on a version that the client named."""

from __future__ import annotations

from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ifmatch import (
    ABSENT,
    Applied,
    Change,
    Expected,
    MissingPrecondition,
    NotWritten,
    Outcome,
    Put,
    ReadFailed,
    Store,
    TargetMissingOrReplaced,
    UnknownOutcome,
)
from ifmatch.driver import LedgerEntry
from ifmatch.toolkit import formats
from ifmatch.toolkit.formats import RelayedId

from .. import protocol
from . import problems, reads, replays, uploads
from .conditions import Conditions, etag
from .validation import Validate, validated

_HOW = (
    "Nothing was written, as this request could erase a change that its sender has not seen. GET the resource and send "
    "its ETag in If-Match, or create it by a PUT with 'If-None-Match: *'. 'If-Match: *' names no version."
)

_MAY_PASS = (408, 423, 425, 429)
"""These ask for the same request again, so they cannot close its key."""

_running: dict[tuple[int, str, str], Write] = {}
"""The writes of this process that have a key, by driver, actor and key."""


class _Conflict(HTTPException):
    """The request's own condition is false. A hook may give the same status for reasons of its own."""


class Write:
    """Three steps: the headers are checked at once, `receive` runs on the event loop, and `serve` on a thread."""

    def __init__(
        self,
        request: Request,
        store: Store,
        resource: str,
        change: Change | None,
        validate: Validate | None,
        max_body: int,
    ) -> None:
        """With no `change`, the request's own method and body are the change."""
        self._request = request
        self._store = store
        self._resource = resource
        self._given = change
        self._validate = validate
        self._max_body = max_body
        self._key = replays.key_of(request, store)
        self._chunks: list[bytes] | None = None
        self._value: object = None
        self._refusal: HTTPException | None = None
        """One that came before `serve`, where the ledger can be asked."""
        self.needs_body = False
        try:
            self._check_headers()
        except HTTPException as refusal:
            self._refusal = refusal

    async def receive(self) -> None:
        try:
            self._chunks = await uploads.receive(self._request, self._max_body)
        except HTTPException as refusal:
            self._refusal = refusal
        except RuntimeError:  # Starlette's word for a body that a form parser has used up
            if self._given is None:
                raise

    def serve(self) -> Response:
        request, store, chunks = self._request, self._store, self._chunks
        try:
            change = self._change()
        except HTTPException as refusal:
            if self._key is not None and self._commit_under(self._key, refusal):
                detail = "A request with this key has committed, and this one cannot be compared with it"
                raise HTTPException(504, f"{detail} (status {refusal.status_code}). GET the resource.") from None
            raise
        if self._key is None:
            return self._write(change, None)
        if self._given is None:
            intent = replays.intent_of_change(change)
        else:
            intent = replays.intent_of_request(request, None if chunks is None else b"".join(chunks), change)
        key = replays.bound(self._key, request, self._resource, intent)
        turn = id(store.driver), store.actor, self._key
        if _running.setdefault(turn, self) is not self:
            raise HTTPException(409, f"A request with this {protocol.KEY} is still running.", {"Retry-After": "1"})
        try:
            return self._write_or_replay(change, key)
        finally:
            del _running[turn]

    def _check_headers(self) -> None:
        request, change = self._request, self._given
        self._conditions = conditions = Conditions.of(request.headers)
        puts = request.method == "PUT" if change is None else isinstance(change, Put)
        if conditions.match is None and not (conditions.creates and puts):
            raise HTTPException(428, _HOW)
        if change is None and request.method != "DELETE":
            uploads.check_headers(request)
        self.needs_body = request.method != "DELETE" if change is None else self._key is not None

    def _change(self) -> Change:
        if self._refusal is not None:
            raise self._refusal
        if self._given is not None:
            return self._given
        change, value = uploads.change_of(
            self._request.method, self._request.headers, self._chunks or [], self._max_body
        )
        self._value = value if self._validate else None  # it is several times the size of the body
        return change

    def _write_or_replay(self, change: Change, key: RelayedId) -> Response:
        store, resource = self._store, self._resource
        replays.record_sender(self._request, store, resource, key)
        try:
            return self._write(change, key)
        except HTTPException as refusal:
            if refusal.status_code >= 500 or (entry := self._commit_under(key, refusal)) is None:
                raise
            if entry.request != key.request:
                raise problems.KeyReused from None
            return self._success(reads.version_in(entry.state, store, resource), replayed=True)

    def _commit_under(self, key: str, refusal: HTTPException) -> LedgerEntry | None:
        """The key's commit, or None if the refusal may be sent. Raises what must be sent in its place.

        A refusal speaks for this call. The client asks about its key, under which a call in any process may have
        committed, or may still be on its way.
        """
        request, store, resource = self._request, self._store, self._resource
        may_pass, is_conflict = refusal.status_code in _MAY_PASS, isinstance(refusal, _Conflict)
        closes = not (may_pass or (is_conflict and self._conflict_leaves_key_free()))
        entry = replays.find(request, store, resource, key, seal=closes)
        if not may_pass and self._end_doubt(key):
            entry = entry or replays.find(request, store, resource, key)
        if entry is not None and entry.committed:
            return entry
        if entry is not None and (may_pass or isinstance(refusal, problems.KeyReused)):
            raise problems.key_closed()
        if may_pass:
            raise HTTPException(503, "Not now. Send the same request again, with the same key.", refusal.headers)
        if entry is None and not (is_conflict or isinstance(refusal, problems.KeyReused)):
            detail = f"This attempt was refused (status {refusal.status_code}), but the ledger cannot close its key"
            raise HTTPException(504, f"{detail}. An earlier one may have committed, or may yet.")
        return None

    def _conflict_leaves_key_free(self) -> bool:
        """A unique version never comes back, so no other attempt can meet the condition either. Absence can.

        A client that labels its requests seals its own doubt, and the connector's `update` plans again under one key.
        """
        never_again = self._store.guarantees.unique_versions and not self._conditions.creates
        return never_again or protocol.REQUEST in self._request.headers

    def _end_doubt(self, key: str) -> bool:
        """Settles this process's own attempts of the request that ended as unknown. False if there are none."""
        if not isinstance(key, RelayedId):
            return False
        earlier = [each for each in self._store.unresolved() if (each.id, each.request) == (key, key.request)]
        for operation in earlier:
            with suppress(NotWritten):
                if isinstance(outcome := self._store.resolve(operation), UnknownOutcome):
                    raise _unknown(outcome, key)
        return bool(earlier)

    def _write(self, change: Change, key: RelayedId | None) -> Response:
        conditions = self._conditions
        try:
            outcome = self._mutate(change, key)
        except NotWritten as error:
            raise problems.not_written(error) from None
        except ReadFailed as error:
            raise problems.read_failed(error) from None
        match outcome:
            case Applied():
                replayed = key is not None and outcome.from_receipt
                return self._success(outcome.new_version, replayed=replayed, terminating=outcome.terminating)
            case UnknownOutcome():
                raise _unknown(outcome, key)
            case TargetMissingOrReplaced(current=None):
                raise _gone(change)
            case MissingPrecondition():
                raise HTTPException(502, "The store behind this server asks for a condition that it cannot be given.")
        # No ETag: a client that had the new tag without the new body could only overwrite with it.
        what = "already exists" if conditions.creates else "is not at a version that If-Match names"
        raise _Conflict(412, f"The resource {what}. Nothing was written. GET it, and decide again.")

    def _mutate(self, change: Change, key: RelayedId | None) -> Outcome | None:
        """None if the resource is at none of the listed versions."""
        store, resource, conditions = self._store, self._resource, self._conditions
        if conditions.match and conditions.match.wildcard:
            raise _gone(change) if reads.head(store, resource) is None else HTTPException(428, _HOW)
        location = store.locate(resource)
        versions = [each for each in conditions.versions if formats.condition_of(location, each)]
        expected: Expected
        before = None
        if conditions.creates:
            expected = ABSENT
        elif not versions:
            return None
        elif self._validate is not None:
            # Only the version that the hook saw is ever sent, as another that is listed could come back unjudged.
            if (before := store.read(resource)) is None:
                raise _gone(change)
            if before.version not in versions:
                return None
            expected = before
        else:
            # A read only chooses among several tags. The store's own comparison still decides.
            found = reads.head(store, resource) if len(versions) > 1 else None
            expected = found.version if found and found.version in versions else versions[0]
        if self._validate is not None:
            change = validated(self._validate, self._request, store, resource, before, change, self._value)
        return store.mutate(resource, expected, change, operation_id=key)

    def _success(self, version: str | None, *, replayed: bool, terminating: bool = False) -> Response:
        flags = {protocol.REPLAYED: replayed, protocol.TERMINATING: terminating}
        headers = etag(version) | {name: "true" for name, flag in flags.items() if flag}
        return Response(status_code=201 if self._conditions.creates else 204, headers=headers)


def _unknown(outcome: UnknownOutcome, key: str | None) -> HTTPException:
    problems.log.warning("%s", outcome.detail)
    advice = "Send the same request again, with the same key." if key else "Do not plan it again blindly."
    return HTTPException(504, f"The write may have committed, or may yet. {advice}")


def _gone(change: Change) -> HTTPException:
    # A condition counts only where the request would otherwise succeed (RFC 9110, 13.2.1), as a PUT would.
    return _Conflict(412 if isinstance(change, Put) else 404, "The resource does not exist. Nothing was written.")
