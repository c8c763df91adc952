import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# With no credentials, boto3 and google-auth would ask a cloud metadata address.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.progress",
    *(f"tests.servers.{path.stem}" for path in sorted(Path(__file__).parent.glob("servers/*_fixtures.py"))),
]


@pytest.fixture
def patient(monkeypatch):
    """However busy the machine, no plan is overtaken and no shared write closes early."""
    monkeypatch.setattr("ifmatch._update.pending.PATIENCE", 20)
    monkeypatch.setattr("ifmatch._update.shared_write._OPEN_SECONDS", 20)
