"""The response to a request about one resource, for `StoreApp` and for a service's own routes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from urllib.parse import unquote

from anyio import CapacityLimiter, from_thread, to_thread
from anyio.lowlevel import RunVar
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ifmatch import AsyncStore, Change, OpenFailed, ReadFailed, Store
from ifmatch.limits import MAX_READ
from ifmatch.toolkit import names

from .. import protocol
from . import problems, reads, replays, uploads
from .uploads import MAX_BODY
from .validation import Validate
from .writes import Write

_THREADS = 64
# A write keeps its thread while an async hook runs. So writes share none with reads, or with the hook's own work.
_READERS = RunVar[CapacityLimiter]("ifmatch-readers")
_WRITERS = RunVar[CapacityLimiter]("ifmatch-writers")

_ON_EVERY_REPLY = [
    # A cached reply is stale, and a proxy that compresses one weakens its tag.
    (b"cache-control", b"no-store, no-transform"),
    # A stored page or SVG gets no script, no form and no share in this origin.
    (b"content-security-policy", b"sandbox; default-src 'none'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
]
_ALLOW = {"Allow": "GET, HEAD, PUT, PATCH, DELETE, OPTIONS"}
REFUSALS = HTTPException, ReadFailed, ClientDisconnect


async def respond(
    request: Request,
    store: Store | AsyncStore,
    resource: str,
    change: Change | None = None,
    *,
    actor: str | None = None,
    validate: Validate | None = None,
    max_body: int = MAX_BODY,
    ledger_queries: bool = False,
) -> Response:
    """Read or write `resource` as the request and its conditions ask. Every outcome and refusal is a response.

    `change` takes the place of the request's own body. `actor` is the authenticated caller, whose idempotency keys are
    their own; only a read may leave it out. With `ledger_queries`, a GET or POST of `?operation=KEY` asks the ledger.
    """
    try:
        work = _work_for(request, store, resource, change, actor, validate, max_body, ledger_queries)
        if not isinstance(work, Write):
            return finished(await to_thread.run_sync(work, limiter=_limiter(_READERS)))
        if work.needs_body:
            await work.receive()
        return finished(await to_thread.run_sync(work.serve, limiter=_limiter(_WRITERS)))
    except REFUSALS as error:
        return refused(error)


def respond_sync(
    request: Request,
    store: Store | AsyncStore,
    resource: str,
    change: Change | None = None,
    *,
    actor: str | None = None,
    validate: Validate | None = None,
    max_body: int = MAX_BODY,
    ledger_queries: bool = False,
) -> Response:
    """`respond` for a plain `def` route, which Starlette runs on a worker thread."""
    try:
        from_thread.check_cancelled()
    except RuntimeError:
        raise RuntimeError("respond_sync is for a plain `def` route. In an async one, await respond().") from None
    try:
        work = _work_for(request, store, resource, change, actor, validate, max_body, ledger_queries)
        if not isinstance(work, Write):
            return finished(work())
        if work.needs_body:
            from_thread.run(work.receive)
        return finished(work.serve())
    except REFUSALS as error:
        return refused(error)


def checked_store(store: Store | AsyncStore, validate: Validate | None, max_body: int) -> Store:
    """The plain store. Raises `OpenFailed` for a setting that cannot work."""
    if not isinstance(store, Store | AsyncStore):
        raise OpenFailed(f"What is served is a Store, such as ifmatch.open(url), not {type(store).__name__}.")
    if not (validate is None or callable(validate)):
        raise OpenFailed("`validate` is a function that takes a Proposal, and raises ValueError to refuse it.")
    if not (isinstance(max_body, int) and 0 < max_body <= MAX_READ):
        raise OpenFailed(f"`max_body` is 1 to {MAX_READ} bytes.")
    return store.store if isinstance(store, AsyncStore) else store


def check_path(request: Request) -> None:
    # The server has replaced any bytes that are not UTF-8, which would make one name of many.
    check_name(partial(unquote, errors="strict"), (request.scope.get("raw_path") or b"").decode("latin-1"))


def check_name(check: Callable[[str], object], value: str) -> None:
    try:
        check(value)
    except ValueError as error:
        raise HTTPException(400, f"This is no resource's name: {error}.") from None


def finished(response: Response) -> Response:
    response.raw_headers += _ON_EVERY_REPLY
    return response


def refused(error: HTTPException | ReadFailed | ClientDisconnect) -> Response:
    if isinstance(error, ClientDisconnect):
        error = HTTPException(400, "The body did not arrive. Nothing was written.")
    return finished(problems.reply_to(error))


def _work_for(
    request: Request,
    given: Store | AsyncStore,
    resource: str,
    change: Change | None,
    actor: str | None,
    validate: Validate | None,
    max_body: int,
    ledger_queries: bool,
) -> Write | Callable[[], Response]:
    """What is left to do once the headers have been checked. This does no I/O."""
    store, method = checked_store(given, validate, max_body), request.method
    if not isinstance(resource, str):
        raise TypeError(f"A resource's name is a string, not {type(resource).__name__}.")
    if not (change is None or isinstance(change, Change)):
        raise TypeError(f"`change` is a Put, Delete or patch, such as Put.json(value), not {type(change).__name__}.")
    check_path(request)
    check_name(names.check_name, resource)
    check_name(store.driver.locate, resource)
    if ledger_queries and method in ("GET", "POST") and protocol.OPERATION in request.query_params:
        return partial(replays.answer, request, _as_caller(store, actor), resource)
    if method in ("GET", "HEAD"):
        return partial(reads.serve, request, store, resource)
    if method == "OPTIONS":
        return partial(Response, status_code=204, headers=_ALLOW | uploads.ACCEPT_PATCH)
    if change is None and method not in ("PUT", "PATCH", "DELETE"):
        raise HTTPException(405, "To create a resource, PUT it with 'If-None-Match: *'.", _ALLOW)
    return Write(request, _as_caller(store, actor), resource, change, validate, max_body)


def _as_caller(store: Store, actor: str | None) -> Store:
    if not actor:
        raise OpenFailed("A write needs `actor`, the caller's name, so that nobody can replay another's keys.")
    return store.as_actor(actor)


def _limiter(held: RunVar[CapacityLimiter]) -> CapacityLimiter:
    if (limiter := held.get(None)) is None:
        held.set(limiter := CapacityLimiter(_THREADS))
    return limiter
