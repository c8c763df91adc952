"""GET and HEAD of a resource, and the listing of a folder."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ifmatch import Attributes, ReadFailed, Store
from ifmatch.driver import Record
from ifmatch.toolkit import direct, formats

from ..protocol import LISTING, RESUMED
from . import problems
from .conditions import Conditions, etag

_PAGE = 1000


class Head(NamedTuple):
    version: str | None
    attributes: Attributes


def head(store: Store, resource: str) -> Head | None:
    record = direct.read(store.driver, resource, whole=False)
    if record and formats.stamp_in(record.trail):
        # Only the body shows whether the stamp is still there, and the version says so.
        snapshot = store.read(resource)
        return Head(snapshot.version, snapshot.attributes) if snapshot else None
    return Head(version_in(record, store, resource), record.attributes) if record else None


def version_in(record: Record | None, store: Store, resource: str) -> str | None:
    return formats.version_of(store.locate(resource), record.token, record.instance) if record else None


def serve(request: Request, store: Store, resource: str) -> Response:
    conditions = Conditions.of(request.headers)
    if request.method == "HEAD":
        if found := head(store, resource):
            response = _found(conditions, found.version, found.attributes, b"")
            del response.headers["content-length"]
            return response
    elif snapshot := store.read(resource):
        return _found(conditions, snapshot.version, snapshot.attributes, snapshot.body)
    raise HTTPException(404, "The resource does not exist. A PUT with 'If-None-Match: *' creates it.")


async def listing(request: Request, store: Store, folder: str, prefix: str, after: str) -> Response:
    """The first page is fetched before the status is sent, so that a store that cannot list gets an error."""
    listed = await run_in_threadpool(store.keys, folder + prefix, after and folder + after)
    names = (name.removeprefix(folder) for name in listed)
    pages = iter(lambda: "".join(json.dumps(name) + "\n" for name in islice(names, _PAGE)), "")
    first = await run_in_threadpool(next, pages, "")
    headers = {RESUMED: "true"} if after else {}
    body = () if request.method == "HEAD" else _to_the_end(chain([first], pages))
    return StreamingResponse(body, headers=headers, media_type=LISTING)


def _to_the_end(pages: Iterator[str]) -> Iterator[str]:
    try:
        yield from pages
    except ReadFailed as error:
        problems.log.warning("%s", error)
    else:
        yield "null\n"


def _found(conditions: Conditions, version: str | None, attributes: Attributes, body: bytes) -> Response:
    if conditions.match and not (conditions.match.wildcard or version in conditions.match.strong):
        raise HTTPException(412, "The resource is not at a version that If-Match names.")
    if conditions.none_match and conditions.none_match.names(version):
        return Response(status_code=304, headers=etag(version))
    kind = (attributes.content_type or "").strip()
    return Response(body, headers=etag(version) | ({"Content-Type": kind} if _fits_a_header(kind) else {}))


def _fits_a_header(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()
