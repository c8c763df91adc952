"""Runs the real `ifmatch` command, and the commands that it prints."""

import os
import pty
import re
import shlex
import subprocess
import sys
import tty
from contextlib import suppress
from pathlib import Path

import ifmatch
from ifmatch import ABSENT, Put

from ..servers.backends import open_site

PROGRAM = [str(Path(sys.executable).with_name("ifmatch"))]
# A test run that was started in the background ignores SIGINT, and so would its children.
HEEDING = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


def program_after(statement):
    return [sys.executable, "-c", f"{statement}\nfrom ifmatch._shell import main; main()"]


class Shell:
    """A user's shell in a folder of its own, with one store."""

    def __init__(self, site, folder):
        self.site, self.url, self.folder = site, site.url, folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir(exist_ok=True)
        inherited = {name: value for name, value in os.environ.items() if name not in ("VISUAL", "EDITOR")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = inherited | site.env | {"URL": site.url, "TMPDIR": str(self.temporary), "PATH": path}

    def start(self, verb, *arguments, env=None, before=None, **options):
        command = [*(program_after(before) if before else PROGRAM), verb, self.url, *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.env | (env or {}), **pipes | options)

    def __call__(self, verb, *arguments, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        return finished(self.start(verb, *arguments, **options), input)

    def sh(self, script):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return finished(subprocess.Popen(["bash", "-c", script], cwd=self.folder, env=self.env, **pipes))

    def on_terminal(self, verb, *arguments):
        ours, theirs = pty.openpty()
        tty.setraw(theirs)
        assert self(verb, *arguments, stdout=theirs).returncode == 0
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        return shown

    def editor(self, *, saves=None, meanwhile=None, then=""):
        """The environment for an editor that saves these bytes, while another writer stores those."""
        steps = ['cp "$1" shown']
        if meanwhile is not None:
            (self.folder / "meanwhile").write_bytes(meanwhile[1])
            version = self.read(meanwhile[0]).version
            steps.append(f'ifmatch put "$URL" {shlex.quote(meanwhile[0])} meanwhile --if-version {version} >/dev/null')
        if saves is not None:
            (self.folder / "typed").write_bytes(saves)
            steps.append('cat typed > "$1"')
        script = self.folder / "my editor"
        script.write_text("\n".join(["#!/bin/sh -e", *steps, then, ""]))
        script.chmod(0o700)
        return {"EDITOR": str(script)}

    def create(self, name, body, **options):
        with self.open() as store:
            return store.mutate(name, ABSENT, Put(body, **options)).raise_unless_applied().new_version

    def read(self, name) -> ifmatch.Snapshot | None:
        with self.open() as store:
            return store.read(name)

    def open(self):
        return open_site(self.site)


def finished(process, input=None):
    """`stdout` is bytes, and `stderr` text."""
    stdout, stderr = process.communicate(input, timeout=120)
    done = subprocess.CompletedProcess(process.args, process.returncode, stdout, (stderr or b"").decode())
    assert "Traceback" not in done.stderr
    return done


def next_steps(done):
    return re.findall(r"(?m)^  (\S.*)", done.stderr)


def kept(done):
    return Path(re.search(r"Your text is kept in (.*)", done.stderr)[1]).read_bytes()


def marked_file(done):
    return Path(re.search(r"between conflict markers, is in (.*)", done.stderr)[1])


def resolved(marked, side):
    """As an editor's "accept" does: 1 is your side of each block, 2 the original and 3 theirs."""
    return re.sub(r"(?ms)^<{7} .*?\n(.*?)^\|{7} .*?\n(.*?)^={7}\r?\n(.*?)^>{7} .*?\n", rf"\{side}", marked)
