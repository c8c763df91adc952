"""Plants one bug at a time in the guide's PostgreSQL connector, and runs the checks on it.

A set of bugs is a TOML file. Each edit replaces text that stands exactly once in the connector's source:

    [[bug]]
    id = "commit-error-as-not-written"
    mistake = "Any error means that the transaction was rolled back."
    edits = [['if committing:', 'if False:']]
"""

import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.pages import ROOT
from tests.servers.postgres_fixtures import postgres_database

SOURCE = ROOT / "tests/example_connector/ledger/ifmatch_pgledger.py"
SETS = sorted(Path(__file__).parent.glob("*.toml"))


@dataclasses.dataclass(frozen=True)
class Bug:
    id: str
    mistake: str
    edits: list
    caught_by: list = ()
    """Checks that fail on it, once they are known. The tests run only these, to be quick."""
    own_target: bool = False
    """It shows only with the target in ledger_target.py, and not with the default one."""

    def source(self):
        text = SOURCE.read_text(encoding="utf-8")
        for old, new in self.edits:
            if text.count(old) != 1:
                raise ValueError(f"{self.id}: this text stands {text.count(old)} times in {SOURCE.name}:\n{old}")
            text = text.replace(old, new)
        compile(text, self.id, "exec")
        return text


NO_BUG = Bug("no-bug", "The connector as it is.", [])


def bugs_in(path):
    return [Bug(**each) for each in tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))["bug"]]


@contextlib.contextmanager
def installed(bug):
    """A folder in which Python finds the connector with this bug, under pgledger://."""
    with tempfile.TemporaryDirectory(prefix="ifmatch-mutant-") as name:
        Path(name, SOURCE.name).write_text(bug.source(), encoding="utf-8")
        (info := Path(name, "ifmatch_pgledger-1.0.dist-info")).mkdir()
        (info / "METADATA").write_text("Name: ifmatch-pgledger\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("[ifmatch.connectors]\npgledger = ifmatch_pgledger:from_url\n")
        if bug.own_target:
            shutil.copy(Path(__file__).with_name("ledger_target.py"), name)
            with (info / "entry_points.txt").open("a") as file:
                file.write("[ifmatch.targets]\npgledger = ledger_target:LedgerTarget\n")
        yield name


def vet(bug, server, *options):
    """The JSON report of `ifmatch vet` on the connector with this bug. Raises if the command could not run."""
    with installed(bug) as site, postgres_database(server) as database:
        return report_of(site, database, *options)


def report_of(site, database, *options):
    # The server asks for no password, but a real URL has one, which a connector can misuse.
    url = "pgledger://" + database.replace("@", ":dummy-password@")
    command = [sys.executable, "-c", "import ifmatch_conformance as c; c.main()", "vet", url]
    # The caller's path stays, or a second checkout would be tested with the installed checks.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))}
    done = subprocess.run([*command, "--json", "-", *options], env=environment, capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(done.stderr.strip())
    return json.loads(done.stdout)


def failures(report):
    """The ids of the failed checks, causes before their effects."""
    failed = [check for check in report["checks"] if check["status"] == "fail"]
    return [check["id"] for check in sorted(failed, key=lambda check: bool(check["caused_by"]))]
