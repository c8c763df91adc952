"""Azurite, Microsoft's emulator of Azure Storage, with an account and a key that only these tests know."""

import base64
import contextlib
import dataclasses
import os
import tempfile

import pytest

from .processes import free_port, running
from .programs import AZURITE, npm_package
from .sites import Site

ACCOUNT, KEY = "ifmatchtests", base64.b64encode(b"not a secret: for Azurite on loopback").decode()

# Every ten minutes Azurite sweeps up old bodies, and after many writes it answers nothing for minutes meanwhile.
# It has no option for the interval.
_WITHOUT_SWEEPS = """
require(process.argv[1] + "/utils/constants").DEFAULT_GC_INTERVAL_MS = 2 ** 31 - 1;
require(process.argv[1] + "/main");
"""


@dataclasses.dataclass(frozen=True)
class Azurite:
    endpoint: str
    container: str = "tests"

    @property
    def env(self):
        connection = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.endpoint}/{ACCOUNT}"
        return {"AZURE_STORAGE_CONNECTION_STRING": connection}

    def at(self, endpoint):
        return dataclasses.replace(self, endpoint=endpoint)

    def client(self, credential=None, **options):
        from azure.storage.blob import ContainerClient

        credential = credential or {"account_name": ACCOUNT, "account_key": KEY}
        return ContainerClient(f"{self.endpoint}/{ACCOUNT}", self.container, credential, **options)


@contextlib.contextmanager
def azurite_server():
    port = free_port()
    server = Azurite(f"http://127.0.0.1:{port}")
    program = npm_package(AZURITE) / "node_modules/azurite/dist/src/blob"
    command = ["node", "-e", _WITHOUT_SWEEPS, program, "--blobHost", "127.0.0.1", "--blobPort", port]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent", "--inMemoryPersistence"]
    env = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with (
        tempfile.TemporaryDirectory() as folder,
        server.client(retry_total=0) as client,
        running(command, folder, ready=client.create_container, env=env),
    ):
        yield server


@contextlib.contextmanager
def azure_site(server):
    url = f"az://{server.container}/ifmatch-test-{os.urandom(6).hex()}/"
    yield Site(url, server.env, upstream=server.endpoint, behind=lambda relay: Site(url, server.at(relay.url).env))


@pytest.fixture(scope="session")
def azurite():
    with azurite_server() as server:
        yield server
