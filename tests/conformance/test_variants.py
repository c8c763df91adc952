"""The suite proves itself: every variant is caught, and every check catches one."""

import re

import pytest

from ifmatch_conformance import CouldNotRun, Target, open_target, run
from ifmatch_conformance.checks import CHECKS
from ifmatch_conformance.relay import Intercept, Relay
from ifmatch_conformance.selftest import builtin_target, selftest
from ifmatch_conformance.variants import VARIANTS, Variant, clients, servers, versions
from tests.pages import ROOT
from tests.servers.http_fixtures import http_site

from . import mutation
from .test_checks_memory import Memory, RefusesAndWrites


@pytest.fixture(scope="module")
def trials():
    return {trial.variant: trial for trial in selftest().trials}


@pytest.fixture(scope="module")
def checks():
    with builtin_target() as target:
        return [*CHECKS, *target.checks()]


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.id)
def test_each_variant_is_caught_by_every_check_that_it_names(trials, variant):
    assert trials[variant.id].caught_by == variant.caught_by


def test_every_check_catches_a_variant_or_a_planted_bug(trials, checks):
    catching = {check_id for trial in trials.values() for check_id in trial.caught_by}
    # test_mutation.py shows that these fail. They need a connection, which the variants' SQLite has not.
    catching |= {check_id for path in mutation.SETS for bug in mutation.bugs_in(path) for check_id in bug.caught_by}
    # The control is the unguarded variant itself. The runner's tests show what it catches: a blind target.
    assert {each.id for each in checks} - catching == {"unguarded-control"}


def test_a_variant_that_gets_away_fails_the_selftest():
    class Harmless(Variant):
        """Does nothing wrong."""

        id, caught_by = "harmless", ("stale-update",)

    found = selftest(Target(Memory()), variants=[Harmless, servers.UnguardedDelete])
    assert [trial.caught for trial in found.trials] == [False, True]
    assert not found.passed


def test_a_broken_target_proves_nothing():
    with pytest.raises(CouldNotRun, match="right target"):
        selftest(Target(RefusesAndWrites()), variants=[servers.UnguardedCreate])


def test_the_manual_lists_each_check_and_no_other():
    page = (ROOT / "docs/checks.md").read_text(encoding="utf-8")
    listed = re.findall(r"`([a-z-]+)`", " ".join(re.findall(r"(?m)^\| (`.*?) \|", page)))
    own = [path.read_text(encoding="utf-8") for path in ROOT.glob("conformance/*/targets/**/*.py")]
    assert set(listed) == {*(each.id for each in CHECKS), *re.findall(r'@check\(\s*"([a-z-]+)"', "".join(own))}


def test_variants_are_caught_on_a_real_socket(http_app):
    variants = [
        servers.CheckThenWrite,
        servers.RacyDelete,
        servers.WritesInPlace,
        versions.LaterVersion,
        versions.TornRead,
        clients.HiddenRetry,
        clients.ResetAsNotSent,
        clients.ServerErrorAsNotWritten,
        clients.AttributionByContent,
        clients.RefreshedAfterThrottle,
    ]
    with http_site(http_app) as site, open_target(site.url, **site.options) as target:
        assert target.upstream
        found = selftest(target, variants=variants).trials
    assert [(trial.variant, trial.caught_by) for trial in found] == [(each.id, each.caught_by) for each in variants]


def test_a_server_that_throttles_every_racer_is_inconclusive(http_app):
    with http_site(http_app) as site, Relay(site.upstream) as front:
        # A body is not at hand when its request is chosen, but only racers send one of this length.
        length = str(len(b'{"text": "racer 1"}'))
        throttled = front.inject(
            Intercept(429), when=lambda seen: seen.headers.get("content-length") == length, times=None
        )
        behind = site.behind(front)
        with open_target(behind.url, **behind.options) as target:
            found = run(target, only=["race-update", "race-create", "stale-update"])
    assert throttled.hits
    assert found["stale-update"].status == found["unguarded-control"].status == "pass"
    assert found.verdict == found["race-update"].status == found["race-create"].status == "inconclusive"
    assert "429" in found["race-update"].evidence
