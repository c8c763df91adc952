"""A lease as the Lease that client-go shares. Its part is played by raw requests that write what it writes."""

import json
import time
from datetime import datetime
from pathlib import Path

import pytest

from ifmatch import BadDocument, LeaseHolder, LeaseUnavailable, NotWritten
from tests.servers.kubernetes_fixtures import eventually

SAMPLE = Path(__file__).parents[2] / "formats" / "lease-1" / "kubernetes.json"
LONG_AGO, FAR_AHEAD = "2001-01-01T00:00:00.000000Z", "2101-01-01T00:00:00.000000Z"


@pytest.fixture
def store(open_store):
    return open_store("leases.coordination.k8s.io")


@pytest.fixture
def raw(kubernetes, namespace):
    def call(method="GET", body=None):
        path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases" + "/leader" * (method != "POST")
        return kubernetes.must(method, path, body)

    return call


def held_by_go(seconds, at, transitions=4):
    times = {"acquireTime": at, "renewTime": at}
    return {"holderIdentity": "go_1", "leaseDurationSeconds": seconds, "leaseTransitions": transitions, **times}


def test_it_is_written_and_released_as_client_go_does(store, raw):
    with store.lease("leader", ttl=59.5, holder="web") as first:
        spec = raw()["spec"]
        assert spec["holderIdentity"].startswith("web_") and spec["acquireTime"] == spec["renewTime"]
        assert (spec["leaseDurationSeconds"], spec["leaseTransitions"]) == (60, 0)
        assert store.lease_holder("leader") == LeaseHolder("web", first.token, 60)
    spec = raw()["spec"]
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"], spec["leaseTransitions"]) == ("", 1, 0)
    with store.lease("leader", holder="web") as second:
        assert raw()["spec"]["leaseTransitions"] == 1 and second.token > first.token
    raw("DELETE")
    with store.lease("leader") as third:
        assert third.token > second.token


@pytest.mark.parametrize("at", [LONG_AGO, FAR_AHEAD])
def test_a_go_holder_is_waited_out_whatever_its_clock_says_and_other_fields_are_kept(store, raw, at):
    metadata = {"name": "leader", "labels": {"team": "shop"}, "annotations": {"note": "theirs"}}
    raw("POST", {"metadata": metadata, "spec": held_by_go(1, at)})
    began = time.monotonic()
    with pytest.raises(LeaseUnavailable) as refusal:
        store.lease("leader", holder="go_1", timeout=0).acquire()
    assert refusal.value.holder == LeaseHolder("go_1", None, 1)
    with store.lease("leader", ttl=600, timeout=60):
        assert time.monotonic() - began >= 1
    found = raw()
    assert found["spec"]["leaseTransitions"] == 5 and found["metadata"]["labels"] == {"team": "shop"}
    assert found["metadata"]["annotations"]["note"] == "theirs"


def test_each_renewal_shows_in_whole_seconds_and_a_go_successor_is_left_alone(store, raw, monkeypatch):
    monkeypatch.setattr("ifmatch._lease.tenure._RENEW_AFTER", 0.0001)
    monkeypatch.setattr("ifmatch._lease.tenure._RETRY_AFTER", 0.0005)
    with store.lease("leader", ttl=600) as lease:
        first, renewals = raw()["spec"], set()
        eventually(lambda: renewals.add(raw()["spec"]["renewTime"]) or len(renewals) > 3)
        assert len({datetime.fromisoformat(each).replace(microsecond=0) for each in renewals}) == len(renewals)
        assert raw()["spec"] | {"renewTime": ""} == first | {"renewTime": ""}

        def take():
            try:
                return raw("PUT", raw() | {"spec": held_by_go(600, LONG_AGO)})
            except AssertionError:  # a renewal came between
                return None

        eventually(take)
        assert lease.wait_lost(60) and "go_1" in lease.why_lost
    assert raw()["spec"] == held_by_go(600, LONG_AGO)
    raw("PUT", raw() | {"spec": held_by_go(1, LONG_AGO) | {"holderIdentity": ""}})
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    with store.lease("leader", timeout=0) as later:
        assert later.token == lease.token + 1


def test_format_1_opens_and_a_newer_one_is_left_alone(store, raw):
    raw("POST", json.loads(SAMPLE.read_bytes()))
    assert store.lease_holder("leader") == LeaseHolder("web-1", 4102444800000000, 1)
    with store.lease("leader", timeout=60) as lease:
        assert lease.token == 4102444800000001
    newer = raw()
    newer["metadata"]["annotations"]["ifmatch/lease"] = "2:whatever"
    newer = raw("PUT", newer)
    with pytest.raises(BadDocument, match="newer"):
        store.lease("leader").acquire()
    assert raw() == newer


def test_another_kind_is_refused_with_the_url_to_open(open_store, namespace):
    with pytest.raises(NotWritten, match=f"k8s://{namespace}/leases.coordination.k8s.io"):
        open_store("configmaps").lease("leader")
