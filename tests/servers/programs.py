"""Finds the server programs that tests run, and fetches those that conda-forge or npm has into a cache folder."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ..progress import doing

CACHE = Path(os.environ.get("IFMATCH_TEST_CACHE") or Path.home() / ".cache" / "ifmatch-tests")

CONDA_PACKAGES = {
    "minio": "minio-server=2025.01.20",
    "weed": "seaweedfs=4.18",
    "garage": "garage=2.2",
    "couchdb": "couchdb=3.3",
    "etcd": "etcd",
    "postgres": "postgresql=18",
    "kube-apiserver": "kubernetes-server=1.34",
    "kubectl": "kubernetes-client=1.34",
}
AZURITE = "azurite@3.35.0"


def unavailable(reason):
    """Skip the test, or fail it in CI, where every server must be there."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def conda_program(name):
    # PostgreSQL refuses to run as root, and no other user can read root's home.
    prefix = (Path("/var/cache/ifmatch-tests") if name == "postgres" and os.getuid() == 0 else CACHE) / name
    program, complete = prefix / "bin" / name, prefix / ".complete"
    command = ["micromamba", "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
    command.append(CONDA_PACKAGES[name])
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            if not shutil.which("micromamba"):
                unavailable(f"{name} is missing. Install micromamba, and the tests will run: {' '.join(command)}")
            with doing(f"fetching {CONDA_PACKAGES[name]} from conda-forge into {prefix}, once"):
                done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode or not program.exists():
                unavailable(f"{name} is missing, and `{' '.join(command)}` failed: {done.stderr[-500:]}")
            complete.touch()
    return str(program)


def npm_package(package):
    """The folder whose node_modules has the package."""
    folder = CACHE / package.replace("/", "-").lstrip("@")
    folder.mkdir(parents=True, exist_ok=True)
    if not (shutil.which("node") and shutil.which("npm")):
        unavailable(f"{package} needs Node.js 20 or later, and npm.")
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock", "--ignore-scripts"]
            command = ["npm", "install", *quiet, "--prefix", str(folder), package]
            with doing(f"fetching {package} from npm into {folder}, once"):
                done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                unavailable(f"`{' '.join(command)}` failed: {done.stderr[-500:]}")
            (folder / ".complete").touch()
    return folder


def debian_program(name, package):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if not found:
        unavailable(f"{name} is missing. Get it with: apt-get install {package}")
    return found


if __name__ == "__main__":
    for each in CONDA_PACKAGES:
        print(conda_program(each), flush=True)
    print(npm_package(AZURITE))
