"""Idempotency keys. A key is an operation id in the store's own ledger, so it commits with its write."""

from __future__ import annotations

import re
from collections.abc import Iterable
from hashlib import sha256

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ifmatch import Change, Store
from ifmatch.driver import LedgerEntry, Receipt
from ifmatch.limits import MAX_OPERATION_ID
from ifmatch.toolkit.direct import body_of
from ifmatch.toolkit.formats import RelayedId, digest, intent_of

from .. import protocol
from . import conditions, reads
from .senders import Senders, look_up

# The draft asks for a quoted string, and most clients send a bare one.
_KEY = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])*)"|([!#-+\--~]+)')
_LABEL = re.compile(r"[A-Za-z0-9_-]{1,64}")


def key_of(request: Request, store: Store) -> str | None:
    lines = request.headers.getlist(protocol.KEY)
    if not lines:
        if protocol.REQUEST in request.headers:
            raise HTTPException(400, f"{protocol.REQUEST} came without {protocol.KEY}; a proxy may have dropped it.")
        return None
    _require_ledger(store)
    found = _KEY.fullmatch(",".join(lines))
    return _checked(re.sub(r"\\(.)", r"\1", found[1] or "") or found[2] or "" if found else "")


def bound(key: str, request: Request, resource: str, intent: Iterable[str]) -> RelayedId:
    """The key, tied to all that the request says."""
    listed = (",".join(request.headers.getlist(name)) for name in ("if-match", "if-none-match"))
    return RelayedId(key, f"{_label(request) or ''}.{digest(resource, *listed, *intent)}")


def intent_of_change(change: Change) -> tuple[str, ...]:
    return intent_of(change, body_of(change))


def intent_of_request(request: Request, body: bytes | None, change: Change) -> tuple[str, ...]:
    """For a change that a route made. It may hold the time or a new id, so a retry is known by what the client sent.

    `body` is None if a form parser has used it up. The change is then all that is left of it.
    """
    sent = intent_of_change(change) if body is None else (sha256(body).hexdigest(),)
    return "route", request.method, request.scope["path"], request.scope["query_string"].decode("latin-1"), *sent


def find(request: Request, store: Store, resource: str, key: str, *, seal: bool = False) -> LedgerEntry | None:
    """The ledger's entry. For a key that is not bound, a seal holds the request's label alone."""
    bound_to = key.request if isinstance(key, RelayedId) else f"{_label(request) or ''}."
    return look_up(store, resource, Receipt(store.actor, key, bound_to), seal=seal)


def record_sender(request: Request, store: Store, resource: str, key: str) -> None:
    """Nobody can ask about a request with no label, so it needs no record."""
    label = _label(request)
    if label is not None and not Senders(store, resource, key, label).join():
        raise HTTPException(422, "Another actor has sealed this operation, so it never commits. Nothing was written.")


def answer(request: Request, store: Store, resource: str) -> Response:
    """What the ledger holds under a key. A POST first closes a key that it does not hold."""
    _require_ledger(store)
    key = _checked(request.query_params[protocol.OPERATION])
    if (label := _label(request)) is None:
        raise HTTPException(400, f"Send the {protocol.REQUEST} header that the write had.")
    entry = find(request, store, resource, key)
    committed = entry is not None and entry.committed and entry.request.startswith(f"{label}.")
    # Any other entry shuts out this actor's request. To say "never committed" takes the same of every other actor.
    shuts_out = not committed and (entry is not None or request.method == "POST")
    final = shuts_out and Senders(store, resource, key, label).bar_others()
    if final and entry is None:
        entry = find(request, store, resource, key, seal=True)
    # Another app's ledger behind this one does not show its requests, and the store's own callers give no label.
    held, dot, _ = entry.request.partition(".") if entry else ("", "", "")
    if entry and not _LABEL.fullmatch(held or "none"):
        raise HTTPException(501, "The ledger behind this server cannot say which request a key belongs to.")
    version = reads.version_in(entry.state, store, resource) if entry and held == label else None
    found = {
        "state": "none" if entry is None else "committed" if entry.committed else "sealed",
        "request": None if entry is None else held if dot else "",
        "etag": conditions.etag(version).get("ETag"),
        "retention_seconds": store.guarantees.ledger_seconds,
    }
    return JSONResponse(found | ({"final": True} if final else {}), headers={protocol.LEDGER: key})


def _require_ledger(store: Store) -> None:
    if store.guarantees.receipts != "ledger":
        raise HTTPException(
            501, f"The store behind this server has no ledger, so it cannot honour {protocol.KEY}. Send none."
        )


def _checked(key: str) -> str:
    if not (0 < len(key) <= MAX_OPERATION_ID and key.isascii() and key.isprintable() and key == key.strip()):
        raise HTTPException(400, f"An {protocol.KEY} is one string of 1 to {MAX_OPERATION_ID} ASCII characters.")
    return key


def _label(request: Request) -> str | None:
    label = request.headers.get(protocol.REQUEST)
    if label is not None and not _LABEL.fullmatch(label):
        raise HTTPException(400, f"{protocol.REQUEST} is 1 to 64 characters of URL-safe base64.")
    return label
