"""A large body, sent in parts. Only the completion commits, so only it carries the condition."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from ifmatch import NotWritten
from ifmatch.driver import Body

from .attributes import CHECKSUM
from .replies import Response
from .transport import Transport

PART = 8 * 2**20
MAX_PARTS = 10_000
IN_FLIGHT = 64 * 2**20
"""Bytes of parts that are being sent at one time."""


def upload(
    transport: Transport,
    key: str,
    body: Body,
    headers: Mapping[str, str],
    condition: Mapping[str, str],
    checksum: str | None,
) -> Response:
    """The completion's response, as `Transport.send` gives it. An earlier failure is `NotWritten`."""
    first = {**headers, "x-amz-checksum-algorithm": checksum} if checksum else dict(headers)
    if checksum == "CRC64NVME":  # the only type that it has
        first["x-amz-checksum-type"] = "FULL_OBJECT"
    begun = transport.insist("CreateMultipartUpload", first, Key=key)
    if not (upload_id := begun.parsed.get("UploadId")):
        raise NotWritten("invalid", "the server gave the multipart upload no id", begun.provider)
    completed = False
    try:
        parts = {"Parts": _send_parts(transport, key, upload_id, body, checksum)}
        response = transport.send(
            "CompleteMultipartUpload", condition, Key=key, UploadId=upload_id, MultipartUpload=parts
        )
        completed = response.holds("CompleteMultipartUploadResult")
        response.sent = begun.sent  # the attributes went with the first request
        return response
    finally:
        if not completed:
            abort(transport, key, upload_id)


def abort(transport: Transport, key: str, upload_id: str) -> None:
    """Drop the parts. An upload that was completed after all keeps its object."""
    with suppress(NotWritten):
        transport.insist("AbortMultipartUpload", Key=key, UploadId=upload_id)


def _send_parts(
    transport: Transport, key: str, upload_id: str, body: Body, checksum: str | None
) -> list[dict[str, Any]]:
    """Send the body, and return the list that completes it."""
    size = max(PART, -(-body.size // MAX_PARTS))
    workers = max(2, IN_FLIGHT // size)
    free, failed = threading.Semaphore(workers), threading.Event()

    def finished(part: Future[dict[str, Any]]) -> None:
        if part.exception():
            failed.set()
        free.release()

    parts = []
    # Leaving the block waits for the parts under way, which could otherwise arrive after the abort and stay.
    with ThreadPoolExecutor(workers, "ifmatch-s3") as threads:
        for number, chunk in enumerate(body.chunks(size) if body.size else [b""], 1):
            free.acquire()
            if failed.is_set():
                break
            # In the caller's context, so that a trace shows the parts under the caller's span.
            parts.append(
                threads.submit(copy_context().run, _send_part, transport, key, upload_id, number, chunk, checksum)
            )
            parts[-1].add_done_callback(finished)
    return [part.result() for part in parts]


def _send_part(
    transport: Transport, key: str, upload_id: str, number: int, chunk: bytes, checksum: str | None
) -> dict[str, Any]:
    response = transport.insist(
        "UploadPart", checksum=checksum, Key=key, UploadId=upload_id, PartNumber=number, Body=chunk
    )
    part = {"PartNumber": number, "ETag": response.headers.get("etag", "")}
    # The checksum as it was sent, since not every server repeats it.
    for name, value in (response.sent or response.headers).items():
        if algorithm := CHECKSUM.fullmatch(name):
            part["Checksum" + algorithm[1].upper()] = value
    return part
