"""Objects under one prefix of a bucket."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ifmatch import Attributes, Delete, Driver, Guarantees, OpenFailed, ReadFailed
from ifmatch.driver import SCRATCH_PREFIX, Attempt, Committed, Record, Refused, Reply
from ifmatch.toolkit import sending
from ifmatch.toolkit.formats import decode_body
from ifmatch.toolkit.names import checked_timeout, folder

from . import attributes, listing, multipart
from .replies import Response
from .subresources import WAIVERS, Gone, Subresources
from .transport import OwnClient, Transport

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

MULTIPART_FROM = 16 * 2**20
MAX_BODY = 5 * 2**40
MAX_KEY = 1024

_COMPRESSED = re.compile(r"gzip|deflate", re.IGNORECASE)


class S3Driver(Driver):
    def __init__(
        self,
        bucket: str,
        prefix: str = "",
        client: S3Client | None = None,
        *,
        endpoint: str | None = None,
        timeout: float | None = None,
        requester_pays: bool = False,
    ) -> None:
        """Every request is a call of `client`, made with no retries. Its other calls behave as before.

        Without one, boto3's usual settings apply, and `endpoint` overrides theirs.
        `timeout` is the longest silence from the server, in seconds; by default the client's.
        """
        if not isinstance(bucket, str):
            raise OpenFailed(f"A bucket's name is a string, not {type(bucket).__name__}.")
        if client is not None and endpoint is not None:
            raise OpenFailed("A client has its own endpoint, so give `client` or `endpoint`.")
        if client is not None and not hasattr(client, "head_object"):
            raise OpenFailed(f"`client` is what boto3.client('s3') returns, not {type(client).__name__}.")
        if not isinstance(requester_pays, bool):
            raise OpenFailed("`requester_pays` is True or False.")
        self.bucket = bucket
        self.prefix = folder(prefix)
        timeout = None if timeout is None else checked_timeout(timeout)
        self.transport = Transport(
            bucket, client or OwnClient(endpoint), timeout=timeout, requester_pays=requester_pays
        )
        self._subresources = Subresources(self.transport)
        # `Store` calls `head` between a read and its write only if the plan was slow, and a test double must see the
        # same calls in every run. These hold its latest read, until `head` or `write` follows.
        self._stubbed_read: dict[str, Record] = {}
        self._replayable_read: str | None = None
        self.guarantees = Guarantees(
            receipts="trail",
            proven=self.transport.is_aws,
            max_body=MAX_BODY,
            multipart_from=MULTIPART_FROM,
            opaque_bodies=True,
            waivers=WAIVERS,
        )

    def locate(self, resource: str) -> str:
        key = self.prefix + resource
        if len(key.encode()) > MAX_KEY:
            raise ValueError(f"an S3 key is at most {MAX_KEY} bytes, with the store's prefix")
        return f"s3://{self.bucket}/{key}"

    def read(self, resource: str) -> Record | None:
        key = self.prefix + resource
        response = self.transport.ask("GetObject", Key=key)
        if response.ok and not (response.stubbed or response.headers.keys() & {"content-length", "transfer-encoding"}):
            raise ReadFailed("invalid", "the reply gives no length, so its body may be cut short", response.provider)
        record = self._record(key, response, response.body)
        self._stubbed_read = {key: replace(record, body=None)} if record and response.stubbed else {}
        self._replayable_read = key if record and not (response.connected or response.stubbed) else None
        return record

    def head(self, resource: str) -> Record | None:
        key = self.prefix + resource
        self._replayable_read = None
        if record := self._stubbed_read.pop(key, None):
            return record
        response = self.transport.ask("HeadObject", Key=key)
        if 400 <= response.status < 429 and response.code is None:
            if response.stubbed and response.status == 404:
                return None
            # The reply to a HEAD has no error code, so its 404 may be about the bucket, or from no S3 server at all.
            response = self.transport.ask("GetObject", Key=key, download=False)
        return self._record(key, response, None)

    def write(self, attempt: Attempt) -> Reply:
        key = self.prefix + attempt.resource
        condition = {"if-none-match": "*"} if attempt.condition is None else {"if-match": attempt.condition.token}
        self._stubbed_read = {}
        if self._replayable_read == key and attempt.condition is not None:
            with suppress(ReadFailed):  # a replay may be slower than its recording, and would then ask for this
                self.head(attempt.resource)
        try:
            if isinstance(attempt.change, Delete):
                return self._delete(key, condition)
            return self._put(key, attempt, condition)
        except (sending.NotSent, sending.NoReply) as error:
            return error.reply()
        except Gone as gone:
            return Refused(gone.provider)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        keys = listing.keys(self.transport, self.prefix + prefix, after and self.prefix + after)
        names = (key.removeprefix(self.prefix) for key in keys)
        # Consoles and file gateways mark a folder with an empty object, which is no resource.
        return (name for name in names if name and not name.endswith("/"))

    def purge(self, resource: str) -> None:
        if resource.startswith(SCRATCH_PREFIX):
            listing.erase(self.transport, self.prefix + resource)

    def close(self) -> None:
        self.transport.close()

    def behind(self, proxy: str, ca_file: str | None = None) -> S3Driver:
        """A driver for the same objects, with the same credentials and hooks, that connects through a proxy."""
        ours = self.transport
        client = ours.connections.client_behind(proxy, ca_file)
        driver = S3Driver(self.bucket, self.prefix, client, timeout=ours.timeout, requester_pays=ours.requester_pays)
        driver.transport.closes_client = True
        return driver

    def _record(self, key: str, response: Response, body: bytes | None) -> Record | None:
        if response.status == 404 and response.code == "NoSuchKey":
            return None
        if not (response.ok and response.status == 200):
            raise response.failed_read()
        headers, more = dict(response.headers), dict[str, Any]()
        try:
            served = headers.get("content-encoding")
            stored = self._stored_encoding(key, response, body)
            if stored == served and response.damaged and _checksum_is_of_body(headers):
                raise ReadFailed("unreachable", "the body does not match its checksum", response.provider)
            if stored is None and served:
                body = body and decode_body(body, headers["content-encoding"])
                del headers["content-encoding"]
            elif stored != served:
                more["lost"] = "a proxy compresses the replies, which hides how the object is stored"
            return attributes.record_of(headers, body, self._subresources.of(key, response) | more)
        except Gone:
            return None

    def _stored_encoding(self, key: str, response: Response, body: bytes | None) -> str | None:
        """The object's own Content-Encoding, which a proxy may have added to. "?" if that cannot be told."""
        served, etag = response.headers.get("content-encoding"), response.headers.get("etag", "")
        if response.stubbed or not _COMPRESSED.search(served or ""):
            return served
        # Most ETags are the MD5 of the stored bytes.
        if body is not None and hashlib.md5(body, usedforsecurity=False).hexdigest() in etag:
            return served
        # A range is counted in stored bytes, and nothing that was compressed on the way is one byte long.
        part = self.transport.ask("GetObject", Key=key, Range="bytes=0-0")
        if part.code == "NoSuchKey":
            raise Gone(part.provider)
        if part.status == 416:  # the object is empty
            return None if body else served
        if part.expect().status != 206 or len(part.body) != 1:
            return "?"
        stored = part.headers.get("content-encoding")
        if stored != served and part.headers.get("etag", "") != etag.removeprefix("W/"):
            raise ReadFailed("unreachable", "the object was replaced while it was being read", part.provider)
        return stored

    def _delete(self, key: str, condition: Mapping[str, str]) -> Reply:
        response = self.transport.send("DeleteObject", condition, Key=key)
        if not response.ok or response.document:
            return response.failed_write()
        versioned = response.headers.keys() & {"x-amz-delete-marker", "x-amz-version-id"}
        return Committed(None, response.provider, erased=not versioned)

    def _put(self, key: str, attempt: Attempt, condition: Mapping[str, str]) -> Reply:
        assert attempt.body is not None
        headers = self._subresources.headers_for(key, attempt)
        kept = (attempt.attributes or Attributes()).extra
        checksum = self.transport.checksum_for(kept.get("checksum"))
        if attempt.multipart:
            response = multipart.upload(self.transport, key, attempt.body, headers, condition, checksum)
        else:
            body = attempt.body.read()
            response = self.transport.send("PutObject", {**headers, **condition}, checksum=checksum, Key=key, Body=body)
        # S3 gives every upload an ETag. A success without one is someone else's, such as a proxy's sign-in page.
        if not (response.ok and (etag := response.parsed.get("ETag"))):
            return response.failed_write()
        may_be_locked = self._subresources.written(key, etag, response, created=attempt.condition is None)
        hooked = response.sent is not None and attributes.among(response.sent) != attributes.among(headers)
        whole = response.connected and not (may_be_locked or hooked) and self._stores_as_sent(attempt)
        more = {name: kept[name] for name in ("tags", "acl", "hidden") if kept.get(name)}
        if checksum != "CRC32" and (stored := attributes.checksum_in(response.headers) or kept.get("checksum")):
            more["checksum"] = stored
        headers |= {name: response.headers[name] for name in attributes.ENCRYPTION if name in response.headers}
        state = attributes.record_of(headers | {"etag": etag}, attempt.body.data if whole else None, more)
        return Committed(state, response.provider)

    def _stores_as_sent(self, attempt: Attempt) -> bool:
        """Whether a read would give the attempt's attributes back, with nothing but the encryption added."""
        kept = attempt.attributes or Attributes()
        # Most servers choose a content type where none is given.
        if not (kept.content_type or (attempt.base and not attempt.base.attributes.content_type)):
            return False
        # A server may reword or ignore what it has not served itself, and a directory bucket adds its storage class.
        if not (attempt.base and kept.extra == attempt.base.attributes.extra):
            return not (kept.extra or self.transport.is_directory_bucket)
        changes = any(name == "owner" or name.startswith(attributes.LOCK) for name in kept.extra)
        return not changes and "hidden-tags" not in kept.extra.get("hidden", ())


def _checksum_is_of_body(headers: Mapping[str, str]) -> bool:
    """That of an object that came in parts is over the parts' checksums, unless it says otherwise."""
    in_parts = "-" in headers.get("etag", "")
    return headers.get("x-amz-checksum-type", "COMPOSITE" if in_parts else "FULL_OBJECT") == "FULL_OBJECT"
