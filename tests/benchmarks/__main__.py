"""`python -m tests.benchmarks [NAME ...]` runs the named benchmarks, or all. A ratio above 1 is in ifmatch's favour."""

import importlib
import os
import platform
import sys

NAMES = [
    "contention",
    "probe",
    "sqlite",
    "postgres",
    "kubernetes",
    "files",
    "azure",
    "footprint",
    "shell",
    "calls",
    "routes",
    "gate",
    "proxy",
    "mcp_calls",
    "soak",
    "leases",
    "trials",
]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: {' '.join(NAMES)}")
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or NAMES:
        module = importlib.import_module(f"{__package__}.{name}")
        print(f"\n{module.__doc__.splitlines()[0]}", flush=True)
        module.run()
