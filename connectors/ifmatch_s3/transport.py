"""One request to a bucket, through the boto3 client's own call, so that its hooks, tracing and test doubles see it."""

from __future__ import annotations

import hashlib
import re
import threading
from base64 import b64encode
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore import exceptions as sdk
from botocore import xform_name
from botocore.config import Config
from botocore.handlers import validate_bucket_name

from ifmatch import NotWritten, OpenFailed, ReadFailed
from ifmatch.driver import CHUNK
from ifmatch.toolkit import forks, retries, sending, signals
from ifmatch.toolkit.masking import excerpt, redact_url

from . import _sdk, hooks
from .replies import EXPIRED, STATUSES, Response
from .turnstile import Turnstile

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

EXPECT_FROM = 256 * 2**10
"""A server that refuses a body this large hangs up on it, and the refusal can be lost. So it is asked first."""

KEPT_CONNECTIONS = 256
"""Of a client that the connector builds. It opens them as threads need them, and never makes one wait."""

# Not every host under amazonaws.com is S3: a load balancer or a virtual machine there can run any server.
_AWS_HOST = re.compile(
    r"(.+\.)?s3(-accesspoint|-accelerate|express-[a-z0-9-]+)?(-fips)?(\.dualstack)?"
    r"([.-][a-z]{2}(-[a-z]+)+-\d+(\.vpce)?)?\.amazonaws\.com(\.cn)?"
)
# boto3 sends these elsewhere than the client's endpoint.
_NOT_S3_ITSELF = re.compile(r":s3-(outposts|object-lambda):|--o[lp]-s3$")
_CHECKSUM_MODE = "x-amz-checksum-mode"
_NONE: Mapping[str, str] = {}


class OwnClient:
    """A client from boto3's usual settings, whose credentials are looked up again when the server turns them away."""

    def __init__(self, endpoint: str | None = None) -> None:
        # A session of its own, as boto3's default one is not safe between threads and keeps the first settings it saw.
        self._session = botocore.session.get_session()
        config = Config(connect_timeout=10, max_pool_connections=KEPT_CONNECTIONS, parameter_validation=False)
        try:
            self.client = boto3.Session(botocore_session=self._session).client(
                "s3", endpoint_url=endpoint, config=config
            )
        except sdk.BotoCoreError as error:
            raise OpenFailed(f"The AWS settings cannot be used: {excerpt(str(error))}") from None
        except ValueError:
            raise OpenFailed(
                "The S3 endpoint is not a URL such as https://host:port. Check AWS_ENDPOINT_URL."
            ) from None
        self.renewed: Any = None
        self._renewing = forks.PerProcess(threading.Lock)

    def renew(self, used: object) -> bool:
        """Whether there are now other credentials than `used`, a value of `renewed`, and from the same source."""
        with self._renewing.get():
            try:
                if self.renewed is used:
                    old: Any = self.renewed or self._session.get_credentials()
                    new = self._session.get_component("credential_provider").load_credentials()
                    if new.method == old.method and new.get_frozen_credentials() != old.get_frozen_credentials():
                        self.renewed = new
            except Exception as error:  # the server's refusal says more than a failed look-up
                signals.reraise(error)
        return self.renewed is not used


class Transport:
    def __init__(
        self, bucket: str, client: S3Client | OwnClient, *, timeout: float | None, requester_pays: bool
    ) -> None:
        try:
            validate_bucket_name({"Bucket": bucket})
        except sdk.BotoCoreError:
            raise OpenFailed(f"The bucket {excerpt(bucket)!r} cannot be addressed: that is no name or ARN.") from None
        self.bucket = bucket
        self._own = client if isinstance(client, OwnClient) else None
        self.client = cast(Any, self._own.client if self._own else client)
        self._turnstile = Turnstile() if self._own else None  # a caller's hooks may wait for something
        self.connections = _sdk.Connections(self.client)
        hooks.register(self.client)
        self.timeout = timeout
        self.requester_pays = requester_pays
        self.closes_client = self._own is not None
        self.origin = _origin(self.client.meta.endpoint_url)
        self.is_aws = is_aws(self.client.meta.endpoint_url) and not _NOT_S3_ITSELF.search(bucket)
        self.is_directory_bucket = bucket.endswith(("--x-s3", "--xa-s3"))
        config = self.client.meta.config
        self._default_checksum = "CRC32" if config.request_checksum_calculation == "when_supported" else None
        # A client that is set otherwise may be so for a server that refuses the header.
        self._asks_for_checksums = self.is_aws or config.response_checksum_validation == "when_supported"
        self._members: dict[str, dict[str, tuple[str, str]]] = {}

    def offers(self, operation: str) -> bool:
        """Whether this version of boto3 has the call."""
        return hasattr(self.client, xform_name(operation))

    def checksum_for(self, kept: str | None) -> str | None:
        """The algorithm to upload with so that an object keeps its own, or None for MD5 alone. Raises `NotWritten`."""
        if not kept or kept in _sdk.ALGORITHMS:
            return kept or self._default_checksum
        if kept == "CRC64NVME":  # which nobody need have chosen: AWS computes it for an upload that has no other
            return None if self.is_aws else self._default_checksum
        raise NotWritten(
            "unsupported",
            f"the object has a {excerpt(kept)} checksum, which this boto3 cannot compute. Install the latest "
            "boto3[crt] or, to write without it, name the attributes in the Put",
        )

    def send(
        self,
        operation: str,
        headers: Mapping[str, str] = _NONE,
        *,
        commits: bool = True,
        download: bool = True,
        query: str = "",
        checksum: str | None = None,
        **params: Any,
    ) -> Response:
        """One request, named as in S3's API. Raises `NotSent` or `NoReply`. `headers` have lower-case names.

        Without `download`, an object's body is left unread. `query` is added to the URL. `checksum` is for a `Body`.
        """
        if operation != "ListBuckets":
            params["Bucket"] = self.bucket
        if self.requester_pays:
            headers = {**headers, "x-amz-request-payer": "requester"}
        body = params.get("Body")
        if self._asks_for_checksums and operation in ("GetObject", "HeadObject"):
            headers = {**headers, _CHECKSUM_MODE: "ENABLED"}
        if checksum not in (None, self._default_checksum):
            params["ChecksumAlgorithm"] = checksum
        if body is not None and checksum is None:
            # A bucket with Object Lock insists on a checksum.
            params["ContentMD5"] = b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
        # MinIO hangs up a moment after it refuses an upload, unannounced. The next write would be ambiguous.
        hangs_up = not self.is_aws and (body is not None or "MultipartUpload" in params)
        call = hooks.Call(
            operation,
            self._into_params(operation, headers, params),
            expects=len(body or b"") >= EXPECT_FROM,
            guard=partial(_sdk.guarded, write=commits, timeout=self.timeout, hangs_up=hangs_up),
            credentials=self._own and self._own.renewed,
            query=query,
            has_md5="ContentMD5" in params,
        )
        response = self._call(call, params)
        if response.ok and operation == "GetObject":
            self._read_body(response, download=download)
        elif self._own and not response.outdated and response.code in EXPIRED:
            response.outdated = self._own.renew(call.credentials)
        return response

    def ask(self, operation: str, headers: Mapping[str, str] = _NONE, **params: Any) -> Response:
        """A request that commits nothing, and so is made again in the bucket's region or with renewed credentials."""
        send = partial(self.send, operation, headers, commits=False, **params)
        for _ in ("region", "credentials"):
            if not (response := send()).outdated:
                return response
        return send()

    def insist(self, operation: str, headers: Mapping[str, str] = _NONE, **params: Any) -> Response:
        """The success of a request that is safe to repeat, such as one part of an upload. Raises `NotWritten`."""
        try:
            return retries.retried(lambda: self.ask(operation, headers, **params).expect())
        except ReadFailed as error:
            raise NotWritten(error.reason, error.detail, error.provider) from None

    def close(self) -> None:
        if self.closes_client:
            self.client.close()

    def _into_params(self, operation: str, headers: Mapping[str, str], params: dict[str, Any]) -> dict[str, str]:
        """Put each header in its parameter, where the caller's hooks see it. Returns those that have none, or that
        boto3 would refuse or reword: dates, and metadata that is not ASCII."""
        if operation not in self._members:
            shape = self.client.meta.service_model.operation_model(operation).input_shape
            self._members[operation] = _header_members(shape)
        members, others = self._members[operation], {}
        for name, value in headers.items():
            member, kind = members.get(name, ("", ""))
            if kind == "string" and name != _CHECKSUM_MODE:  # which no stub's expected parameters would name
                params[member] = value
            elif kind == "boolean" and value in ("true", "false"):
                params[member] = value == "true"
            elif name.startswith("x-amz-meta-") and value.isascii():
                params.setdefault("Metadata", {})[name.removeprefix("x-amz-meta-")] = value
            else:
                others[name] = value
        return others

    def _call(self, call: hooks.Call, params: dict[str, Any]) -> Response:
        raised = True
        try:
            with hooks.watching(call, self._turnstile):
                parsed, raised = getattr(self.client, xform_name(call.operation))(**params), False
        except Exception as error:
            signals.reraise(error)
            # Another operation's error is that of a call made on the way, such as one for credentials.
            if isinstance(error, sdk.ClientError) and error.operation_name == call.operation and not call.url:
                parsed = error.response
            elif call.status is not None:
                parsed = call.parsed
            else:
                raise self._failure(call, error) from None
        response = Response(call.operation, self.bucket, parsed, raised, origin=self._origin_of(call))
        if call.url and call.status is not None:
            response.status, response.document, response.sent = call.status, call.body, call.sent
            response.headers = {name: _text(value) for name, value in call.served.items()}
            response.connected = call.guarded is not None and call.guarded.connected
            response.outdated = call.outdated and call.status in (301, 307, 400, 403)
        else:
            self._fill_in_for_double(response)
        return response

    def _fill_in_for_double(self, response: Response) -> None:
        """A test double answers with fields, and there was no status or header."""
        parsed = response.parsed
        metadata = parsed.get("ResponseMetadata", {})
        code = str(parsed.get("Error", {}).get("Code"))
        status = metadata.get("HTTPStatusCode", 400 if response.raised else 200)
        response.status = int(code) if code.isdecimal() else STATUSES.get(code, status)
        response.stubbed = "HTTPHeaders" not in metadata
        headers = {f"x-amz-meta-{name.lower()}": value for name, value in parsed.get("Metadata", {}).items()}
        shape = self.client.meta.service_model.operation_model(response.operation).output_shape
        for name, (member, _) in _header_members(shape).items():
            if (value := parsed.get(member)) is not None:
                spelt = value.isoformat() if isinstance(value, datetime) else str(value)
                headers[name] = spelt.lower() if isinstance(value, bool) else spelt
        response.headers = headers | metadata.get("HTTPHeaders", {})

    def _failure(self, call: hooks.Call, error: Exception) -> ReadFailed:
        if call.url or call.context is None:
            # With no context, a wrapper around the client has raised, and what it sent cannot be known.
            origin = self._origin_of(call)
            if isinstance(error, sdk.ProxyConnectionError):
                origin = f"the proxy for {origin}"
            elif isinstance(error, sdk.SSLError):
                origin += " (see AWS_CA_BUNDLE)"
            return sending.failure(error, origin)
        if isinstance(error, sdk.NoCredentialsError):
            detail = "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            return sending.NotSent("forbidden", detail)
        if isinstance(error, sdk.StubResponseError | sdk.ParamValidationError | sdk.EndpointResolutionError):
            return sending.NotSent("invalid", f"boto3 refused the call: {excerpt(str(error), 300)}")
        # Only the type, as the text can hold what a credential process printed.
        detail = f"the request could not be built and signed ({type(error).__name__})"
        return sending.NotSent("forbidden", f"{detail}; check the AWS credentials, and any hooks on the client")

    def _origin_of(self, call: hooks.Call) -> str:
        # The path goes first, as an @ in a key would pass for the end of a password.
        return _origin("/".join(call.url.split("/")[:3])) if call.url else self.origin

    def _read_body(self, response: Response, *, download: bool) -> None:
        stream, length = response.parsed.get("Body"), response.headers.get("content-length")
        if stream is None:
            return

        def chunk() -> bytes:
            try:
                piece: bytes = stream.read(CHUNK)
            except sdk.FlexibleChecksumError:  # raised after the last byte
                piece, response.damaged = b"", True
            return piece

        try:
            if download:
                response.body = sending.read_body(iter(chunk, b""), length)
        except Exception as error:
            signals.reraise(error)
            raise sending.failure(error, response.origin) from None
        finally:
            # A connection that was read to its end is back in the pool by now. Any other cannot be used again.
            stream.close()


def is_aws(url: str) -> bool:
    return _AWS_HOST.fullmatch(urlsplit(url).hostname or "") is not None


def _origin(url: str) -> str:
    """scheme://host:port, with no credential."""
    return "/".join(redact_url(url).split("/")[:3])


def _header_members(shape: Any) -> dict[str, tuple[str, str]]:
    """For each header of a request or reply, the name and type of its field in boto3."""
    return {
        member.serialization["name"].lower(): (name, member.type_name)
        for name, member in (shape.members.items() if shape else ())
        if member.serialization.get("location") == "header"
    }


def _text(header: str) -> str:
    """http.client reads a header as Latin-1, and S3's are UTF-8."""
    return header if header.isascii() else header.encode("latin-1", "replace").decode(errors="surrogateescape")
