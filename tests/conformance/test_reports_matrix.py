import json
from xml.etree import ElementTree

from .. import matrix
from ..servers.http_fixtures import http_site
from .commands import ifmatch


def test_the_matrix_puts_each_result_under_its_server(http_nginx):
    with http_site(http_nginx) as site:
        runs = {"SQLite": ("sqlite://", "stale-update,aba"), "nginx": (site.url, "stale-update,lost-update")}
        found = {name: ifmatch("vet", url, "--only", ids, "--json", "-") for name, (url, ids) in runs.items()}
    lines = matrix.page({name: json.loads(result.stdout) for name, result in found.items()}).splitlines()
    assert "| nginx | `stale-update` | 1 |" in lines
    assert [line.split(" | ")[3] for line in lines if line.startswith("| SQLite |")] == ["pass"]
    assert any(line.startswith(f"| nginx | {http_nginx.version} | http | **fail** |") for line in lines)


def test_the_picture_holds_the_output_and_loads_nothing():
    svg = matrix.picture("ifmatch vet", "\x1b[31mFAIL\x1b[0m <b>")
    assert "FAIL <b>" in " ".join("".join(ElementTree.fromstring(svg).itertext()).split())
    assert "url(" not in svg.replace("url(#", "")
