import base64
import json

import pytest

import ifmatch
from ifmatch_mcp.access.view import MASK

from .agents import Agent, change, gist, serve, store_methods

pytestmark = pytest.mark.anyio

MERGE = "application/merge-patch+json"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
PASSWORD = base64.b64encode(b"hunter2").decode()


@pytest.fixture
def cluster(kubernetes):
    """From a kind and an object named "task": an agent on that kind, and the object's path."""
    namespace, stores = kubernetes.namespace(), []

    def start(kind, body, **options):
        collection = f"/api/v1/namespaces/{namespace}/{kind.partition('/')[0]}"
        kubernetes.must("POST", collection, body | {"metadata": body.get("metadata", {}) | {"name": "task"}})
        stores.append(ifmatch.open(f"k8s://{namespace}/{kind}", kubeconfig=kubernetes.kubeconfig()))
        return Agent(serve(stores[-1], **options)), f"{collection}/task"

    yield start
    for store in stores:
        store.close()


CONTROLLER = {
    "spec": {
        "replicas": 1,
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}},
    }
}


def churn(kubernetes, path, replicas=7):
    kubernetes.must(
        "PATCH", f"{path}/status?fieldManager=m{replicas}", {"status": {"replicas": replicas}}, content_type=MERGE
    )


async def test_an_object_named_like_a_file_of_secrets_hides_only_its_data(kubernetes):
    namespace = kubernetes.namespace()
    metadata = {"name": "app.env", "labels": {"a": "b"}, "annotations": {LAST_APPLIED: "hunter2"}}
    body = {"metadata": metadata, "data": {"pin": "hunter2"}}
    kubernetes.must("POST", f"/api/v1/namespaces/{namespace}/configmaps", body)
    with ifmatch.open(f"k8s://{namespace}/configmaps", kubeconfig=kubernetes.kubeconfig()) as store:
        agent = Agent(serve(store))
        assert gist(await agent.edit(change("/metadata/labels/a", "b", "c"), resource="app.env")) == ("applied", "yes")
        assert json.loads((await agent("read", resource="app.env"))["content"])["data"] == {"pin": MASK}
    assert "hunter2" not in "".join(agent.heard)


async def test_status_churn_is_neither_a_conflict_nor_noise(kubernetes, cluster):
    agent, path = cluster("replicationcontrollers", CONTROLLER, replace=True)
    read = await agent("read", resource="task")
    assert "managedFields" not in read["content"] and "resourceVersion" not in read["content"]
    churn(kubernetes, path)
    found = await agent.edit(change("/spec/replicas", 1, 2), read_id=read["read_id"])
    assert gist(found) == ("applied", "yes") and "changed" not in found

    read = await agent("read", resource="task")
    churn(kubernetes, path, 8)
    content = read["content"].replace('"image": "i"', '"image": "j"')
    assert gist(await agent("replace", read_id=read["read_id"], content=content)) == ("applied", "yes")
    now = kubernetes.must("GET", path)
    assert (now["spec"]["template"]["spec"]["containers"][0]["image"], now["status"]["replicas"]) == ("j", 8)

    read_id = await agent.read_id()
    churn(kubernetes, path, 9)
    kubernetes.must("PATCH", path, {"spec": {"replicas": 5}}, content_type=MERGE)
    assert (await agent.edit(change("/spec/replicas", 2, 3), read_id=read_id))["changed"] == ["/spec/replicas"]


async def test_the_author_may_depend_on_status(kubernetes, cluster):
    agent, path = cluster("replicationcontrollers", CONTROLLER, depends_on=["/status/replicas"])
    read_id = await agent.read_id()
    churn(kubernetes, path)
    found = await agent.edit(change("/spec/replicas", 1, 2), read_id=read_id)
    assert (gist(found), found["changed"], found["overlaps"]) == (("conflict", "no"), ["/status/replicas"], False)


@pytest.mark.parametrize("tool", ["replace", "delete"])
async def test_a_whole_decision_may_depend_on_status_too(kubernetes, cluster, gate_for, tool):
    options = {"depends_on": ["/status/replicas"], "replace": True, "gate": gate_for(store_methods())}
    agent, path = cluster("replicationcontrollers", CONTROLLER, **options)
    read = await agent("read", resource="task")
    churn(kubernetes, path)
    content = {"content": read["content"].replace('"image": "i"', '"image": "j"')} if tool == "replace" else {}
    found = await agent(tool, read_id=read["read_id"], **content)
    assert (gist(found), found.get("changed")) == (("conflict", "no"), ["/status/replicas"])


@pytest.mark.parametrize(("kind", "answer"), [("", ("not_writable", "no")), ("/status", ("applied", "yes"))])
async def test_status_is_written_only_through_its_own_store(cluster, kind, answer):
    agent, _ = cluster(f"replicationcontrollers{kind}", CONTROLLER)
    assert gist(await agent.edit(change("/status/replicas", 0, 3))) == answer
    assert gist(await agent.edit({"path": "/metadata/resourceVersion", "to": "1"})) == ("not_writable", "no")


async def test_a_secrets_data_is_never_shown_or_overwritten(kubernetes, cluster):
    data = {"data": {"password": PASSWORD}}
    agent, path = cluster(
        "secrets", data | {"metadata": {"annotations": {LAST_APPLIED: json.dumps(data)}}}, replace=True
    )
    read = await agent("read", resource="task")
    shown = json.loads(read["content"])
    assert shown["data"]["password"] == shown["metadata"]["annotations"][LAST_APPLIED] == MASK
    assert gist(await agent("replace", read_id=read["read_id"], content=shown)) == ("partial_read", "no")
    assert gist(await agent.edit(change("/data/password", MASK, "eA=="))) == ("redacted", "no")
    assert gist(await agent.edit({"path": "/stringData/password", "to": "x"})) == ("not_writable", "no")
    assert gist(await agent.edit(change("/type", "Opaque", "kubernetes.io/tls"))) == ("invalid", "no")
    added = await agent.edit({"path": "/metadata/labels/team", "to": "a"}, {"path": "/data/user", "to": "eA=="})
    assert gist(added) == ("applied", "yes")
    assert kubernetes.must("GET", path)["data"] == {"password": PASSWORD, "user": "eA=="}
    assert PASSWORD not in "".join(agent.heard)
