"""A long test, and a long step inside one, are named while they last."""

import os
import subprocess
import sys

from .pages import ROOT

SLOW = """
import os
from tests import progress
from tests.waiting import until

progress.QUIET_SECONDS = 0.05

def test_slow():
    until(lambda: os.path.exists("running"))
    with progress.doing("fetching a server"):
        until(lambda: os.path.exists("fetching"))
"""


def test_a_run_says_what_it_waits_for(tmp_path):
    (tmp_path / "test_slow.py").write_text(SLOW)
    command = [sys.executable, "-m", "pytest", "-p", "tests.progress"]
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if line.startswith(("  running test_slow.py::test_slow (", "  fetching a server (")):
                (tmp_path / line.split()[0]).touch()
    assert process.returncode == 0
