"""Kubernetes objects as JSON documents, with the resourceVersion as the token and the uid as the instance."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from kubernetes.client import ApiClient

from ifmatch import Delete, Driver, Guarantees, NotWritten, OpenFailed, ReadFailed, SetMetadata
from ifmatch.driver import (
    Ambiguous,
    Attempt,
    Committed,
    Condition,
    LeaseForm,
    NeedsCondition,
    Record,
    Refused,
    Rejected,
    Reply,
)
from ifmatch.toolkit import retries
from ifmatch.toolkit.names import checked_timeout
from ifmatch.toolkit.sending import NotSent

from . import effects, payloads
from .attributes import JSON, MANAGER, document_of, is_deleted, is_held, is_version, is_whole, record_of, section
from .kinds import Kind, Place, discover
from .kubeconfig import new_client
from .leases import KubernetesLeaseForm
from .replies import Refusal, Response
from .transport import Transport

TIMEOUT = 30.0
MAX_REQUEST = 3 * 2**20
PAGE = 500

# Without Strict, the server drops a field that it does not know, and answers 200.
WRITE_OPTIONS = f"?fieldValidation=Strict&fieldManager={MANAGER}"
MERGE_PATCH = "application/merge-patch+json"
# An aggregated API that cannot send metadata alone falls back to the second type.
_METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
_BOOKKEEPING = ("/metadata/managedFields", "/metadata/resourceVersion")
# `kubectl apply` keeps a copy of the whole manifest here.
_LAST_APPLIED = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration"


class KubernetesDriver(Driver):
    """The objects of one kind, such as "configmaps" or "deployments.apps". A resource's name is an object's name."""

    def __init__(
        self,
        kind: str,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
        client: ApiClient | None = None,
        context: str | None = None,
        kubeconfig: str | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        """Requests go through `client`, whose own calls stay as they were. `timeout` is in seconds, for each wait."""
        self.place = Place.of(kind, namespace, subresource)
        timeout = checked_timeout(timeout)
        if client is not None and (context or kubeconfig or not isinstance(client, ApiClient)):
            raise OpenFailed("`client` is a kubernetes.client.ApiClient, and replaces `context` and `kubeconfig`.")
        self.transport = Transport(client or new_client(kubeconfig, context), timeout)
        self._owns_client = client is None
        self._kind: Kind | None = None
        secrets = self.place.holds("secrets")
        self.guarantees = Guarantees(
            unique_versions=True,
            identity=True,
            metadata_covered=subresource is None,
            # A Scale has no annotations, and a write to a custom resource's status ignores them.
            receipts="none" if subresource else "trail",
            proven=True,
            base="unused" if subresource == "scale" else "snapshot",
            max_body=MAX_REQUEST,
            server_owned=(
                *_BOOKKEEPING,
                "/metadata/generation",
                *(() if subresource == "status" else ("/status",)),
                # The server folds stringData into data, so a write there would replace a value that nobody read.
                *(("/stringData",) if secrets else ()),
            ),
            bookkeeping=_BOOKKEEPING,
            secret=("/data/*", "/stringData/*", _LAST_APPLIED) if secrets else (),
        )

    @property
    def kind(self) -> Kind:
        """What discovery says of the kind. Raises `ReadFailed`."""
        if (kind := self._kind) is None:
            kind = self._kind = discover(self.transport, self.place)
        return kind

    def locate(self, resource: str) -> str:
        if "/" in resource or "%" in resource:
            raise ValueError(
                f"{resource!r} cannot name a Kubernetes object, as it holds '/' or '%'. "
                "The namespace, and /status or /scale, go in the store's URL"
            )
        # Without the server's address: a cluster has several, and the uid already ties a version to one cluster.
        return f"{self.place.url}/{resource}"

    def read(self, resource: str) -> Record | None:
        return self._get(resource, whole=True)

    def head(self, resource: str) -> Record | None:
        return self._get(resource, whole=False)

    def keys(self, prefix: str, after: str = "") -> Iterator[str]:
        # A listing is in the order of the names, and cannot be asked to start at one.
        return (name for name in retries.paged(self._page) if name.startswith(prefix) and name > after)

    def write(self, attempt: Attempt) -> Reply:
        if attempt.condition is not None and not is_version(attempt.condition.token):
            return NeedsCondition("The server takes a resourceVersion of zero as no condition.")
        try:
            method, path, body = self._request(attempt)
        except payloads.StaleBody as error:
            # If the version is stale too, that is a conflict whatever the body says.
            return Refused() if self._still_holds(attempt) is False else Rejected(error.reason, error.detail)
        except NotWritten as error:
            return Rejected(error.reason, error.detail)
        except ReadFailed as error:
            retry_after = error.retry_after if error.reason == "throttled" else None
            return Rejected(error.reason, error.detail, error.provider, retry_after)
        try:
            response = self.transport.send(method, path, body, content_type=MERGE_PATCH if method == "PATCH" else JSON)
            if 200 <= response.status < 300:
                return _committed(response, attempt)
            return self._not_committed(response, attempt)
        except NotSent as error:
            return error.reply()
        except ReadFailed as error:
            return Ambiguous(error.detail, error.provider)

    def rules_out(self, attempt: Attempt, found: Record) -> bool:
        condition, now = attempt.condition, document_of(found)
        if condition is None or not now or not found.instance or found.instance != condition.instance:
            return False
        if isinstance(attempt.change, Delete):
            return not is_deleted(now)  # a delete removes the object or marks it, and no update takes the mark off
        before, kind = document_of(attempt.base), self._kind
        generation = section(before, "metadata").get("generation")
        if kind is None or not generation or section(before, "metadata").get("resourceVersion") != condition.token:
            return False
        if section(now, "metadata").get("generation") != generation or effects.shows_undone_update(now, before):
            return False
        if attempt.base and attempt.base.trail and not found.trail:  # our receipt may have gone with the rest
            return False
        if isinstance(attempt.change, SetMetadata):
            annotations = dict(attempt.attributes.metadata if attempt.attributes else {})
            document = {"metadata": section(before, "metadata") | {"annotations": annotations}}
        else:
            try:
                document = payloads.whole_object(attempt, kind)
            except NotWritten:  # as when the body's file has gone
                return False
        return effects.moves_generation_or_nothing(document, before, kind)

    def lease_form(self) -> LeaseForm:
        if not self.place.holds("leases", "coordination.k8s.io") or self.place.subresource:
            url = f"k8s://{self.place.namespace or 'NAMESPACE'}/leases.coordination.k8s.io"
            raise NotWritten("unsupported", f"on Kubernetes a lease is a Lease; open {url} for it")
        return KubernetesLeaseForm()

    def close(self) -> None:
        if self._owns_client:
            self.transport.close()

    def _get(self, name: str, *, whole: bool) -> Record | None:
        # With no resourceVersion in the query, the answer is the latest state and never a lagging cache's.
        response = self.transport.get(self.kind.path(name, to_read=True), JSON if whole else _METADATA)
        if response.status == 200:
            return record_of(_object_in(response, name), response.body if whole else None)
        if (refusal := self._refusal(response, name)).says_missing(name):
            return None
        raise refusal.of_read()

    def _page(self, token: str) -> tuple[list[str], str]:
        """The names after a continue token, and the next token if there are more."""
        query = urlencode({"limit": PAGE} | ({"continue": token} if token else {}))
        response = self.transport.get(f"{self.kind.collection}?{query}", _METADATA_LIST)
        page = response.document()
        following = section(page, "metadata").get("continue") or ""
        # A token expires within minutes. The 410 then holds another, which goes on from the same name.
        if response.status != 200 and not (response.status == 410 and following):
            raise self._refusal(response).of_read()
        if (response.status == 200 and "items" not in page) or (token and following == token):
            raise _strange(response)
        return [item["metadata"]["name"] for item in page.get("items") or ()], following

    def _request(self, attempt: Attempt) -> tuple[str, str, bytes]:
        change, condition = attempt.change, attempt.condition
        if self.place.subresource and (condition is None or attempt.body is None):
            raise NotWritten("unsupported", f"a {self.place.subresource} can be updated, and not created or deleted")
        kind = self.kind
        if condition is None:
            return "POST", kind.collection + WRITE_OPTIONS, self._create_body(attempt, kind)
        path = kind.path(attempt.resource)
        if isinstance(change, Delete):
            return "DELETE", path, payloads.deletion(condition)
        if isinstance(change, SetMetadata):
            return "PATCH", path + WRITE_OPTIONS, payloads.annotation_patch(attempt, change, condition)
        return "PUT", path + WRITE_OPTIONS, self._update_body(attempt, kind)

    def _create_body(self, attempt: Attempt, kind: Kind) -> bytes:
        document = payloads.whole_object(attempt, kind)
        body = payloads.with_trail(document, attempt.trail)
        added = effects.fields_that_may_be_off(document, {}, kind)
        if added and (result := self._dry_run("POST", attempt.resource, body, kind)):
            effects.check_none_is_dropped(added, result)
        return body

    def _update_body(self, attempt: Attempt, kind: Kind) -> bytes:
        document, base = payloads.whole_object(attempt, kind), attempt.base
        if base is None:
            return payloads.with_trail(document, attempt.trail)
        before = document_of(base)
        if not is_whole(before) and effects.needs_whole_object(document, before, kind):
            found = retries.retried(lambda: self.read(attempt.resource))
            before = document_of(found) if found and found.token == base.token else {}
        effects.check_nothing_is_ignored(document, before, attempt, kind)
        # A receipt for a write that changes nothing would move the version, and wake whoever watches the object.
        has_receipt = attempt.trail != base.trail and not kind.place.subresource
        idle = has_receipt and effects.moves_nothing(document, before, kind)
        added = effects.fields_that_may_be_off(document, before, kind) if before else set()
        if idle is None or added:
            result = self._dry_run("PUT", attempt.resource, payloads.with_trail(document, base.trail), kind)
            if result is not None:
                effects.check_none_is_dropped(added, result)
                idle = has_receipt and effects.moves_nothing(result, before, kind)
        return payloads.with_trail(document, base.trail if idle else attempt.trail)

    def _dry_run(self, method: str, name: str, body: bytes, kind: Kind) -> dict[str, Any] | None:
        """The object that a write would store. None after any failure, which the real request may meet or not."""
        if kind.may_be_aggregated:  # whose own storage might carry out a dry run
            return None
        path = kind.collection if method == "POST" else kind.path(name)
        try:
            response = self.transport.send(method, f"{path}{WRITE_OPTIONS}&dryRun=All", body)
            return _object_in(response, name) if response.status in (200, 201) else None
        except ReadFailed:
            return None

    def _not_committed(self, response: Response, attempt: Attempt) -> Reply:
        refusal = self._refusal(response, attempt.resource)
        # A pod with no grace period is first marked and then removed. Both steps are admitted and compared.
        if self.place.holds("pods") and isinstance(attempt.change, Delete) and attempt.condition is not None:
            denied_late = refusal.is_from_admission and not self._still_holds(attempt)
            if denied_late or refusal.may_follow_a_commit(attempt.condition.token):
                return Ambiguous(f"the pod may be marked for deletion, although {refusal.words}", refusal.provider)
        return refusal.of_write(attempt)

    def _still_holds(self, attempt: Attempt) -> bool | None:
        """Whether the attempt's condition is true now, or None if that cannot be read."""
        try:
            found = self.head(attempt.resource)
        except ReadFailed:
            return None
        return found is not None and Condition(found.token or "", found.instance) == attempt.condition

    def _refusal(self, response: Response, name: str = "") -> Refusal:
        refusal = Refusal(response, self.place.resource)
        if response.status == 404 and not refusal.says_missing(name):
            self._kind = None  # the kind may have gone, or moved to another version
        return refusal


def _committed(response: Response, attempt: Attempt) -> Committed:
    provider = response.provider()
    if isinstance(attempt.change, Delete):
        if response.document().get("status") == "Success":
            return Committed(None, provider)
        return Committed(None, provider, terminating=is_held(_object_in(response, attempt.resource)))
    document = _object_in(response, attempt.resource)
    # The update that removes the last finalizer ends the object, and is answered with a state that was never stored.
    if is_deleted(document) and not is_held(document):
        return Committed(None, provider)
    return Committed(record_of(document, response.body if response.connected else None), provider)


def _object_in(response: Response, name: str) -> dict[str, Any]:
    document = response.document()
    if section(document, "metadata").get("name") != name:
        raise _strange(response)
    return document


def _strange(response: Response) -> ReadFailed:
    """A success without its object is no verdict: a proxy or a sign-in page may have answered."""
    detail = f"the reply has status {response.status}, but does not hold what the Kubernetes API would send"
    return ReadFailed("unreachable", detail, response.provider())
