import contextlib

import pytest

from ..servers.backends import FIXTURES, SITES, relay_to
from .commands import Shell


@pytest.fixture
def shell_on(request, tmp_path):
    with contextlib.ExitStack() as stack:

        def shell_on(backend, fixture=None):
            server = request.getfixturevalue(fixture or FIXTURES[backend]) if backend in FIXTURES else None
            return Shell(stack.enter_context(SITES[backend](server)), tmp_path)

        yield shell_on


@pytest.fixture
def shell(shell_on):
    return shell_on("sqlite")


@pytest.fixture
def files(shell_on):
    return shell_on("files")


@pytest.fixture
def relayed(shell_on, http_app, tmp_path):
    """A shell whose commands reach an HTTP server through a relay. To the commands it has no receipts."""
    direct = shell_on("http")
    with relay_to(http_app, direct.site) as relay:
        shell = Shell(direct.site.behind(relay), tmp_path)
        shell.url = shell.env["URL"] = shell.url + "?trust=all"
        yield shell, relay
