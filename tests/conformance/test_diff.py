"""`ifmatch diff`."""

import json
from dataclasses import replace

import pytest

from ifmatch_conformance.reports import json_file

from .commands import ifmatch, refusal
from .test_reports import HOSTILE, report_with


@pytest.fixture
def diff(tmp_path):
    def run(old, new):
        for name, report in (("old.json", old), ("new.json", new)):
            (tmp_path / name).write_bytes(report if isinstance(report, bytes) else json_file.render(report).encode())
        return ifmatch("diff", tmp_path / "old.json", tmp_path / "new.json")

    return run


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("pass", "pass", 0),
        ("fail", "fail", 0),
        ("fail", "pass", 0),
        ("pass", "fail", 1),
        ("inconclusive", "fail", 1),
        ("pass", "unsupported", 1),
        ("pass", "inconclusive", 3),
    ],
)
def test_only_a_check_that_got_worse_fails(diff, old, new, status):
    result = diff(report_with({"stale-delete": old}), report_with({"stale-delete": new}))
    assert (result.exit_code, f"stale-delete  {old} -> {new}" in result.stdout) == (status, old != new)


def test_an_upgrade_is_shown_with_its_labels_version_and_uses(diff):
    old, new = (
        report_with({"race-create": "pass"}, title="before"),
        report_with({"stale-update": "fail"}, title="after"),
    )
    result = diff(old, replace(new, run=replace(new.run, server={"server": "Store", "version": "10.0"})))
    for part in ["Old  before", "New  after", "server version  9.9 -> 10.0", "leases  fit -> unfit", "REGRESSION"]:
        assert part in result.stdout


def test_a_check_that_one_run_lacks_is_no_regression_and_no_pass(diff):
    some, whole = report_with(only=["stale-update", "unguarded-control"]), report_with({"stale-delete": "fail"})
    assert (diff(some, whole).exit_code, diff(whole, some).exit_code) == (0, 3)


def test_a_report_as_people_save_it_gives_the_same(diff):
    old, new = report_with(), report_with({"aba": "fail"})
    saved = json_file.render(new).replace("\n", "\r\n").encode("utf-8-sig")
    assert diff(old, saved).stdout == diff(old, new).stdout


def test_a_reports_text_stays_text(diff):
    assert diff(report_with(), report_with(title=HOSTILE)).stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"schema_version": 2}, "schema_version"), ({"checks": []}, "not a report"), ({"uses": [1]}, "not a report")],
)
def test_what_is_no_report_is_refused(diff, change, cause):
    document = json.loads(json_file.render(report_with())) | change
    assert cause in refusal(diff(report_with(), json.dumps(document).encode()))
    assert "OLD" in refusal(diff(b"[", report_with()))
