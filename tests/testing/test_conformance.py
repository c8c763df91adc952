import pytest

from ifmatch import Attributes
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
