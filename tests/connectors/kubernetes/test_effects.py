"""A write that changes nothing moves nothing, and an unmoved generation proves that a lost write did not commit."""

import base64
import copy
import json

import pytest

from ifmatch import ABSENT, Conflict, Delete, MergePatch, NotWritten, Put, SetMetadata, UnknownOutcome
from ifmatch_conformance.relay import DropReply, DropRequest, Forward, Intercept
from tests.servers.kubernetes_fixtures import eventually

from . import kinds, webhooks
from .steps import created, methods, not_written

MERGE = "application/merge-patch+json"
MANIFEST = copy.deepcopy(kinds.DEPLOYMENT)
MANIFEST["spec"]["paused"] = False
MANIFEST["spec"]["template"]["spec"]["containers"][0] |= {"args": [], "resources": {"limits": {"cpu": 0.5}}}
JOB = {"spec": {"template": {"spec": kinds.POD["spec"] | {"restartPolicy": "Never"}}}}
DAEMON_SET = {"spec": {key: value for key, value in kinds.DEPLOYMENT["spec"].items() if key != "replicas"}}
SCALE = MergePatch({"spec": {"replicas": 2}})


def in_pods(**spec):
    return MergePatch({"spec": {"template": {"spec": spec}}})


def in_container(**fields):
    return in_pods(containers=[kinds.POD["spec"]["containers"][0] | fields])


@pytest.mark.parametrize("by_string", [False, True])
@pytest.mark.parametrize(
    ("kind", "document", "change"),
    [
        ("configmaps", {"data": {"a": "1"}}, MergePatch({"data": {"a": "1"}})),
        ("configmaps", {"data": {"a": "1"}}, None),
        ("configmaps", {}, MergePatch({"data": {}, "metadata": {"labels": {}}})),
        ("configmaps", {"metadata": {"annotations": {"a": "1"}}}, SetMetadata({"a": "1", "b": None})),
        ("secrets", {"stringData": {"a": "é"}}, None),
        ("services", {"spec": {"ports": [{"port": 80}]}}, None),
        (kinds.DEPLOYMENTS, MANIFEST, None),
        (kinds.DEPLOYMENTS, MANIFEST, MergePatch({"spec": {"strategy": None}})),
        (kinds.DEPLOYMENTS, MANIFEST, in_container(resources={"limits": {"cpu": "0.49999"}})),
        (kinds.TASKS, {"spec": {"a": [1, {"b": None}]}}, None),
    ],
)
def test_a_write_that_changes_nothing_moves_no_version(custom_kinds, open_store, kind, document, change, by_string):
    store = open_store(kind)
    seen = created(store, document)
    outcome = store.mutate("one", seen.version if by_string else seen, change or Put.json(document))
    assert outcome.new_version == seen.version
    assert store.read("one") == seen


def test_a_write_that_changes_nothing_is_still_compared(store):
    stale = created(store)
    store.mutate("one", stale, SetMetadata({"a": "1"})).raise_unless_applied()
    assert isinstance(store.mutate("one", stale, Put(stale.body)), Conflict)


def test_a_manifest_that_changes_only_labels_moves_no_generation(open_store):
    store = open_store(kinds.DEPLOYMENTS)
    labelled = Put.json(MANIFEST | {"metadata": {"labels": {"a": "1"}}})
    store.mutate("one", created(store, MANIFEST).version, labelled).raise_unless_applied()
    metadata = store.read("one").json()["metadata"]
    assert (metadata["generation"], metadata["labels"]) == (1, {"a": "1"})


@pytest.mark.parametrize(
    ("patch", "requests"),
    [({"minReadySeconds": None}, ["PUT", "PUT", "GET"]), ({"minReadySeconds": 0}, ["PUT", "GET"])],
    ids=["may be a default", "plainly a change"],
)
def test_a_real_change_leaves_its_receipt(open_store, relay, patch, requests):
    store = open_store(kinds.DEPLOYMENTS, via=relay)
    seen = created(store, {"spec": MANIFEST["spec"] | {"minReadySeconds": 5}})
    relay.clear()
    relay.inject(DropReply(), when=lambda each: each.method == "PUT" and "dryRun" not in each.query)
    assert store.mutate("one", seen, MergePatch({"spec": patch})).from_receipt
    assert methods(relay) == requests


@pytest.mark.parametrize("options", [{}, {"trail": False}])
@pytest.mark.parametrize(
    ("change", "name"),
    [
        (in_pods(hostnameOverride="web", hostname="web"), "spec.template.spec.hostnameOverride"),
        (in_container(lifecycle={"stopSignal": "SIGINT"}), "containers.lifecycle.stopSignal"),
    ],
)
def test_a_field_whose_feature_gate_is_off_is_not_written(open_store, change, name, options):
    store = open_store(kinds.DEPLOYMENTS, **options)
    assert name in str(not_written(store, created(store, MANIFEST), change, "invalid"))


def test_nor_is_such_a_field_dropped_from_a_create_or_a_restore(open_store):
    store, gated = open_store(kinds.DEPLOYMENTS), copy.deepcopy(MANIFEST)
    gated["spec"]["template"]["spec"]["hostnameOverride"] = "web"
    with pytest.raises(NotWritten, match=r"invalid.*would drop spec.template.spec.hostnameOverride"):
        store.mutate("one", ABSENT, Put.json(gated))
    assert store.read("one") is None
    seen = created(store, MANIFEST | {"status": {"replicas": 7}})
    restore = Put(json.dumps(gated), attributes=seen.attributes)
    assert "hostnameOverride" in str(not_written(store, seen, restore, "invalid"))
    store.mutate("one", seen, Delete()).raise_unless_applied()
    assert store.mutate("one", ABSENT, Put(seen.body, attributes=seen.attributes)).status == "applied"


def test_nor_from_a_put_by_version_string_that_reads_only_the_metadata(open_store):
    store = open_store("leases.coordination.k8s.io")
    seen = created(store, {"spec": {"holderIdentity": "a"}})
    gated = {"metadata": {"labels": {"a": "1"}}, "spec": {"strategy": "OldestEmulationVersion"}}
    with pytest.raises(NotWritten, match=r"would drop spec.strategy"):
        store.mutate("one", seen.version, Put.json(gated))


def test_only_the_first_use_of_a_field_costs_a_dry_run(open_store, relay):
    store = open_store(kinds.DEPLOYMENTS, via=relay)
    created(store, MANIFEST)
    for names, requests in ("a", ["PUT", "PUT"]), ("ab", ["PUT"]):
        seen = store.read("one")
        relay.clear()
        store.mutate("one", seen, in_container(env=[{"name": name} for name in names])).raise_unless_applied()
        assert methods(relay) == requests


def test_an_aggregated_api_is_trusted_with_no_dry_run_and_no_generation(custom_kinds, kubernetes, open_store, relay):
    path = f"/apis/{kinds.GROUP}/v1"
    served = kubernetes.must("GET", path)
    for each in served["resources"]:
        each["verbs"].sort()  # as every API server but that of custom resources gives them
    relay.inject(Intercept(200, body=json.dumps(served).encode()), when=lambda each: each.path == path)
    store = open_store(kinds.TASKS, via=relay)
    seen = created(store, {"spec": {"a": 1}})
    dropped = relay.inject(DropRequest())
    label = Forward(
        before=lambda: kubernetes.must("PATCH", store.driver.kind.path("one"), LABEL[1], content_type=MERGE)
    )
    relay.inject(label, when=lambda each: each.method == "GET")
    assert isinstance(store.mutate("one", seen, MergePatch({"spec": {"a": None}})), UnknownOutcome)
    assert "dryRun" not in dropped.hits[0].query


def test_a_write_takes_from_an_applier_only_the_fields_that_it_changed(kubernetes, store):
    def apply(query="", **data):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "one"}, "data": data}
        path = f"{store.driver.kind.path('one')}?fieldManager=gitops{query}"
        return kubernetes.call("PATCH", path, manifest, content_type="application/apply-patch+yaml")

    apply(a="1", b="1")
    store.update("one", lambda _: MergePatch({"data": {"a": "ours"}})).raise_unless_applied()
    code, refusal = apply(a="1", b="1")
    assert code == 409 and '"ifmatch"' in refusal["message"]
    assert apply(b="2")[1]["data"] == {"a": "ours", "b": "2"}
    assert apply("&force=true", a="1")[1]["data"] == {"a": "1"}
    assert store.driver.head("one").trail


@pytest.fixture
def lost(custom_kinds, kubernetes, open_store, relay):
    """Makes a write whose request, or reply, is lost. A rival that knows no trail then patches the object."""

    def write(kind, document, change, *patches, commits=False, by_string=False):
        store = open_store(kind, via=relay)
        seen, path, pending = created(store, document), store.driver.kind.path("one"), list(patches)

        def rival():
            while pending:
                part, patch = pending.pop(0)
                kubernetes.must("PATCH", path + part, patch, content_type=MERGE)

        fault = relay.inject(
            DropReply() if commits else DropRequest(),
            when=lambda each: each.method != "GET" and "dryRun" not in each.query,
        )
        relay.inject(Forward(before=rival), when=lambda each: each.method == "GET" and bool(fault.hits))
        return store.mutate("one", seen.version if by_string else seen, change)

    return write


LABEL = "", {"metadata": {"labels": {"by": "controller"}}}
STATUS = "/status", {"status": {"replicas": 1}}
NO_TRAIL = "", {"metadata": {"annotations": None}}


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize(
    ("kind", "document", "change"),
    [
        (kinds.DEPLOYMENTS, kinds.DEPLOYMENT, SCALE),
        ("replicasets.apps", kinds.DEPLOYMENT, SCALE),
        ("statefulsets.apps", kinds.DEPLOYMENT, SCALE),
        ("daemonsets.apps", DAEMON_SET, MergePatch({"spec": {"minReadySeconds": 2}})),
        ("jobs.batch", JOB, MergePatch({"spec": {"parallelism": 2}})),
        (
            "cronjobs.batch",
            {"spec": {"schedule": "@daily", "jobTemplate": JOB}},
            MergePatch({"spec": {"suspend": True}}),
        ),
        (kinds.TASKS, kinds.DEPLOYMENT, SCALE),
        (kinds.TASKS, kinds.DEPLOYMENT, MergePatch({"outside": "the spec"})),
    ],
)
def test_only_an_unmoved_generation_rules_a_write_out(lost, kind, document, change, commits):
    # After a commit the rival also erases our receipt, so that the generation is all there is to go by.
    outcome = lost(kind, document, change, NO_TRAIL if commits else LABEL, commits=commits)
    assert isinstance(outcome, UnknownOutcome if commits else Conflict)


@pytest.mark.parametrize("by_string", [False, True])
@pytest.mark.parametrize("change", [Put.json(MANIFEST), SetMetadata({"a": "1"}), Delete()], ids=repr)
def test_a_status_update_that_beats_a_lost_write_is_a_conflict(lost, change, by_string):
    assert isinstance(lost(kinds.DEPLOYMENTS, kinds.DEPLOYMENT, change, STATUS, by_string=by_string), Conflict)


@pytest.mark.parametrize(
    ("kind", "document", "change"),
    [
        (kinds.TASKS, kinds.DEPLOYMENT, MergePatch({"metadata": {"labels": {"a": "1"}}})),
        (kinds.TASKS, kinds.DEPLOYMENT, SetMetadata({"a": "1"})),
        (kinds.DEPLOYMENTS, kinds.DEPLOYMENT, MergePatch({"metadata": {"finalizers": ["example.com/a"]}})),
        (
            "replicasets.apps",
            kinds.DEPLOYMENT,
            MergePatch({"metadata": {"labels": {"a": "1"}}, "spec": {"replicas": None}}),
        ),
        (kinds.TASKS, {"metadata": {"finalizers": ["example.com/a"]}}, Delete()),
    ],
    ids=["label", "annotation", "finalizer", "label and a default", "held delete"],
)
def test_a_commit_that_no_generation_shows_is_never_a_conflict(lost, kind, document, change):
    rival = LABEL if kind == kinds.DEPLOYMENTS else NO_TRAIL
    assert isinstance(lost(kind, document, change, rival, commits=True), UnknownOutcome)


@pytest.mark.parametrize("creator", ["ifmatch", "another tool"])
def test_a_commit_that_a_webhook_undid_is_never_a_conflict(kubernetes, open_store, relay, creator):
    def keep_replicas(_):
        patch = json.dumps([{"op": "add", "path": "/spec/replicas", "value": 1}]).encode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}

    namespace = kubernetes.namespace(labels={"undo": "on"})
    store = open_store("replicasets.apps", via=relay, namespace=namespace)
    path, matched = store.driver.kind.path("one"), webhooks.rule("UPDATE", "replicasets") | {"apiGroups": ["apps"]}
    if creator == "ifmatch":
        created(store, kinds.DEPLOYMENT)
    else:
        kubernetes.must("POST", store.driver.kind.collection, kinds.DEPLOYMENT | {"metadata": {"name": "one"}})
    with webhooks.running(kubernetes, "mutating", "undo", matched, keep_replicas):
        tried = "PATCH", f"{path}?dryRun=All", SCALE.patch
        eventually(lambda: kubernetes.must(*tried, content_type=MERGE)["spec"]["replicas"] == 1)
        seen = store.read("one")
        relay.inject(DropReply())
        erase = Forward(before=lambda: kubernetes.must("PATCH", path, NO_TRAIL[1], content_type=MERGE))
        relay.inject(erase, when=lambda each: each.method == "GET")
        assert isinstance(store.mutate("one", seen, SCALE), UnknownOutcome)
    assert store.read("one").json()["metadata"]["generation"] == 1


def test_a_generation_that_the_kind_does_not_keep_proves_nothing(kubernetes, open_store, relay):
    store = open_store(via=relay)
    path = store.driver.kind.path("one")
    kubernetes.must("POST", store.driver.kind.collection, {"metadata": {"name": "one", "generation": 5}})
    seen = store.read("one")
    relay.inject(DropReply())
    erase = Forward(before=lambda: kubernetes.must("PATCH", path, NO_TRAIL[1], content_type=MERGE))
    relay.inject(erase, when=lambda each: each.method == "GET")
    assert isinstance(store.mutate("one", seen, MergePatch({"data": {"a": "1"}})), UnknownOutcome)
    assert store.read("one").json()["metadata"]["generation"] == 5
