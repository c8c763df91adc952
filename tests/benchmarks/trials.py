"""Repeated runs of `ifmatch vet`: no false fail, no false pass, and how long a run takes.

`python -m tests.benchmarks.trials NAME...` takes only the named servers of docs/servers.md.
"""

import statistics
import sys
from collections import Counter

from .. import matrix

RUNS = 20
RIGHT = ["SQLite", "Files", "PostgreSQL", "The guide's ledger", "Kubernetes"]
RIGHT += ["SeaweedFS", "GCS test server", "Azurite", "Reference app"]
WRONG = ["Apache"]


def run(*names):
    places, surprises = {name: place for name, _, place in matrix.servers()}, []
    for name in names or RIGHT + WRONG:
        reports = []
        with places[name] as site:
            for _ in range(RUNS):
                reports.append(report := matrix.vet(site)[0])
                if report["left_behind"] or report["verdict"] != ("fail" if name in WRONG else "pass"):
                    surprises.append(name)
                    explain(name, report)
        verdicts = dict(Counter(report["verdict"] for report in reports))
        seconds = [report["seconds"] for report in reports]
        print(
            f"{name}: {verdicts}, median {statistics.median(seconds):.0f} s, at most {max(seconds):.0f} s", flush=True
        )
    assert not surprises


def explain(name, report):
    print(f"{name}: {report['verdict']}, with {len(report['left_behind'])} resources left behind", flush=True)
    for check in report["checks"]:
        if check["status"] in ("fail", "inconclusive"):
            print(f"  {check['id']}: {check['status']}. {check['evidence']}", flush=True)


if __name__ == "__main__":
    run(*sys.argv[1:])
