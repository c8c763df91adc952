"""Format 1 of a lease. The samples in lease-1/ are never regenerated; the Kubernetes tests open kubernetes.json."""

import json
from pathlib import Path

import pytest

from ifmatch import LeaseHolder, LeaseUnavailable, Store

from ..contract.model import Model

SAMPLES = json.loads((Path(__file__).with_name("lease-1") / "documents.json").read_bytes())
TOKEN = 4102444800000000
"""From the year 2100, so that only the stored token can account for the next."""


def store_with(sample):
    model = Model("s3")
    model.overwrite("leader", sample["body"].encode(), trail=sample["trail"])
    return Store(model)


def test_a_held_lease_is_honoured_and_then_taken_over():
    store = store_with(SAMPLES["held"])
    assert store.lease_holder("leader") == LeaseHolder("web-1", TOKEN, 0.5)
    with pytest.raises(LeaseUnavailable):
        store.lease("leader", holder="web-1", timeout=0).acquire()
    with store.lease("leader", timeout=60) as lease:
        assert lease.token == TOKEN + 1


def test_a_released_lease_is_free_and_keeps_its_token():
    store = store_with(SAMPLES["released"])
    assert store.lease_holder("leader") is None
    with store.lease("leader", timeout=0) as lease:
        assert lease.token == TOKEN + 1
        assert store.read("leader").json().keys() == json.loads(SAMPLES["held"]["body"]).keys()
