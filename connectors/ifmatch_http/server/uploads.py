"""From a request's body to the change that it asks for."""

from __future__ import annotations

from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

from ifmatch import Change, Delete, JSONPatch, MergePatch, Put, ReadFailed
from ifmatch.documents import codec
from ifmatch.toolkit import formats

from ..protocol import JSON_PATCH, MERGE_PATCH, media_type

MAX_BODY = 64 * 2**20
ACCEPT_PATCH = {"Accept-Patch": f"{MERGE_PATCH}, {JSON_PATCH}"}
_ENCODINGS = ("", "identity", "gzip", "x-gzip", "deflate")


def check_headers(request: Request) -> None:
    """For a request whose body is itself the change."""
    headers = request.headers
    if "content-range" in headers:
        raise HTTPException(400, "A part cannot be written with Content-Range. Send the whole body, or a PATCH.")
    if request.method == "PATCH" and media_type(headers.get("content-type")) not in (MERGE_PATCH, JSON_PATCH):
        raise HTTPException(415, f"A PATCH is {MERGE_PATCH} or {JSON_PATCH}.", ACCEPT_PATCH)


async def receive(request: Request, max_body: int) -> list[bytes]:
    if (stated := request.headers.get("content-length", "")).isdecimal() and float(stated) > max_body:
        raise _too_large(max_body)
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > max_body:
            raise _too_large(max_body)
    return [chunk for chunk in chunks if chunk]  # one alone is joined with no copy


def change_of(method: str, headers: Headers, chunks: list[bytes], max_body: int) -> tuple[Change, Any]:
    """The change, and the value of a PUT's body if it was parsed here, or else None."""
    if method == "DELETE":
        return Delete(), None
    # `decode_body` passes over a label that it does not know, which here would store the encoded bytes without it.
    if (encoding := ",".join(headers.getlist("content-encoding")).lower()) not in _ENCODINGS:
        raise HTTPException(415, "This Content-Encoding is not known.", {"Accept-Encoding": "gzip"})
    try:
        body = formats.decode_body(b"".join(chunks), encoding, max_body)
    except ReadFailed as error:
        if error.reason == "too_large":
            raise _too_large(max_body) from None
        raise HTTPException(400, f"Nothing was written: {error.detail}.") from None
    content_type = headers.get("content-type") or None
    try:
        if method == "PUT":
            is_json = (kind := media_type(content_type)) == "application/json" or kind.endswith("+json")
            return Put(body, content_type=content_type), codec.loads(body) if is_json else None
        patch = codec.loads(body, unique_keys=True)
        return MergePatch(patch) if media_type(content_type) == MERGE_PATCH else JSONPatch(patch), None
    except TypeError:
        raise HTTPException(422, "A merge patch must be an object here, and a JSON Patch an array of them.") from None
    except ValueError as error:
        raise HTTPException(400, f"Nothing was written: {error}.") from None


def _too_large(max_body: int) -> HTTPException:
    return HTTPException(413, f"The body is over {max_body} bytes. Nothing was written.")
