"""The S3 target."""

from __future__ import annotations

import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from botocore.httpsession import get_cert_path

from ifmatch import Attributes, Driver, ReadFailed
from ifmatch.driver import Committed, Reply
from ifmatch.toolkit import names, sending
from ifmatch.toolkit.masking import excerpt
from ifmatch_s3 import S3Driver

from ..drivers import in_words
from ..results import Check
from ..scene import Scene, Seen, check
from ..target import Target

if TYPE_CHECKING:
    from ..relay import Relay

_UPLOADS = "ListMultipartUploads", "ListMultipartUploadsResult", "Uploads"
_VERSIONING = "GetBucketVersioning", "VersioningConfiguration", "Status"


class S3Target(Target):
    driver: S3Driver
    attributes = Attributes(
        "application/vnd.ifmatch+json", metadata={"team": "platform"}, extra={"cache-control": "max-age=60"}
    )

    def __init__(self, driver: S3Driver, *, endpoints: Sequence[S3Driver] = ()) -> None:
        super().__init__(driver, endpoints=endpoints)
        self._transport = transport = driver.transport
        self._server, self._region = "", transport.client.meta.region_name
        self.upstream = transport.origin
        # The first reply also brings the bucket's region, and so its address. The run itself reports a failure.
        with suppress(ReadFailed):
            response = transport.ask("HeadBucket")
            self._server, self.upstream = response.headers.get("server", ""), response.origin
            self._region = response.headers.get("x-amz-bucket-region", self._region)

    def identity(self) -> Mapping[str, str]:
        server = excerpt(self._server, 100) or "an S3 server that gives no name"
        return {"server": server, "endpoint": str(self.upstream), "region": excerpt(self._region, 100)}

    def overwrite(self, name: str, body: bytes) -> None:
        key, checksum = self.driver.prefix + name, self._transport.checksum_for(None)
        self._transport.insist("PutObject", checksum=checksum, Key=key, Body=body, ContentType="application/json")

    def remove(self, name: str) -> None:
        self._transport.insist("DeleteObject", Key=self.driver.prefix + name)

    def copy(self, source: str, destination: Seen) -> Reply:
        """CopyObject, with a condition on what it replaces."""
        bucket, prefix = self.driver.bucket, self.driver.prefix
        keys: dict[str, Any] = {"Key": prefix + destination.name, "CopySource": f"{bucket}/{prefix}{source}"}
        try:
            response = self._transport.send("CopyObject", {"if-match": destination.condition.token}, **keys)
        except (sending.NotSent, sending.NoReply) as error:
            return error.reply()
        return Committed(None, response.provider) if response.ok else response.failed_write()

    def upstream_tls(self) -> ssl.SSLContext | None:
        return ssl.create_default_context(cafile=get_cert_path(self._transport.connections.verify or True))

    def through(self, relay: Relay) -> Driver:
        # As a proxy, since the signature covers the host's name.
        return self.driver.behind(relay.proxy_url, relay.ca_file)

    def commits(self, method: str, path: str) -> bool:
        query = path.partition("?")[2]
        return "uploadId=" in query if method == "POST" else method in ("PUT", "DELETE") and not query

    def checks(self) -> Sequence[Check]:
        return [stale_copy_is_refused]

    def clean_up(self, name: str) -> None:
        self.remove(name)
        # A listing of versions can be slow: moto copies the whole bucket for each.
        if not (self._never_versioned and self._lacks(*_UPLOADS, Prefix=self.driver.prefix + name)):
            self.driver.purge(name)

    @cached_property
    def _never_versioned(self) -> bool:
        return self._lacks(*_VERSIONING)

    def _lacks(self, operation: str, root: str, member: str, **params: Any) -> bool:
        """Whether the server answers, and its answer has no such member."""
        try:
            return not self._transport.ask(operation, **params).expect(root).parsed.get(member)
        except ReadFailed:
            return False


@check("copy-stale-update", risk="A tool that commits by copying over a key can erase a newer write.")
def stale_copy_is_refused(scene: Scene) -> None:
    """A copy onto a key must heed If-Match as an upload does. Servers often check it for PutObject alone."""
    source = scene.create("copied").name
    seen = scene.create("first")
    scene.rival_writes("second")
    scene.expect_refused(_copy(scene, source, seen), "A copy onto a stale version")
    scene.expect_stored("second")
    scene.expect_committed(_copy(scene, source, scene.see()), "A copy onto the current version")
    scene.expect_stored("copied")


def _copy(scene: Scene, source: str, destination: Seen) -> Reply:
    assert isinstance(scene.target, S3Target)
    with scene.step("writer", f"copy over it if at {excerpt(destination.condition.token, 60)}") as step:
        reply = scene.target.copy(source, destination)
        step.result = in_words(reply)
    return reply


def from_url(url: str, *, endpoints: Sequence[str] = ()) -> Target:
    bucket, prefix = names.bucket_and_prefix(url)
    others = [S3Driver(bucket, prefix, endpoint=endpoint) for endpoint in endpoints]
    return S3Target(S3Driver(bucket, prefix), endpoints=others)
