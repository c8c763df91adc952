from concurrent.futures import ThreadPoolExecutor

import boto3

from ifmatch_conformance.relay import DropReply, DropRequest, Relay
from tests.pages import blocks


def test_the_example(seaweedfs, settings, monkeypatch):
    settings(seaweedfs)
    client = seaweedfs.client()
    client.create_bucket(Bucket="reports")
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    (example,) = blocks("docs/s3.md", "python")
    exec(example.code, names := {})
    assert names["store"].read("42.json").json() == {"owner": "B"}
    assert client.head_object(Bucket="reports", Key="tasks/42.json")["ContentType"] == "application/json"


def test_the_job_manifest_counts_each_job_once_through_faults(seaweedfs, settings, monkeypatch):
    seaweedfs.client().create_bucket(Bucket="pipeline")
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    example = blocks("docs/exactly-once.md", "python")[0]
    with Relay(seaweedfs.endpoint) as relay:
        settings(seaweedfs, AWS_ENDPOINT_URL=relay.url)
        exec(example.code, first := {})
        exec(example.code, second := {})
        with first["store"] as store, second["store"], ThreadPoolExecutor(4) as pool:
            for job in range(6):
                fault = DropReply() if job % 2 else DropRequest()
                relay.inject(fault, when=lambda seen: seen.method == "PUT" and seen.path.endswith("manifest.json"))
                list(pool.map(lambda worker, job=job: worker["record"](f"job-{job}", 1), [first, second] * 2))
            jobs = ["part-7", *(f"job-{job}" for job in range(6))]
            assert store.read("manifest.json").json() == {"jobs": jobs, "rows": 2506}
