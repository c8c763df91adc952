"""An update keeps the algorithm of the object's checksum."""

from base64 import b64encode
from dataclasses import replace

import pytest

from ifmatch import Attributes, NotWritten, Put
from ifmatch_s3 import _sdk

from .places import is_part, is_put

# Of b"123456789": the check values that the two algorithms are published with.
CRC32C, CRC64NVME = (b64encode(bytes.fromhex(each)).decode() for each in ("e3069283", "ae8b14860a799888"))


@pytest.fixture
def place(place_on, minio):
    return place_on(minio)


@pytest.fixture
def without_crt(monkeypatch):
    monkeypatch.setattr(_sdk, "ALGORITHMS", {"CRC32", "SHA1", "SHA256"}, raising=False)


def algorithms(place):
    found = place.raw.head_object(**place.at("k"), ChecksumMode="ENABLED")
    return [name.removeprefix("Checksum") for name in found if name.startswith("Checksum") and name != "ChecksumType"]


def send_in_parts(store):
    store.driver.guarantees = replace(store.guarantees, multipart_from=1)


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize("algorithm", ["SHA256", "SHA1", "CRC32"])
def test_the_algorithm_is_kept_by_each_way_to_write(place, algorithm, in_parts):
    version = place.put("k", ChecksumAlgorithm=algorithm)
    if in_parts:
        send_in_parts(place.store)
    place.store.mutate("k", version, Put("1")).raise_unless_applied()
    assert algorithms(place) == [algorithm]
    assert in_parts or [seen.method for seen in place.relay.log] == ["HEAD", "PUT"]
    for _ in range(3):
        place.store.update("k", lambda seen: Put(seen.body + b"2")).raise_unless_applied()
    assert (algorithms(place), place.body("k")) == ([algorithm], b"1222")


def test_one_that_boto3_cannot_compute_is_given_up_only_when_asked(place, without_crt):
    version = place.put("k", b"123456789", ChecksumCRC32C=CRC32C)
    with pytest.raises(NotWritten, match=r"unsupported.*CRC32C.*boto3\[crt\]"):
        place.store.mutate("k", version, Put("1"))
    assert algorithms(place) == ["CRC32C"]
    assert place.store.mutate("k", version, Put("1", attributes=Attributes("text/plain"))).status == "applied"


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize("is_aws", [False, True])
def test_crc64nvme_is_left_for_aws_to_compute(place, without_crt, is_aws, in_parts):
    version = place.put("k", b"123456789", ChecksumCRC64NVME=CRC64NVME)
    place.store.driver.transport.is_aws = is_aws
    if in_parts:
        send_in_parts(place.store)
    place.store.mutate("k", version, Put("1")).raise_unless_applied()
    (upload,) = place.sent(is_part if in_parts else is_put)
    assert ("content-md5" in upload.headers, algorithms(place)) == ((True, []) if is_aws else (False, ["CRC32"]))
