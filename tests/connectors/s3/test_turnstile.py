"""The connector's own client signs one request at a time, and no request depends on another for that."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ifmatch
from ifmatch import ReadFailed
from ifmatch_conformance.relay import Hold
from ifmatch_s3 import turnstile


@pytest.fixture
def store(place, settings):
    settings(place.server, AWS_ENDPOINT_URL_S3=place.relay.url)
    with ifmatch.open(f"s3://{place.bucket}/{place.prefix}") as store:
        yield store


def before_signing(store, hook):
    store.driver.transport.client.meta.events.register("before-sign", lambda **_: hook())


def test_a_thread_that_is_stuck_before_signing_holds_up_no_other(store):
    stuck, go_on = threading.Event(), threading.Event()

    def stick_once():
        if not stuck.is_set():
            stuck.set()
            go_on.wait(30)

    before_signing(store, stick_once)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(store.read, "k")
        assert stuck.wait(30)
        assert [store.read("k") for _ in range(3)] == [None] * 3 and not first.done()
        go_on.set()
        assert first.result() is None


def test_the_next_goes_in_once_a_request_has_failed_or_is_on_its_way(store, place, monkeypatch):
    monkeypatch.setattr(turnstile, "PATIENCE", 60)
    faults = [ZeroDivisionError()]

    def fail_once():
        if faults:
            raise faults.pop()

    before_signing(store, fail_once)
    with pytest.raises(ReadFailed, match="ZeroDivisionError"):
        store.read("k")
    place.relay.inject(held := Hold(), when=lambda _: True)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(store.read, "k")
        held.wait()
        assert pool.submit(store.read, "k").result(20) is None and not first.done()
        held.release()
