"""A real PostgreSQL server on loopback."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import tools
from tests.support.waiting import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def postgres():
    """Yields the address of its one database, for asyncpg."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    programs = (debian[-1] if debian else Path(tools.require("postgres"))).parent
    # It refuses to run as root, and another user cannot enter pytest's folders.
    folder, port, password = Path(tempfile.mkdtemp(dir="/tmp")), free_port(), secrets.token_hex()
    (folder / "password").write_text(password)
    how = {"cwd": folder, "stdout": subprocess.DEVNULL}
    if os.getuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    login = ["--username=prefect", "--pwfile=password", "--auth=scram-sha-256"]
    where = ["-h", "127.0.0.1", "-p", str(port)]
    try:
        initdb = [programs / "initdb", "-D", "data", "--no-sync", "--encoding=UTF8", *login]
        subprocess.run(initdb, check=True, **how)
        command = [programs / "postgres", "-D", "data", "-F", "-k", "", *where]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **how) as server:
            try:
                ready = [programs / "pg_isready", *where, "-U", "prefect", "-d", "postgres"]
                wait_for(lambda: subprocess.run(ready, **how).returncode == 0, "PostgreSQL")
                yield f"postgresql+asyncpg://prefect:{password}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)
    finally:
        shutil.rmtree(folder)
