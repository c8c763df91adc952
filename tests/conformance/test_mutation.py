"""The guide's PostgreSQL connector passes, and each bug that is planted in it fails."""

import dataclasses
import subprocess
import sys

import psycopg
import pytest

from tests.pages import ROOT
from tests.servers.postgres_fixtures import postgres_database

from . import mutation

BUGS = [bug for path in mutation.SETS for bug in mutation.bugs_in(path)]


def test_the_connector_passes_every_check_under_real_faults(postgres):
    report = mutation.vet(mutation.NO_BUG, postgres)
    assert {each["id"]: each["evidence"] for each in report["checks"] if each["status"] != "pass"} == {}
    assert {each["status"] for each in report["uses"]} == {"pass"}
    assert (report["real_faults"], report["left_behind"]) == (True, [])
    checks = {each["id"]: each for each in report["checks"]}
    assert (checks["cut-update"]["simulated"], checks["reply-dropped"]["simulated"]) == (False, True)
    assert checks["cut-update"]["measured"]["steps"] >= 8
    assert "backdated" in checks["ledger-retention"]["evidence"]


def test_opening_empty_stores_leaves_no_schema_behind(postgres):
    with mutation.installed(mutation.NO_BUG) as site, postgres_database(postgres) as database:
        report = mutation.report_of(site, database, "--only=overtaken-open")
        with psycopg.connect(f"postgresql://{database}") as connection:
            left = connection.execute("SELECT nspname FROM pg_namespace WHERE nspname LIKE 'ifmatch%'").fetchall()
    assert ([each["status"] for each in report["checks"]], left) == (["pass", "pass"], [])


def test_the_connector_passes_with_backdated_entries_and_a_second_store(postgres):
    connector = dataclasses.replace(mutation.NO_BUG, own_target=True)
    report = mutation.vet(connector, postgres, "--only=location", "--only=ledger-retention")
    assert report["verdict"] == "pass"
    evidence = {each["id"]: each["evidence"] for each in report["checks"]}
    assert "Another store" in evidence["location"]
    assert "backdated" in evidence["ledger-retention"]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.id)
def test_a_planted_bug_is_caught(postgres, bug):
    report = mutation.vet(bug, postgres, *([f"--only={each}" for each in bug.caught_by] or ["--fail-fast"]))
    assert report["verdict"] == "fail"
    assert set(bug.caught_by) <= set(mutation.failures(report))
    assert all(each["look_at"] for each in report["checks"] if each["status"] == "fail")


def test_an_edit_that_does_not_fit_is_refused(tmp_path):
    (path := tmp_path / "set.toml").write_text('[[bug]]\nid = "x"\nmistake = "y"\nedits = [["return", "yield"]]')
    command = [sys.executable, "-m", "tests.conformance.mutation", path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "x: this text stands" in done.stderr) == (2, True)
