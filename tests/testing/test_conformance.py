import pytest

from ifmatch import ABSENT, Attributes, Put, ReadFailed
from ifmatch.testing import MemoryStore
from ifmatch.testing._backends import BACKENDS
from ifmatch_conformance import Target, run

# A stamp is the store's work. To the driver, Azure is as GCS, and PostgreSQL as SQLite.
DISTINCT = [name for name in BACKENDS if name not in ("s3-stamped", "azure", "postgres")]


class SmallBodies(Target):
    max_body = 100_000


@pytest.mark.parametrize("backend", DISTINCT)
def test_a_memory_store_keeps_the_guarantees_that_it_declares(backend):
    with MemoryStore(backend) as store:
        target = SmallBodies(store.driver, sample={"data": {}} if backend == "kubernetes" else None)
        target.attributes = Attributes("application/vnd.ifmatch+json")
        found = run(target)
        assert {each.id: each.evidence for each in found.checks if each.status in ("fail", "inconclusive")} == {}
        assert (found.verdict, store.rival.driver.records) == ("pass", {})
        assert found["aba"].status == ("unsupported" if backend in ("s3", "http", "http-ledger") else "pass")


def test_a_body_past_the_limit_can_be_stored_and_not_read_as_on_s3(monkeypatch):
    monkeypatch.setattr("ifmatch.testing._driver.MAX_READ", 10)
    with MemoryStore("s3") as store:
        created = store.mutate("large", ABSENT, Put("x" * 11))
        with pytest.raises(ReadFailed, match="too_large"):
            store.read("large")
        assert store.mutate("large", created.new_version, Put("small")).status == "applied"
