import io
import json
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ifmatch_conformance.checks import CHECKS
from ifmatch_conformance.reports import Report, html_page, json_file, junit, terminal
from ifmatch_conformance.reports.credentials import Credentials
from ifmatch_conformance.reports.screen import Screen
from ifmatch_conformance.reports.timelines import MOST_STEPS, lay_out
from ifmatch_conformance.reports.uses import USES
from ifmatch_conformance.results import CheckResult, Run, Step

RACE = (
    Step("racer 1", "write 'one'", 0.001, 0.004, "accepted", culprit=True),
    Step("racer 2", "write 'two'", 0.002, 0.005, "accepted", culprit=True),
    Step("reader", "read", 1.5, 1.6, "'two'"),
)
HOSTILE = "</td><script>alert(1)</script><img src=x>[bold red]x[/]\x1b[2J\x00\u202e]]>&amp;\ud800{{ 7*7 }}"


def report_with(statuses=None, *, only=None, **fields):
    """A report on every common check, all passed but for `statuses`."""
    checks = tuple(
        CheckResult(each.id, (statuses or {}).get(each.id, "pass"), "Seen.", each.kind, each.claim, each.risk, 0.1)
        for each in CHECKS
        if only is None or each.id in only
    )
    checks = tuple(replace(each, timeline=RACE) for each in checks)
    run = Run(checks, "2027-01-02T03:04:05+00:00", 1.5, {"server": "Store", "version": "9.9"}, {"thorough": False})
    return Report("s3://bucket/prefix", run, tuple(each.id for each in CHECKS), **fields)


def printed(report, *, width=80, encoding="utf-8", **options):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    terminal.show(report, Screen(file=file, width=width, force_terminal=False), **options)
    file.seek(0)
    return file.read()


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html_page.render(report).encode().decode())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]


def uses(report):
    return {each.use.id: each.status for each in report.uses}


def test_uses_name_only_checks_that_exist():
    assert {check_id for use in USES for check_id in use.needs} <= {each.id for each in CHECKS}


@pytest.mark.parametrize(
    ("failing", "unfit"),
    [
        ([], []),
        (["stale-delete", "update-missing"], ["agent-edits"]),
        (["cut-update"], ["leases", "agent-edits"]),
        (["multipart-create-existing"], ["table-commits", "agent-edits"]),
        (["stale-update"], ["manifests", "leases", "agent-edits"]),
        (["reply-dropped"], ["agent-edits"]),
        (["race-create"], [use.id for use in USES]),
    ],
)
def test_a_failure_rules_out_the_uses_that_take_its_path(failing, unfit):
    report = report_with(dict.fromkeys(failing, "fail"), accepted=dict.fromkeys(failing, ""))
    assert uses(report) == {use.id: "fail" if use.id in unfit else "pass" for use in USES}


@pytest.mark.parametrize(
    "report",
    [
        report_with({"race-create": "inconclusive"}),
        report_with({"unguarded-control": "inconclusive"}),
        report_with({"unguarded-control": "fail"}),
        report_with(only=["stale-update", "unguarded-control"]),
    ],
    ids=["throttled", "control undecided", "control failed", "--only"],
)
def test_no_use_is_fit_without_evidence(report):
    assert set(uses(report).values()) == {"inconclusive"}


@pytest.mark.parametrize(("caused_by", "lock_files"), [((), "inconclusive"), (("stale-update",), "pass")])
def test_a_store_seen_to_check_and_then_write_is_fit_for_nothing(caused_by, lock_files):
    report = report_with({"race-update": "fail"})
    checks = tuple(replace(each, caused_by=caused_by) for each in report.run.checks)
    found = uses(replace(report, run=replace(report.run, checks=checks)))
    assert (found["lock-files"], found["leases"]) == (lock_files, "fail")


def test_a_declared_lack_counts_only_where_it_is_needed():
    found = uses(report_with(dict.fromkeys(["listing", "stale-delete", "aba", "validator-returned"], "unsupported")))
    assert (found["manifests"], found["leases"], found["agent-edits"]) == ("unsupported", "pass", "pass")


@pytest.mark.parametrize(
    ("statuses", "decision", "last_line"),
    [
        ({"stale-delete": "fail"}, "pass", "NO NEW FAILURE  1 accepted"),
        ({"stale-delete": "inconclusive"}, "pass", "NO NEW FAILURE  1 accepted"),
        ({"stale-delete": "fail", "race-create": "fail"}, "fail", "FAIL  1 failed, 1 accepted"),
        ({"stale-delete": "fail", "race-create": "inconclusive"}, "inconclusive", "INCONCLUSIVE  1 inconclusive"),
        ({}, "pass", "PASS  "),
    ],
)
def test_accepting_a_failure_hides_no_other(statuses, decision, last_line):
    report = report_with(statuses, accepted={"stale-delete": "we never delete"})
    assert report.decision == decision
    assert printed(report).splitlines()[-1].startswith(last_line)
    assert json.loads(json_file.render(report))["verdict"] == report.run.verdict
    suite = ElementTree.fromstring(junit.render(report))[0]
    assert (suite.get("failures") == suite.get("errors") == "0") == (decision == "pass")


def test_an_accepted_check_that_passes_is_pointed_out():
    report = report_with(accepted={"stale-delete": ""})
    assert "Accepted as failing, and passed: stale-delete" in printed(report)
    assert "passed in this run: stale-delete" in Page(report).text


def test_junit_has_a_case_for_each_check():
    report = report_with({"race-update": "fail", "race-create": "inconclusive", "aba": "unsupported"})
    suite = ElementTree.fromstring(junit.render(report))[0]
    cases = {case.get("name"): case[0] for case in suite.iter("testcase")}
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == [str(len(CHECKS)), "1", "1", "1"]
    assert [cases[name].tag for name in ("race-update", "race-create", "aba")] == ["failure", "error", "skipped"]
    assert cases["race-update"].get("message") == report.run["race-update"].risk
    assert "racer 2: write 'two': accepted" in cases["race-update"].text


@pytest.mark.parametrize("render", [printed, json_file.render, junit.render, html_page.render])
def test_every_form_has_the_date_the_server_the_risk_and_the_limits(render):
    report = report_with({"stale-update": "fail"})
    report = replace(report, run=replace(report.run, left_behind=("ifmatch-probe-7",)))
    text = " ".join(render(report).split())
    for part in ["2027-01-02", "Store", "9.9", report.run["stale-update"].risk, "cannot show", "ifmatch-probe-7"]:
        assert part in text


@pytest.mark.parametrize("width", [60, 80, 120])
@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("status", ["pass", "fail", "inconclusive"])
def test_the_terminal_report_fits_its_width(width, verbose, status):
    text = printed(report_with({each.id: status for each in CHECKS}), width=width, verbose=verbose)
    assert [line for line in text.splitlines() if len(line) > width or line != line.rstrip()] == []
    assert {each.id for each in CHECKS} <= set(text.split())


@pytest.mark.parametrize(("encoding", "bars"), [("utf-8", ["███···", "·███··"]), ("ascii", ["===...", ".===.."])])
def test_a_terminal_timeline_shows_the_overlap(encoding, bars):
    text = printed(report_with({"race-update": "fail"}), encoding=encoding)
    assert f"> racer 1 {bars[0]} write 'one': accepted" in text
    assert f"> racer 2 {bars[1]} write 'two': accepted" in text


def test_the_page_draws_each_failure_and_loads_nothing():
    page = Page(report_with({"race-update": "fail", "race-create": "fail"}))
    assert (page.values("class").count("timeline"), page.values("class").count("culprit")) == (2, 4)
    assert {link.removeprefix("#") for link in page.values("href")} <= set(page.values("id"))
    assert not {tag for tag, _ in page.elements} & {"script", "link", "img", "iframe"}
    assert "url(" not in page.text


def with_words(text):
    report = report_with({"race-update": "fail", "race-create": "inconclusive"}, accepted={"race-create": text})
    steps = (Step(text, text, 0, 1, text, culprit=True),)
    checks = tuple(replace(each, evidence=text, timeline=steps, measured={"a": text}) for each in report.run.checks)
    run = replace(report.run, checks=checks, server={"server": text, text: text}, settings={"field": text})
    return replace(report, url=text, run=replace(run, left_behind=(text,)))


def test_a_servers_text_stays_text():
    report, tame = with_words(HOSTILE), with_words("tame")
    assert Page(report).elements == Page(tame).elements
    assert "<script>alert(1)</script>" in Page(report).text
    tags = [[each.tag for each in ElementTree.fromstring(junit.render(r).encode()).iter()] for r in (report, tame)]
    assert tags[0] == tags[1]
    assert json.loads(json_file.render(report).encode())["server"]["server"] == HOSTILE
    text = printed(report, width=110, verbose=True)
    assert r"[bold red]x[/]\x1b[2J\x00\u202e" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("value", "quoted", "left"),
    [
        ("Bearer tok-0123456789abcdef", "bad: Bearer tok-0123456789abcdef !", "bad: [redacted] !"),
        ("Bearer tok-0123456789abcdef", "token tok-0123456789ab...", "token [redacted]"),
        ("theme=dark; id=s3cr3t", "no session s3cr3t.", "no session [redacted]."),
        ("stale", "'stale' in stale-update", "'[redacted]' in stale-update"),
        ("1", "1 of 8", "1 of 8"),
    ],
)
def test_a_quoted_credential_is_masked(value, quoted, left):
    credentials = Credentials()
    credentials.add([value])
    assert credentials.mask(quoted) == left


def test_every_field_with_a_servers_words_is_masked(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2")
    run = Credentials().mask_run(with_words("got hunter2").run)
    check = run["race-update"]
    step = check.timeline[0]
    assert {check.evidence, check.measured["a"], step.action, step.result, *run.server.values()} == {"got [redacted]"}


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 6)), max_size=10))
def test_bars_overlap_exactly_when_operations_did(spans):
    drawn = lay_out([Step("a", "b", began, began + took) for began, took in spans])
    assert all(0 <= bar.start < bar.end <= drawn.slots for bar in drawn.bars)
    for first, second in combinations(drawn.bars, 2):
        assert (second.start < first.end) == (second.step.began < first.step.ended)


def test_a_long_timeline_keeps_the_steps_that_show_the_failure():
    drawn = lay_out([Step("a", str(n), n, n, culprit=n == 0) for n in range(100)])
    assert (drawn.bars[0].step.action, drawn.bars[-1].step.action, drawn.omitted) == ("0", "99", 100 - MOST_STEPS)
    assert all(bar.start < bar.end for bar in drawn.bars)


@pytest.mark.parametrize(
    ("use", "accepted", "decision", "last_line"),
    [
        ("lock-files", {}, "pass", "FIT FOR LOCK-FILES  1 failed"),
        ("leases", {}, "fail", "UNFIT FOR LEASES  1 failed"),
        ("leases", {"stale-update": ""}, "pass", "NO NEW FAILURE FOR LEASES"),
    ],
)
def test_one_use_can_decide(use, accepted, decision, last_line):
    report = report_with({"stale-update": "fail"}, use=use, accepted=accepted)
    assert (report.decision, printed(report).splitlines()[-1].startswith(last_line)) == (decision, True)
    suite = ElementTree.fromstring(junit.render(report))[0]
    assert (suite.get("failures") == suite.get("errors") == "0") == (decision == "pass")


@pytest.mark.parametrize(
    ("statuses", "fields", "query"),
    [
        ({}, {}, ""),
        ({"update-missing": "fail", "multipart-update-missing": "fail"}, {}, "?trust=update-missing"),
        ({"stale-delete": "fail", "multipart-stale-update": "fail"}, {}, "?trust=multipart-stale-update,stale-delete"),
        ({"stale-update": "fail"}, {}, None),
        ({"stale-update": "fail"}, {"accepted": {"stale-update": ""}}, "?trust=stale-update"),
        ({"stale-update": "fail"}, {"use": "lock-files"}, "?trust=stale-update"),
        ({"cut-update": "fail"}, {}, None),
        ({"race-update": "inconclusive"}, {}, None),
        ({}, {"only": ["stale-update", "unguarded-control"]}, None),
    ],
)
def test_a_run_ends_with_the_url_to_use(statuses, fields, query):
    report = report_with(statuses, **fields)
    url = None if query is None else f"s3://bucket/prefix{query}"
    assert json.loads(json_file.render(report))["url_to_use"] == url
    assert (f"Open it as  {url}" if url else "No URL is recommended") in printed(report)


@pytest.mark.parametrize("render", [printed, json_file.render, junit.render, html_page.render])
def test_every_form_has_the_label_the_hint_the_ledger_and_that_faults_were_simulated(render):
    report = report_with({"stale-delete": "fail"}, title="nightly")
    checks = tuple(replace(each, look_at="`write`") for each in report.run.checks)
    report = replace(report, run=replace(report.run, checks=checks, real_faults=False, ledger_entries=878))
    text = " ".join(render(report).split())
    assert [part for part in ["nightly", "`write`", "878 entries", "only be simulated"] if part not in text] == []


@pytest.mark.parametrize(
    ("real", "said"),
    [("cut-update", "connections were cut"), ("files-killed", "was killed"), ("killed-around-commit", "was killed")],
)
def test_the_notice_of_simulated_faults_names_the_real_ones(real, said):
    run = Run((CheckResult("reply-dropped", "pass", "Seen.", simulated=True),))
    [notice] = Report("scheme://", run, ("reply-dropped", real)).notices
    assert notice.endswith(f"{said}.")


@pytest.mark.parametrize(("seconds", "noticed"), [(0, True), (601_200, False)])
def test_a_retention_that_was_not_tried_gets_a_notice(seconds, noticed):
    run = Run((CheckResult("ledger-retention", "pass", "Seen.", measured={"backdated_seconds": seconds}),))
    assert any("prunes too early" in each for each in Report("scheme://", run, ()).notices) == noticed


def test_simulated_faults_make_no_use_fit_that_rests_on_faults():
    report = report_with()
    found = uses(replace(report, run=replace(report.run, real_faults=False)))
    assert {use for use, status in found.items() if status != "pass"} == {"leases", "agent-edits"}
