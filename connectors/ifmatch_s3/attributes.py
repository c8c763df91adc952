"""An object's attributes, to and from headers. A plain PUT would drop every one of them.

`Attributes.extra` holds the headers in `CARRIED` under their own names, and:

    tags        {key: value}
    acl         {permission: [grantee]}, if it is more than the owner's full control
    owner       the canonical id of the object's owner, unless that is known to be these credentials' account
    checksum    the algorithm of the object's checksum, unless that is boto3's default, CRC32
    hidden      the `trust` ids of what these credentials may not read
    spellings   {name: value} for user metadata that was served in another form than plain ASCII
    lost        why a write cannot carry everything over
"""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from typing import Any
from urllib.parse import quote, urlencode

from ifmatch import Attributes, NotWritten
from ifmatch.driver import Record
from ifmatch.toolkit.formats import fit_trail

METADATA = "x-amz-meta-"
TRAIL = METADATA + "ifmatch-trail"
ROOM = 2048
CROWDED = 60
"""Python's HTTP client reads at most 100 headers. With this many names, the trail could be the one too many."""

_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
CHECKSUM = re.compile(r"x-amz-checksum-(crc\w+|sha\d+|md5|xxhash\d+)")

ENCRYPTION = (
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-server-side-encryption-bucket-key-enabled",
)
LOCK = "x-amz-object-lock-"
MODE, UNTIL, LEGAL_HOLD, EVENT_HOLD = (
    LOCK + part for part in ("mode", "retain-until-date", "legal-hold", "event-hold")
)
_DURATIONS = (EVENT_HOLD + "-duration-days", EVENT_HOLD + "-duration-years")
CARRIED = frozenset(
    (
        *("cache-control", "content-disposition", "content-language", "expires"),
        *("x-amz-storage-class", "x-amz-website-redirect-location", "x-amz-server-side-encryption-context"),
        *ENCRYPTION,
        *(MODE, UNTIL, LEGAL_HOLD, EVENT_HOLD, *_DURATIONS),
    )
)
_SETTING = (*CARRIED, METADATA, "content-type", "content-encoding", "x-amz-tagging", "x-amz-acl", "x-amz-grant-")
_LOST = {
    "x-amz-missing-meta": "the object has metadata that S3 cannot put in a header",
    "x-amz-server-side-encryption-customer-algorithm": "the object is encrypted with a customer's own key (SSE-C)",
}
_PERMISSIONS = ("FULL_CONTROL", "READ", "READ_ACP", "WRITE", "WRITE_ACP")
# Control characters, and the bytes that were not UTF-8, which a signature cannot cover.
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def record_of(headers: Mapping[str, str], body: bytes | None, more: Mapping[str, Any]) -> Record:
    """The state in an object's headers. `more` is the part of `extra` that no header shows."""
    texts, spellings, extra = {}, {}, dict(more)
    for name, value in headers.items():
        if name in CARRIED:
            extra[name] = value
        elif name in _LOST:
            extra["lost"] = _LOST[name]
        elif name.startswith(METADATA) and name != TRAIL:
            short = name.removeprefix(METADATA)
            texts[short] = text_of(value)
            if texts[short] != value or not (value.isascii() and value.isprintable()):
                spellings[short] = value
    if algorithm := checksum_in(headers):
        extra["checksum"] = algorithm
    if spellings:
        extra["spellings"] = spellings
    attributes = Attributes(headers.get("content-type"), _encoding(headers.get("content-encoding")), texts, extra)
    return Record(headers.get("etag"), body, None, attributes, headers.get(TRAIL, ""))


def checksum_in(headers: Mapping[str, str]) -> str | None:
    found = {each[1].upper() for each in map(CHECKSUM.fullmatch, headers) if each} - {"CRC32"}
    return max(found, default=None)


def to_headers(attributes: Attributes, trail: str) -> dict[str, str]:
    """The headers of an upload that has these attributes. Raises `NotWritten`."""
    extra = attributes.extra
    if "lost" in extra:
        raise NotWritten("unsupported", f"{extra['lost']}. To write without it, name the attributes in the Put")
    if strange := extra.keys() - CARRIED - {"tags", "acl", "owner", "checksum", "hidden", "spellings"}:
        raise NotWritten("unsupported", f"S3 has no place for the attribute {min(map(str, strange))!r}")
    try:
        headers = _headers(attributes, trail)
        unsendable = [name for name, value in headers.items() if _UNSENDABLE.search(value)]
    except (AttributeError, TypeError, ValueError):
        raise NotWritten("invalid", "the attributes are not in the form that a read from S3 gives") from None
    if unsendable:
        raise NotWritten("invalid", f"the value of {unsendable[0]} holds a control character or is not UTF-8")
    return headers


def tag_header(tags: Mapping[str, str] | None) -> dict[str, str]:
    return {"x-amz-tagging": urlencode(dict(tags.items()), quote_via=quote)} if tags else {}


def among(headers: Mapping[str, str]) -> dict[str, str]:
    """Those of an upload's headers that set attributes. Encryption shows in the reply instead."""
    return {name: value for name, value in headers.items() if name.startswith(_SETTING) and name not in ENCRYPTION}


def _headers(attributes: Attributes, trail: str) -> dict[str, str]:
    extra = attributes.extra
    if not all(
        isinstance(each, str) for each in (*extra.get("hidden", ()), extra.get("owner", ""), extra.get("checksum", ""))
    ):
        raise TypeError
    headers = {name: value for name, value in extra.items() if name in CARRIED}
    headers |= metadata_headers(attributes.metadata, extra.get("spellings", {}), trail)
    if attributes.content_type:
        headers["content-type"] = attributes.content_type
    if encoding := _encoding(attributes.encoding):
        headers["content-encoding"] = encoding
    headers |= tag_header(extra.get("tags"))
    for permission, grantees in extra.get("acl", {}).items():
        if permission not in _PERMISSIONS:
            raise ValueError(permission)
        headers["x-amz-grant-" + permission.lower().replace("_", "-")] = ", ".join(grantees)
    for name in _lapsed(headers):
        headers.pop(name, None)
    return headers


def _lapsed(headers: Mapping[str, str]) -> list[str]:
    """S3 refuses a retention that has run out, and a hold that is off would need a permission for nothing."""
    lapsed = [hold for hold in (LEGAL_HOLD, EVENT_HOLD) if headers.get(hold) == "OFF"]
    if UNTIL in headers and datetime.fromisoformat(headers[UNTIL]) <= datetime.now(UTC):
        lapsed += [UNTIL] if headers.get(EVENT_HOLD) == "ON" else [UNTIL, MODE]
    return lapsed


def _encoding(header: str | None) -> str | None:
    """Some servers keep `aws-chunked`, which described the upload that brought the body and would garble ours."""
    if header and "aws-chunked" in header:
        return ",".join(part for part in header.split(",") if part.strip() != "aws-chunked").strip() or None
    return header or None


def text_of(spelling: str) -> str:
    """AWS serves text that is not ASCII as RFC 2047 words. Other servers serve whatever they were sent."""
    if not (spelling.startswith("=?") and spelling.endswith("?=")):
        return spelling
    try:
        text = str(make_header(decode_header(spelling)))
        text.encode()
    except (HeaderParseError, LookupError, ValueError):
        return spelling
    return text


def metadata_headers(metadata: Mapping[str, str], spellings: Mapping[str, str], trail: str) -> dict[str, str]:
    """`spellings` are the values as they were served, so that one that is kept goes back byte for byte."""
    headers: dict[str, str] = {}
    for name, text in metadata.items():
        header = METADATA + name.lower()
        if not _NAME.fullmatch(name.lower()) or header == TRAIL or header in headers:
            raise NotWritten("invalid", f"S3 cannot hold the metadata name {name!r}, or it is taken")
        served = spellings.get(name)
        headers[header] = served if served is not None and text_of(served) == text else _spell(text)
    if fitted := trail_beside(headers, trail):
        headers[TRAIL] = fitted
    return headers


def trail_beside(metadata: Mapping[str, str], trail: str) -> str:
    """As much of the trail as fits beside these headers of user metadata."""
    # AWS counts the names without their prefix and MinIO with it, so the trail takes only the room that both leave.
    used = sum(len(header) + len(value.encode(errors="replace")) for header, value in metadata.items())
    return fit_trail(trail, ROOM - used - len(TRAIL)) if len(metadata) < CROWDED else ""


def _spell(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() == text_of(text):
        return text
    return f"=?UTF-8?B?{b64encode(text.encode()).decode()}?="
