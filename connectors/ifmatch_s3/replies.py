"""What S3 answered, and what that means for a read and for a write. Nothing here does I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ifmatch import ReadFailed, replies
from ifmatch.driver import Ambiguous, Provider, Reason, Refused, Rejected, Reply
from ifmatch.toolkit.masking import excerpt

_THROTTLES = (
    *("SlowDown", "Throttling", "ThrottlingException", "ThrottledException", "TooManyRequestsException"),
    *("RequestThrottled", "RequestThrottledException", "RequestLimitExceeded", "BandwidthLimitExceeded"),
    "PriorRequestNotComplete",
    *("SlowDownRead", "SlowDownWrite", "TooManyRequests"),  # MinIO's
)
PASSING: dict[str | None, Reason] = {
    **dict.fromkeys(_THROTTLES, "throttled"),
    **dict.fromkeys(("RequestTimeout", "RequestTimeoutException"), "unreachable"),
}
"""The codes by which the server itself asks for a request again, with a 400, a 408 or a 503."""

EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "InvalidToken", "InvalidAccessKeyId")
"""The codes for credentials that may have been replaced by now."""

# Codes that say more than the status that they come with.
_REASONS: dict[str | None, Reason] = {
    **PASSING,
    **dict.fromkeys(EXPIRED, "forbidden"),
    **dict.fromkeys(("EntityTooLarge", "MetadataTooLarge", "RequestHeaderSectionTooLarge"), "too_large"),
    "InvalidObjectState": "unsupported",
}
STATUSES = {"PreconditionFailed": 412, "ConditionalRequestConflict": 409, "NoSuchKey": 404}
"""The status that a code stands for where it came with none. Inside a 200, any other code counts as a 500."""

_ROOT = re.compile(rb"(?:\xef\xbb\xbf)?(?:<\?[^>]*>\s*)?<(?:\w+:)?(\w+)")


@dataclass(slots=True)
class Response:
    operation: str
    bucket: str
    parsed: Mapping[str, Any]
    """As boto3 returned or raised it."""
    raised: bool
    origin: str
    status: int = 0
    """As it came. S3 sends the 200 of a slow request before it knows the result, so that can hold an error."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """By lower-case name."""
    document: bytes | None = None
    """The body of any reply but an object. None from a test double."""
    body: bytes = b""
    """An object's."""
    damaged: bool = False
    """`body` does not match the checksum that came with it."""
    sent: Mapping[str, str] | None = None
    """The request's headers, after every hook. None from a test double."""
    connected: bool = False
    """It came over a real connection, and through no test double."""
    stubbed: bool = False
    """A test double answered, and gave no headers."""
    outdated: bool = False
    """The request went to the wrong region or under expired credentials, and the next one will not."""

    @property
    def ok(self) -> bool:
        return not self.raised and self.status in (200, 204, 206)

    @property
    def code(self) -> str | None:
        code = str(self.parsed.get("Error", {}).get("Code") or "")
        # Where the reply has none, boto3 puts the status.
        return None if code.isdecimal() else excerpt(code, 100) or None

    @property
    def provider(self) -> Provider:
        request_id = self.headers.get("x-amz-request-id") or self.headers.get("x-amzn-requestid")
        return Provider(self.status, self.code, request_id and excerpt(request_id, 100))

    def holds(self, root: str) -> bool:
        """Whether this is a success with that XML document. boto3 takes any other for an empty one."""
        found = _ROOT.match(self.document or b"")
        return self.ok and (self.document is None or (found is not None and found[1] == root.encode()))

    def expect(self, root: str | None = None) -> Response:
        """This response, if it is a success and holds the document named, if any. Raises `ReadFailed`."""
        if not (self.holds(root) if root else self.ok):
            raise self.failed_read()
        return self

    def failed_read(self) -> ReadFailed:
        error = replies.failed_read(self._as_meant(), self._detail(), self.headers.get("retry-after"))
        return ReadFailed(_REASONS.get(self.code, error.reason), error.detail, self.provider, error.retry_after)

    def failed_write(self) -> Reply:
        """The reply for a committing request that did not plainly succeed."""
        meant, provider, detail = self._as_meant(), self.provider, self._detail()
        retry_after = self.headers.get("retry-after")
        if self.outdated:
            return Rejected(_REASONS.get(self.code, "invalid"), detail, provider, retry_after=0)
        if self.code in PASSING and meant.status != 429:
            return Ambiguous(detail, provider, retry_after=replies.seconds(retry_after))
        # AWS answers 404 to If-Match on a missing key or a delete marker.
        if meant.status == 404 and self.code == "NoSuchKey":
            return Refused(provider)
        # A 409 is a concurrent operation, which need not have won. An upload that met one cannot be completed again.
        if meant.status == 409 or (meant.status == 404 and self.code == "NoSuchUpload"):
            return Rejected("busy", detail, provider, retry_after=0)
        reply = replies.failed_write(meant, detail, retry_after)
        if isinstance(reply, Rejected):
            return replace(reply, reason=_REASONS.get(self.code, reply.reason), provider=provider)
        return replace(reply, provider=provider)

    def _as_meant(self) -> Provider:
        if self.status < 300 and self.code:
            return Provider(STATUSES.get(self.code, 500))
        return Provider(self.status)

    def _detail(self) -> str:
        if self.code == "NoSuchBucket":
            return f"the bucket {self.bucket!r} does not exist"
        if self.code is None:
            strange = "" if self.status >= 500 or self.status == 429 else ", and not in the way that S3 does"
            return f"the server answered {self.status} to {self.operation}{strange}"
        detail = f"{self.operation} in the bucket {self.bucket!r} got {self.status} {self.code}"
        if message := excerpt(str(self.parsed["Error"].get("Message") or ""), 300).rstrip("."):
            detail += f" ({message})"
        if self.code == "AccessDenied" and self.operation == "GetObject":
            detail += ". Without s3:ListBucket, a missing key gets this answer too"
        return detail
