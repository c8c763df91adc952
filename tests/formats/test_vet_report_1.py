"""Schema 1 of vet's JSON report, as 0.1.0 wrote it and with the fields added since. Samples are never regenerated."""

import json
from pathlib import Path

import pytest

pytest.importorskip("typer", reason="needs the conformance extra")

from ..conformance.commands import ifmatch

SAMPLES = sorted(Path(__file__).with_name("vet-report-1").glob("*.json"))


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "new.json"
    ifmatch("vet", "sqlite://", "--only", "stale-update", "--only", "create-existing", "--json", path)
    return path


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_saved_report_is_compared_with_a_new_one(sample, current, tmp_path):
    assert ifmatch("diff", sample, current).exit_code == 0
    worse = json.loads(current.read_bytes())
    next(each for each in worse["checks"] if each["id"] == "stale-update")["status"] = "fail"
    (tmp_path / "worse.json").write_text(json.dumps(worse))
    result = ifmatch("diff", sample, tmp_path / "worse.json")
    assert result.exit_code == 1 and "stale-update  pass -> fail" in result.stdout


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_new_report_has_every_field_of_a_saved_one(sample, current):
    old, new = json.loads(sample.read_bytes()), json.loads(current.read_bytes())
    assert old["schema_version"] == new["schema_version"] and old.keys() <= new.keys()
    for part in ("checks", "uses"):
        assert old[part][0].keys() <= new[part][0].keys()
