"""The real `bd`, on a private MariaDB that stands in for its Dolt server.

A test module uses it with `from tests.support.bd import bd_repo, bd_server  # noqa: F401`,
unless `tests/conftest.py` already does.
"""

import itertools
import json
import os
import selectors
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.repo import Repo
from tests.support.waiting import wait_for

_DOLT_TABLES = """
CREATE TABLE dolt_ignore (pattern VARCHAR(255) PRIMARY KEY, ignored BOOL);
CREATE TABLE dolt_status (table_name TEXT, staged BOOL, status TEXT);
CREATE TABLE dolt_remotes (name TEXT, url TEXT);
"""
_database_numbers = itertools.count(1)


class BdRepo(Repo):
    """A repository whose beads the real bd owns. Their ids start with `app-`."""

    def bd(self, *args, check=True):
        done = subprocess.run(
            ["bd", *args],
            executable=tools.require("bd"),
            cwd=self.path,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stderr + done.stdout
        return done.stdout.strip()

    def bd_json(self, *args):
        answer = json.loads(self.bd("--json", *args))
        return answer.get("data", answer) if isinstance(answer, dict) else answer

    def create_bead(self, title, *options):
        """Run `bd create`, and return the new id."""
        return self.bd("create", "--silent", f"--title={title}", *options).split()[-1]


@dataclass
class BdServer:
    port: int
    socket_path: Path

    def new_database(self):
        name = f"beads{next(_database_numbers)}"
        sql = f"CREATE DATABASE {name} CHARACTER SET utf8mb4; USE {name}; {_DOLT_TABLES}"
        client = [tools.require("mariadb"), "--no-defaults", f"--socket={self.socket_path}"]
        subprocess.run([*client, "--user=root", "--execute", sql], check=True)
        return name


class _Relay(socketserver.BaseRequestHandler):
    """Passes bytes both ways, and turns Dolt's version-control calls into statements that pass."""

    def handle(self):
        with socket.socket(socket.AF_UNIX) as database, selectors.DefaultSelector() as selector:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):
                database.connect(str(self.server.socket_path))
                selector.register(self.request, selectors.EVENT_READ, database)
                selector.register(database, selectors.EVENT_READ, self.request)
                while True:
                    for key, _ in selector.select():
                        if not (data := key.fileobj.recv(1 << 20)):
                            return
                        for call in (b"CALL DOLT_ADD(", b"CALL DOLT_COMMIT("):
                            data = data.replace(call, b"DO CONCAT(".ljust(len(call)))
                        key.data.sendall(data)


@contextmanager
def _mariadb(folder):
    (folder / "data").mkdir()
    socket_path = folder / "socket"
    options = [f"--datadir={folder / 'data'}", f"--socket={socket_path}", f"--tmpdir={folder}"]
    options += ["--skip-networking", "--skip-grant-tables", "--innodb-log-file-size=8M"]
    options += ["--innodb-buffer-pool-size=32M", "--innodb-flush-log-at-trx-commit=0"]
    options += ["--innodb-file-per-table=0", "--skip-sync-frm", "--debug-no-sync"]
    options += ["--user=root"] if os.getuid() == 0 else []
    with (folder / "log").open("w") as log:
        command = [tools.require("mariadbd"), "--no-defaults", *options]
        server = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        wait_for(lambda: socket_path.exists() or server.poll() is not None, "MariaDB")
        assert server.poll() is None, (folder / "log").read_text()
        yield socket_path
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def bd_server():
    tools.require("bd")
    with (
        tempfile.TemporaryDirectory(prefix="gemba-bd-") as folder,
        _mariadb(Path(folder)) as socket_path,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as relay,
    ):
        relay.daemon_threads = True
        relay.socket_path = socket_path
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield BdServer(relay.server_address[1], socket_path)
        relay.shutdown()


@pytest.fixture
def bd_repo(bd_server, tmp_path):
    repo = BdRepo.create(tmp_path / "bd-app")
    # A folder with bd alone, so that no other program from its installation is picked up.
    (tmp_path / "bd-bin").mkdir()
    (tmp_path / "bd-bin/bd").symlink_to(tools.require("bd"))
    repo.env = {
        "PATH": os.pathsep.join([str(tmp_path / "bd-bin"), os.environ["PATH"]]),
        "BEADS_DOLT_SERVER_PORT": str(bd_server.port),
        "BEADS_DOLT_AUTO_START": "0",
    }
    server = ["--server-host=127.0.0.1", f"--server-port={bd_server.port}"]
    database = f"--database={bd_server.new_database()}"
    repo.bd("init", "--quiet", "--skip-hooks", "--skip-agents", "--prefix=app", database, *server)
    return repo
