"""A target for the ledger connector that can backdate entries and open a second store."""

import os
from contextlib import closing, contextmanager

import ifmatch_pgledger

from ifmatch_conformance import Target


class LedgerTarget(Target):
    def __init__(self, url, **options):
        super().__init__(ifmatch_pgledger.from_url(url), url=url, **options)

    def backdate(self, entries, seconds):
        earlier = "recorded = recorded - make_interval(secs => %s)"
        for entry in entries:
            self._execute(f"UPDATE ledger SET {earlier} WHERE actor = %s AND operation_id = %s", [seconds, *entry])
        return True

    @contextmanager
    def other_store(self):
        """In the same database: PostgreSQL puts a user's tables in the schema of that name."""
        user = f"other_{os.urandom(8).hex()}"
        self._execute(f"CREATE USER {user}; CREATE SCHEMA AUTHORIZATION {user}")
        try:
            with closing(ifmatch_pgledger.from_url(f"pgledger://{user}@{self.source.url.partition('@')[2]}")) as driver:
                yield driver
        finally:
            self._execute(f"DROP SCHEMA {user} CASCADE; DROP USER {user}")

    def _execute(self, statement, values=None):
        with self.driver.reading() as db:
            db.execute(statement, values)
            db.commit()
