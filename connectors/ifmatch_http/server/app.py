"""A whole store as an ASGI app: who is asking, and about which resource or folder."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ifmatch import AsyncStore, OpenFailed, Store
from ifmatch.toolkit import names

from . import reads, routes
from .uploads import MAX_BODY
from .validation import Validate

Authenticate = Callable[[Request], str | Awaitable[str | None] | None]
"""Gives the caller's name, or None for a 401. It may raise Starlette's `HTTPException`, as for a 403."""


async def anyone(request: Request) -> str:
    """No authentication. Whoever reaches the app may read and write it all, and all share one set of keys."""
    return "anyone"


class StoreApp:
    """Serves each resource of a store at its name. The store stays the caller's to close."""

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        authenticate: Authenticate,
        validate: Validate | None = None,
        challenge: str = "Bearer",
        max_body: int = MAX_BODY,
    ) -> None:
        """`challenge` is the WWW-Authenticate of a 401. `max_body` limits a request's body, in bytes once decoded."""
        self._store = routes.checked_store(store, validate, max_body)
        if not callable(authenticate):
            raise OpenFailed("`authenticate` is a function from a request to the caller's name, or `anyone`.")
        self._authenticate = authenticate
        self._validate = validate
        self._challenge = challenge
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            response = await self._respond(Request(scope, receive))
        except routes.REFUSALS as error:
            response = routes.refused(error)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        actor, name = await self._actor(request), _name(request.scope)
        if not name or name.endswith("/"):
            return routes.finished(await self._listing(request, name))
        return await routes.respond(
            request,
            self._store,
            name,
            actor=actor,
            validate=self._validate,
            max_body=self._max_body,
            ledger_queries=True,
        )

    async def _listing(self, request: Request, folder: str) -> Response:
        routes.check_path(request)
        if request.method not in ("GET", "HEAD"):
            raise HTTPException(405, "A folder can only be listed.", {"Allow": "GET, HEAD"})
        prefix, after = request.query_params.get("prefix", ""), request.query_params.get("after", "")
        routes.check_name(names.check_prefix, folder + prefix)
        if after:
            routes.check_name(names.check_name, folder + after)
        return await reads.listing(request, self._store, folder, prefix, after)

    async def _actor(self, request: Request) -> str:
        authenticate = self._authenticate
        on_loop = inspect.iscoroutinefunction(authenticate)
        found = authenticate(request) if on_loop else await run_in_threadpool(authenticate, request)
        actor = await found if inspect.isawaitable(found) else found
        if not actor:
            raise HTTPException(401, "This server needs credentials.", {"WWW-Authenticate": self._challenge})
        # A response or an error that was returned in place of being raised would otherwise let its caller read.
        if not isinstance(actor, str):
            raise TypeError(f"`authenticate` returned {type(actor).__name__}. Return the caller's name, or None.")
        return actor


def _name(scope: Scope) -> str:
    """The path below the place where the app is mounted."""
    path: str = scope["path"]
    root = scope.get("root_path", "").removesuffix("/")
    return path[len(root) + 1 :] if path == root or path.startswith(root + "/") else path[1:]
