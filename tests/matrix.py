"""Vets every server that the tests start, and writes docs/servers.md and docs/vet.svg: `python -m tests.matrix`."""

import contextlib
import io
import json
import platform
import re
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from ifmatch_conformance.reports.report import FITNESS_WORDS

from .conformance import mutation
from .conformance.commands import spawn
from .pages import ROOT
from .servers import azure_fixtures as azure
from .servers import gcs_fixtures as gcs
from .servers import http_fixtures as http
from .servers import kubernetes_fixtures as kubernetes
from .servers import s3_fixtures as s3
from .servers.backends import files_site
from .servers.postgres_fixtures import postgres_database, postgres_server, postgres_site
from .servers.programs import AZURITE, conda_program
from .servers.sites import Site

PICTURED = "MinIO"

PAGE = """\
# Servers

This is what [`ifmatch vet`](vetting.md) found on {date}, in one default run on each server that the tests start.
Each ran as one node on loopback. No cloud account was used, so Amazon S3, Google Cloud Storage and Azure themselves
are not here. `python -m tests.matrix` writes this page, and prints how long each run took.

## Verdicts

{verdicts}

[Verdicts by use](vetting.md#verdicts-by-use) says what each use needs.

- The GCS test server is this project's own. "Paced" allows one write a second to a name, as Google does.
- The guide's ledger is [the example connector](writing-a-connector.md#a-ledger), on PostgreSQL.
- "nginx + app" is nginx compressing in front of the reference app. nginx and Apache alone are WebDAV stores.
- Radicale is vetted with an iCalendar event as the sample.

## Failed checks

The last column counts further failures that follow from the listed [checks](checks.md). Races are sampled, so a server
that rarely loses one can pass in one run and fail in the next.

{failures}

## Also seen

Ceph RGW 16.2.15, run by hand on one node, refuses the quoted ETag that it serves. It fails `validator-accepted`, so the
checks that need an update are inconclusive. It also fails `stale-delete`, `copy-stale-update` and the three
`multipart-*` checks. It passes `create-existing`, `race-create` and `read-after-write`.

SeaweedFS 4.18 takes a backslash in a key for a slash, so two such names are one object. It also turns the object `a`
into a folder once `a/b` is written, and then answers 500 to a write of `a`. Both were reproduced with plain boto3.
A default run tries neither name, and `--thorough` tries the first.
"""


@contextlib.contextmanager
def place(start, site):
    with start() as server, site(server) as found:
        yield found


@contextlib.contextmanager
def nginx_before_the_app():
    with http.reference_app() as app, http.nginx_gzip(app) as proxy:
        yield proxy


@contextlib.contextmanager
def ledger_site(server):
    with mutation.installed(mutation.NO_BUG) as folder, postgres_database(server) as database:
        yield Site(f"pgledger://{database}", {"PYTHONPATH": folder})


def packaged_version(program, package):
    """From conda's record, as Garage itself tells only a commit."""
    [record] = Path(conda_program(program)).parents[1].glob(f"conda-meta/{package}-[0-9]*.json")
    return json.loads(record.read_text(encoding="utf-8"))["version"]


def servers():
    """Each one's name, its version where it does not tell its clients, and its place, not yet started."""
    yield "SQLite", None, contextlib.nullcontext(Site("sqlite://"))
    yield "Files", platform.system(), files_site(None)
    yield "PostgreSQL", None, place(postgres_server, postgres_site)
    yield "The guide's ledger", packaged_version("postgres", "postgresql"), place(postgres_server, ledger_site)
    yield "Kubernetes", None, place(kubernetes.kubernetes_server, kubernetes.kubernetes_site)
    yield "SeaweedFS", packaged_version("weed", "seaweedfs"), place(s3.seaweedfs_server, s3.s3_site)
    yield "MinIO", packaged_version("minio", "minio-server"), place(s3.minio_server, s3.s3_site)
    yield "moto", version("moto"), place(s3.moto_server, s3.s3_site)
    yield "Garage", packaged_version("garage", "garage"), place(s3.garage_server, s3.s3_site)
    yield "GCS test server", version("ifmatch"), place(gcs.gcs_test_server, gcs.gcs_site)
    yield "GCS test server, paced", version("ifmatch"), place(partial(gcs.gcs_test_server, 1), gcs.gcs_site)
    yield "gcp-storage-emulator", version("gcp-storage-emulator"), place(gcs.gcs_emulator_server, gcs.gcs_site)
    yield "Azurite", AZURITE.partition("@")[2], place(azure.azurite_server, azure.azure_site)
    yield "Reference app", version("ifmatch"), place(http.reference_app, http.http_site)
    yield "nginx + app", None, place(nginx_before_the_app, http.http_site)
    yield "nginx", None, place(http.nginx_dav, http.http_site)
    yield "Apache", None, place(http.apache_dav, http.http_site)
    yield "CouchDB", None, place(http.couchdb, http.http_site)
    yield "Radicale", version("radicale"), place(http.radicale, http.http_site)


def vet(site):
    """The JSON report of a real run of the command, and what it showed in a terminal."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        env = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "FORCE_COLOR": "1", "TERM": "xterm"}
        options, given = dict(site.options), []
        if sample := options.pop("sample", None):
            Path(folder, "sample").write_text(sample, encoding="utf-8", newline="")
            given.append(f"--sample={folder}/sample")
        for number, (name, value) in enumerate(options.pop("headers", {}).items()):
            env[f"HEADER_{number}"] = value
            given.append(f"--header={name}=HEADER_{number}")
        given += [f"--option={name}={json.dumps(value)}" for name, value in options.items()]
        shown, errors = spawn("vet", site.url, *given, "--json", path, env=env | site.env).communicate()
        if not path.exists():
            sys.exit(errors)
        return json.loads(path.read_text(encoding="utf-8")), shown


def table(head, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [head, ["---"] * len(head), *rows])


def verdicts_table(reports):
    uses = [use["title"].partition(" (")[0] for use in next(iter(reports.values()))["uses"]]
    rows = [
        [
            name,
            report["server"].get("version", ""),
            report["url"].partition(":")[0],
            "**fail**" if report["verdict"] == "fail" else report["verdict"],
            *(FITNESS_WORDS[use["status"]].replace("unfit", "**unfit**") for use in report["uses"]),
        ]
        for name, report in reports.items()
    ]
    return table(["Server", "Version", "Connector", "Verdict", *uses], rows)


def failures_table(reports):
    rows = []
    for name, report in reports.items():
        if failed := [check for check in report["checks"] if check["status"] == "fail"]:
            causes = [f"`{check['id']}`" for check in failed if not check["caused_by"]]
            rows.append([name, ", ".join(causes), str(len(failed) - len(causes))])
    return table(["Server", "Fails", "More"], rows)


def page(reports):
    date = next(iter(reports.values()))["started"][:10]
    return PAGE.format(date=date, verdicts=verdicts_table(reports), failures=failures_table(reports))


def picture(command, shown):
    colours = ["1b1f27", "ff7b72", "56d364", "e3b341", "79c0ff", "d2a8ff", "76e3ea", "e6edf3"]
    palette = [tuple(bytes.fromhex(each)) for each in colours]
    console = Console(file=io.StringIO(), record=True, width=80)
    console.print(Text.assemble(("$ ", "dim"), (command, "bold")), Text.from_ansi(shown.rstrip()), sep="\n")
    svg = console.export_svg(title="", theme=TerminalTheme(palette[0], palette[-1], palette), unique_id="vet")
    # The picture loads no font, so that it looks the same wherever it is shown.
    return re.sub(r"(?s)@font-face \{.*?\}\s*", "", svg)


def main():
    reports = {}
    for name, known_version, start in servers():
        with start as site:
            reports[name], shown = vet(site)
        if known_version:
            reports[name]["server"]["version"] = known_version
        if name == PICTURED:
            (ROOT / "docs/vet.svg").write_text(picture(f"ifmatch vet {site.url}", shown), encoding="utf-8")
        print(f"{name}: {reports[name]['verdict']} in {reports[name]['seconds']:.0f} s", flush=True)
    (ROOT / "docs/servers.md").write_text(page(reports), encoding="utf-8")


if __name__ == "__main__":
    main()
