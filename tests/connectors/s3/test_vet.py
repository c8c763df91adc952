"""What the conformance suite says of each server, check by check."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ifmatch_conformance import open_target, run
from ifmatch_conformance.checks import CHECKS
from ifmatch_conformance.relay import Relay
from ifmatch_conformance.targets.s3 import S3Target
from ifmatch_conformance.variants import Unguarded
from tests.servers.s3_fixtures import KEY, SECRET, s3_site

from .places import is_put

DECLARED = {"stale-metadata", "aba", "recreate", "version-retired", "rules-out"}
MULTIPART = {"multipart-stale-update", "multipart-create-existing", "multipart-update-missing"}
FAILS = {
    "SeaweedFS": set(),
    "moto": {"multipart-stale-update", "multipart-update-missing", "copy-stale-update"},
    "MinIO": {
        *("update-missing", "multipart-update-missing", "deleted-target"),
        *("stale-delete", "race-delete", "copy-stale-update"),
        *("overtaken-delete", "other-conditions", "default-store"),
    },
    "Garage": {
        *("stale-update", "stale-delete", "create-existing", "update-missing", "copy-stale-update", *MULTIPART),
        *("race-update", "race-create", "race-delete", "race-large", "race-multipart", "held-upload", "history"),
        *("lost-update", "replan", "depends-on", "deleted-target", "replaced-target"),
        *("overtaken-create", "overtaken-update", "overtaken-delete", "race-processes", "threads"),
        *("other-conditions", "default-store", "rival-proof"),
    },
}
# moto checks and then writes, with no lock between. Whether a race finds that gap is chance, more so under load.
BY_CHANCE_ON_MOTO = {"race-update", "race-create", "race-delete", "race-large", "race-multipart", "history"}
BY_CHANCE_ON_MOTO |= {"read-consistent", "race-processes"}


def test_vet_gives_each_check_its_verdict(anywhere):
    server = anywhere.server
    command = [Path(sys.executable).with_name("ifmatch"), "vet", f"s3://{anywhere.bucket}/{anywhere.prefix}"]
    command += ["--json", "-", "--deadline", "240"]
    with S3Target(anywhere.open(anywhere.raw).driver) as target:
        ids = {each.id for each in (*CHECKS, *target.checks()) if each.applies_to(target)}
    if server.name == "moto":
        ids -= BY_CHANCE_ON_MOTO
        command += [f"--only={each}" for each in ids]
    done = subprocess.run(command, env=os.environ | server.env, capture_output=True, text=True)
    report, fails = json.loads(done.stdout), FAILS[server.name]
    expected = dict.fromkeys(ids, "pass") | dict.fromkeys(DECLARED, "unsupported") | dict.fromkeys(fails, "fail")
    assert {each["id"]: each["status"] for each in report["checks"]} == expected, done.stdout
    assert (report["verdict"], done.returncode) == (("fail", 1) if fails else ("pass", 0))
    assert (anywhere.names(), anywhere.uploads("")) == ([], [])
    assert not any(secret in done.stdout + done.stderr for secret in (KEY, SECRET))


def test_the_unguarded_variant_fails(place):
    with S3Target(place.open(place.raw).driver) as target:
        found = run(target, only=Unguarded.caught_by, variant=Unguarded)
    assert "lost-update" in Unguarded.caught_by
    assert {found.statuses[each] for each in Unguarded.caught_by} == {"fail"}


def test_racers_spread_over_several_endpoints(minio, settings):
    with s3_site(minio) as site, Relay(minio.endpoint) as one, Relay(minio.endpoint) as other:
        settings(minio, AWS_ENDPOINT_URL_S3=one.url)
        with open_target(site.url, endpoints=[other.url]) as target:
            assert run(target, only=["race-update"]).statuses["race-update"] == "pass"
        assert all(any(is_put(seen) and "if-match" in seen.headers for seen in node.log) for node in (one, other))


def test_the_clean_up_aborts_an_open_upload(place_on, minio):
    place = place_on(minio)
    with S3Target(place.store.driver) as target:
        name = target.name("open")
        place.raw.create_multipart_upload(Bucket=place.bucket, Key=place.prefix + name)
        assert place.uploads(name)
        target.clean_up(name)
    assert place.uploads(name) == []


def test_a_run_leaves_no_version_in_a_versioned_bucket(place_on, minio):
    place = place_on(minio, minio.new_bucket())
    place.raw.put_bucket_versioning(Bucket=place.bucket, VersioningConfiguration={"Status": "Enabled"})
    with S3Target(place.store.driver) as target:
        assert run(target, only=["stale-update", "multipart-stale-update"]).verdict == "pass"
    assert not {"Versions", "DeleteMarkers"} & place.raw.list_object_versions(Bucket=place.bucket).keys()
