"""Leases on real servers, and a short run of their soak."""

import dataclasses

import pytest

from ifmatch import LeaseUnavailable, NotWritten

from .benchmarks.leases import FAULTS, soak
from .servers.backends import FIXTURES, SITES, open_site
from .servers.s3_fixtures import s3_site
from .waiting import until


@pytest.mark.parametrize("kind", SITES)
def test_a_lease_is_taken_renewed_and_handed_on(kind, request, monkeypatch):
    for part in ("_RENEW_AFTER", "_RETRY_AFTER"):
        monkeypatch.setattr(f"ifmatch._lease.tenure.{part}", 0.001)
    fixture = (FIXTURES | {"s3": "minio"}).get(kind)
    options = {"trust": {"update-missing"}} if kind == "s3" else {}
    with SITES[kind](fixture and request.getfixturevalue(fixture)) as site:
        site = dataclasses.replace(site, url=site.url.replace("/configmaps", "/leases.coordination.k8s.io"))
        with open_site(site, **options) as store, open_site(site, **options) as rival:
            with store.lease("leader", ttl=600, holder="one") as first:
                version = rival.read("leader").version
                until(lambda: rival.read("leader").version != version)
                with pytest.raises(LeaseUnavailable, match="'one' held it"):
                    rival.lease("leader", timeout=0).acquire()
            with rival.lease("leader", timeout=60) as second:
                assert store.lease_holder("leader").token == second.token > first.token


def test_a_server_whose_updates_fail_the_probe_gets_no_lease_at_all(minio):
    with s3_site(minio) as site, open_site(site) as store:
        with pytest.raises(NotWritten, match=r"unenforced.*update-missing"):
            store.lease("leader").acquire()
        assert store.read("leader") is None


def test_paused_and_killed_holders_share_no_token_and_are_fenced(minio):
    found = soak("s3", minio, 6, fates=["pause", "release", "kill", "release"], seconds=100)
    assert found["pauses"] and found["kills"] and not any(found[each] for each in FAULTS), found


def test_the_soak_sees_a_token_that_is_not_raised(minio):
    assert soak("s3", minio, 2, fates=["release"], flaw="unraised token", seconds=100)["tokens_twice"]
