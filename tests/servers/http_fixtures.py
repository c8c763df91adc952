"""HTTP servers: the reference app, alone and behind nginx; nginx and Apache as WebDAV stores; CouchDB; Radicale."""

import base64
import contextlib
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from importlib.metadata import version
from pathlib import Path

import pytest

from .processes import free_port, running
from .programs import conda_program, debian_program
from .sites import Site

LEDGER_SECONDS = 24 * 3600

_NGINX = """
daemon off;
worker_processes 2;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_max_body_size 0;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server { listen 127.0.0.1:%d; location / { %s } }
}
"""
_NGINX_DAV = "root files; dav_methods PUT DELETE; create_full_put_path on;"
_NGINX_GZIP = "proxy_pass %s; proxy_http_version 1.1; gzip on; gzip_types *; gzip_min_length 1; gzip_proxied any;"

_APACHE = """
ServerName localhost
Listen 127.0.0.1:{port}
PidFile apache.pid
DefaultRuntimeDir .
ErrorLog apache2.log
LoadModule mpm_event_module {modules}/mod_mpm_event.so
LoadModule authz_core_module {modules}/mod_authz_core.so
LoadModule dav_module {modules}/mod_dav.so
LoadModule dav_fs_module {modules}/mod_dav_fs.so
LoadModule deflate_module {modules}/mod_deflate.so
LoadModule mime_module {modules}/mod_mime.so
TypesConfig /dev/null
AddEncoding gzip .packed
User nobody
Group nogroup
DocumentRoot {folder}/files
DavLockDB {folder}/locks/db
<Directory {folder}/files>
    Dav On
    SetOutputFilter DEFLATE
</Directory>
"""

_COUCHDB = """
[couchdb]
single_node = true
database_dir = {folder}/data
view_index_dir = {folder}/data
[cluster]
q = 1
[chttpd]
bind_address = 127.0.0.1
port = {port}
[admins]
admin = dummy-password
[log]
writer = stderr
level = error
"""
# With no -name, Erlang starts no epmd, which would listen on every interface. The rest keeps an idle server quiet.
_ERLANG = "-kernel error_logger silent +Bd -noinput +sbwt none +sbwtdcpu none +sbwtdio none"
_COUCHDB_ADMIN = {"Authorization": "Basic " + base64.b64encode(b"admin:dummy-password").decode()}

EVENT = (
    "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//ifmatch//tests//EN\r\nBEGIN:VEVENT\r\nUID:{name}\r\n"
    "DTSTAMP:20200101T000000Z\r\nDTSTART:20200101T000000Z\r\nSUMMARY:{marker}\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"
)
"""A sample for Radicale, which wants each resource to have a UID of its own."""


@dataclasses.dataclass(frozen=True)
class HTTPServer:
    name: str
    version: str
    origin: str
    path: str = "/"
    options: dict = dataclasses.field(default_factory=dict)
    """For `ifmatch.open`."""
    files: Path | None = None
    """Where a WebDAV server keeps its resources."""
    makes_folder: str | None = None
    """The method that makes a folder, on a server that needs one."""

    @property
    def url(self):
        return self.origin + self.path


@contextlib.contextmanager
def reference_app(database=None):
    """Under uvicorn, mounted at /store/, on SQLite. Apps that are given one `database` are nodes of one store."""
    with tempfile.TemporaryDirectory(prefix="ifmatch-app-") as folder:
        port = free_port()
        options = {"idempotency_seconds": LEDGER_SECONDS}
        server = HTTPServer("reference app", version("ifmatch"), f"http://127.0.0.1:{port}", "/store/", options)
        command = [sys.executable, "-m", "tests.servers.http_app", port, f"sqlite:///{database or 'store.db'}"]
        path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        with running(command, folder, ready=lambda: _ask("GET", server.url), env={"PYTHONPATH": os.pathsep.join(path)}):
            yield server


@contextlib.contextmanager
def nginx_dav():
    with _nginx(_NGINX_DAV, _write_and_read) as server:
        yield server


@contextlib.contextmanager
def nginx_gzip(app):
    """In front of a running `reference_app`."""
    with _nginx(_NGINX_GZIP % app.origin, lambda origin: _ask("GET", origin + app.path)) as proxy:
        yield dataclasses.replace(proxy, name="nginx with gzip", path=app.path, options=app.options, files=None)


@contextlib.contextmanager
def apache_dav():
    program, port = debian_program("apache2", "apache2-bin"), free_port()
    origin = f"http://127.0.0.1:{port}"
    with _shared_folder() as folder:
        (folder / "apache.conf").write_text(
            _APACHE.format(port=port, folder=folder, modules="/usr/lib/apache2/modules")
        )
        command = [program, "-d", folder, "-f", "apache.conf", "-DFOREGROUND"]
        with running(command, folder, ready=lambda: _write_and_read(origin)) as process:
            yield HTTPServer("Apache", _version(program), origin, files=folder / "files")
            # Killed, it would leave its semaphores behind.
            process.terminate()
            process.wait()


@contextlib.contextmanager
def couchdb():
    """A site on it is a database."""
    program, port = Path(conda_program("couchdb")), free_port()
    origin = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory(prefix="ifmatch-couchdb-") as folder:
        Path(folder, "local.ini").write_text(_COUCHDB.format(folder=folder, port=port))
        Path(folder, "vm.args").write_text(_ERLANG)
        defaults = program.resolve().parents[1] / "etc" / "default.ini"
        env = {"COUCHDB_INI_FILES": f"{defaults} {folder}/local.ini", "COUCHDB_ARGS_FILE": f"{folder}/vm.args"}
        ready = lambda: _ask("GET", f"{origin}/_users", headers=_COUCHDB_ADMIN)  # noqa: E731
        with running([program], folder, ready=ready, env=env | {"HOME": folder}):
            release = json.loads(_ask("GET", origin))["version"]
            yield HTTPServer("CouchDB", release, origin, options={"headers": _COUCHDB_ADMIN}, makes_folder="PUT")


@contextlib.contextmanager
def radicale():
    """A site on it is a calendar."""
    port = free_port()
    origin, options = f"http://127.0.0.1:{port}", {"sample": EVENT, "sample_type": "text/calendar"}
    with tempfile.TemporaryDirectory(prefix="ifmatch-radicale-") as folder:
        command = [sys.executable, "-m", "radicale", "--config", "", "--server-hosts", f"127.0.0.1:{port}"]
        command += ["--auth-type", "none", "--storage-filesystem-folder", folder, "--logging-level", "error"]
        with running(command, folder, ready=lambda: _ask("MKCOL", f"{origin}/tests/")):
            yield HTTPServer("Radicale", version("radicale"), origin, "/tests/", options, makes_folder="MKCALENDAR")


@contextlib.contextmanager
def http_site(server):
    """An empty folder on any of these servers."""
    name = f"site-{uuid.uuid4().hex}"
    if server.files:
        (server.files / name).mkdir()
        (server.files / name).chmod(0o777)
    if server.makes_folder:
        _ask(server.makes_folder, f"{server.url}{name}/", headers=server.options.get("headers"))

    def at(origin):
        return Site(f"{origin}{server.path}{name}/", options=dict(server.options), upstream=server.origin)

    yield dataclasses.replace(at(server.origin), behind=lambda relay: at(relay.url))


@contextlib.contextmanager
def _nginx(location, ready):
    program, port = debian_program("nginx", "nginx-light"), free_port()
    origin = f"http://127.0.0.1:{port}"
    with _shared_folder() as folder:
        (folder / "nginx.conf").write_text(_NGINX % (port, location))
        with running([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder, ready=lambda: ready(origin)):
            yield HTTPServer("nginx", _version(program), origin, files=folder / "files")


@contextlib.contextmanager
def _shared_folder():
    """Started by root, both servers do their work as another user."""
    with tempfile.TemporaryDirectory(prefix="ifmatch-dav-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        for each in ("files", "locks"):
            (folder / each).mkdir()
            (folder / each).chmod(0o777)
        yield folder


def _version(program):
    done = subprocess.run([program, "-v"], capture_output=True, text=True)
    return re.search(r"/([\d.]+)", done.stdout + done.stderr)[1]


def _write_and_read(origin):
    for method, body in (("PUT", b"ready"), ("GET", None), ("DELETE", None)):
        _ask(method, f"{origin}/ready", body)


def _ask(method, url, body=None, headers=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=30) as reply:
        return reply.read()


@pytest.fixture(scope="session")
def http_app():
    with reference_app() as server:
        yield server


@pytest.fixture(scope="session")
def http_nginx():
    with nginx_dav() as server:
        yield server


@pytest.fixture(scope="session")
def http_apache():
    with apache_dav() as server:
        yield server


@pytest.fixture(scope="session")
def http_nginx_gzip(http_app):
    with nginx_gzip(http_app) as server:
        yield server


@pytest.fixture(scope="session")
def http_couchdb():
    with couchdb() as server:
        yield server


@pytest.fixture(scope="session")
def http_radicale():
    with radicale() as server:
        yield server
