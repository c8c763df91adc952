"""The event hooks that make one call of a boto3 client one request, with exactly our headers.

They stay registered on the client, and act on no call but the one that `watching()` surrounds.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError

from ifmatch.toolkit import forks
from ifmatch.toolkit.sending import Guard

from . import _sdk
from .attributes import METADATA, TRAIL, trail_beside
from .replies import EXPIRED, PASSING
from .turnstile import Turnstile


@dataclass(slots=True)
class Call:
    """What a call needs of the hooks, and what they saw of it."""

    operation: str
    headers: Mapping[str, str]
    """Those that no parameter can carry as they are."""
    expects: bool
    """Whether to keep `Expect: 100-continue`."""
    guard: Callable[[], AbstractContextManager[Guard]]
    credentials: object = None
    """To sign with, in place of the client's."""
    query: str = ""
    """For a subresource that this boto3 has no call for."""
    has_md5: bool = False
    """It then goes without boto3's default checksum."""

    context: dict[str, Any] | None = None
    """botocore's, which tells this call's events from those of a call that is made on the way. None if a test double
    took the call before any hook saw it."""
    url: str = ""
    """Of the signed request. While this is empty, nothing has been sent."""
    sent: Mapping[str, str] = field(default_factory=dict)
    """Its headers, by lower-case name."""
    passage: threading.Lock | None = None
    """The turnstile's lock, until the request is signed."""
    in_flight: ExitStack | None = None
    guarded: Guard | None = None
    status: int | None = None
    served: Mapping[str, str] = field(default_factory=dict)
    """The reply's headers, copied before botocore removes an Expires that it cannot parse."""
    body: bytes = b""
    """Empty for an object's own body, which is streamed."""
    parsed: Any = field(default_factory=dict)
    outdated: bool = False
    """The client has since learnt of another region, or has new credentials."""


_call: ContextVar[Call | None] = ContextVar("ifmatch_s3_call", default=None)
_registering = forks.PerProcess(threading.Lock)


def register(client: Any) -> None:
    # botocore runs the hooks of "event.*.*" first, and those of the bare "event" last. It can miss one that is added
    # while another thread makes a call, so two hooks claim a call, two note that it was sent, and two stop a resend.
    events = client.meta.events
    with _registering.get():
        events.register_first("provide-client-params.*.*", _claim, "ifmatch-claim")
        events.register_last("before-call", _set_headers, "ifmatch-headers")
        events.register_last("before-sign", _make_room, "ifmatch-room")
        events.register_last("request-created", _send_once, "ifmatch-send-once")
        events.register_first("before-parse.*.*", _keep_reply, "ifmatch-reply")
        events.register_first("needs-retry.*.*", _stop_retries, "ifmatch-no-retry")


@contextmanager
def watching(call: Call, turnstile: Turnstile | None) -> Iterator[None]:
    token = _call.set(call)
    try:
        call.passage = turnstile.enter() if turnstile else None
        yield
    finally:
        _let_next_in(call)
        _land(call)
        _call.reset(token)


def _ours(context: object) -> Call | None:
    call = _call.get()
    return call if call and call.context is context else None


def _let_next_in(call: Call) -> None:
    lock, call.passage = call.passage, None
    if lock:
        lock.release()


def _land(call: Call) -> None:
    if call.in_flight:
        call.in_flight.close()
        call.in_flight = None


def _claim(model: Any, context: dict[str, Any], **_: Any) -> None:
    if (call := _call.get()) and call.context is None and model.name == call.operation:
        call.context = context


def _set_headers(model: Any, params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    _claim(model, context)
    if call := _ours(context):
        headers = params["headers"]
        if call.headers:
            # What one of the caller's hooks has set stays, as it would over a parameter.
            taken = {name.lower() for name in headers}
            headers.update({name: value for name, value in call.headers.items() if name not in taken})
        if call.query:
            params["url"] += ("&" if "?" in params["url"] else "?") + call.query
        if not call.expects:
            headers.pop("Expect", None)
        if call.credentials:
            _sdk.sign_with(context, call.credentials)
        if call.has_md5:
            _sdk.drop_default_checksum(context)
        _sdk.checksum_in_header(context)


def _make_room(request: AWSRequest, **_: Any) -> None:
    """The trail gives way to metadata that the caller's hooks have added."""
    headers = request.headers
    if _ours(request.context) and (trail := headers.get(TRAIL)):
        names = (name for name in headers.keys() if name.lower().startswith(METADATA) and name != TRAIL)
        if (fitted := trail_beside({name: str(headers[name]) for name in names}, trail)) != trail:
            del headers[TRAIL]
            if fitted:
                headers[TRAIL] = fitted


def _send_once(request: AWSRequest, **_: Any) -> None:
    if not (call := _ours(request.context)):
        return
    url, headers = str(request.url), {name.lower(): value for name, value in request.headers.items()}
    if call.url:
        call.outdated = (url, _signer(headers)) != (call.url, _signer(call.sent))
        raise ClientError(call.parsed, call.operation)
    call.url, call.sent, call.in_flight = url, headers, ExitStack()
    call.guarded = call.in_flight.enter_context(call.guard())
    _let_next_in(call)


def _signer(headers: Mapping[str, str]) -> tuple[str, str | None]:
    # Up to its first comma, the signature names the key, the day and the region.
    return headers.get("authorization", "").partition(",")[0], headers.get("x-amz-security-token")


def _keep_reply(operation_model: Any, response_dict: dict[str, Any], **_: Any) -> None:
    if (call := _call.get()) and call.in_flight and operation_model.name == call.operation:
        _land(call)
        call.status = response_dict["status_code"]
        call.served = {name.lower(): str(value) for name, value in response_dict["headers"].items()}
        if isinstance(body := response_dict["body"], bytes):
            # A slow completion sends blanks to keep the connection open, and botocore takes them for broken XML.
            call.body = response_dict["body"] = body.lstrip()


def _stop_retries(
    request_dict: dict[str, Any], response: Any, caught_exception: Exception | None, **_: Any
) -> int | None:
    """Fail as boto3 does after its last try, before it waits or spends the client's retry quota."""
    if not (call := _ours(request_dict["context"])):
        return None
    call.url = call.url or request_dict["url"]
    if caught_exception is not None:
        raise caught_exception
    call.parsed = parsed = response[1]
    status, code = parsed["ResponseMetadata"]["HTTPStatusCode"], str(parsed.get("Error", {}).get("Code"))
    region = call.served.get("x-amz-bucket-region") or parsed.get("Error", {}).get("Region")
    # An older botocore makes any text part of a host name.
    misleads = status >= 300 and region and not re.fullmatch(r"[A-Za-z0-9-]{1,63}", str(region))
    if status >= 500 or status == 429 or code in PASSING or code == "BadDigest" or misleads:
        raise ClientError(parsed, call.operation)
    # The client signs again, as it also does after a redirect, and `_send_once` sees whether that changed anything.
    return 0 if code in EXPIRED else None
