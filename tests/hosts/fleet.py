"""Hosts on loopback: each has its own settings, `GEMBA_HOME`, clone and stock Prefect worker."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import psutil
import yaml

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.ledger.sessions import all_sessions, live_sessions_everywhere
from tests.support import tools
from tests.support.postgres import free_port
from tests.support.repo import GEMBA, Repo
from tests.support.service import Service
from tests.support.sessions import force
from tests.support.waiting import wait_for

PREFECT = str(Path(sys.executable).with_name("prefect"))
AUTH = "gemba:made-up"
# Like a protected branch, but for every ref.
NO_FORCE = """#!/bin/sh
while read old new ref; do
    case $old in *[!0]*) git merge-base --is-ancestor $old $new || exit 1 ;; esac
done
"""


def make_remote(repo, path):
    repo.git("clone", "-q", "--bare", repo.path, path)
    (path / "hooks").mkdir(exist_ok=True)
    (path / "hooks/pre-receive").write_text(NO_FORCE)
    (path / "hooks/pre-receive").chmod(0o755)
    repo.git("remote", "add", "origin", path)
    return Repo(path)


def clone_of(remote, path):
    remote.git("clone", "-q", remote.path, path)
    return Repo(path.resolve())


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


@contextmanager
def prefect_server(folder, database):
    """With the command and the settings of the Compose file. Yields its process and address."""
    compose = yaml.safe_load((tools.CHECKOUT / "deployments/compose.yaml").read_text())
    server, port = compose["services"]["server"], free_port()
    given = {"GEMBA_PREFECT__AUTH": AUTH, "GEMBA_URL": f"http://127.0.0.1:{port}"}
    variables = {
        name: re.sub(r"\$\{(\w+).*?\}", lambda found: given.get(found[1], ""), value)
        for name, value in server["environment"].items()
    }
    variables |= {
        "PREFECT_HOME": str(folder / "prefect"),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    here = {"prefect": PREFECT, "0.0.0.0": "127.0.0.1", "4200": str(port)}
    command = [here.get(word, word) for word in server["command"]]
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log
        )

    def answers():
        assert process.poll() is None, (folder / "server.log").read_text()
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/api/health"):
            return True

    try:
        wait_for(answers, "the Prefect server", timeout=240)
        yield process, f"http://127.0.0.1:{port}/api"
    finally:
        kill_tree(process)


class Host:
    def __init__(self, name, folder, api_url):
        self.name, self.folder, self.api_url = name, folder / name, api_url
        (self.folder / "gemba").mkdir(parents=True)
        server = {"GEMBA_PREFECT__API_URL": api_url, "GEMBA_PREFECT__AUTH": AUTH}
        self.service = Service(self.folder / "state", XDG_CONFIG_HOME=str(self.folder), **server)
        self.worker = None
        self.share()

    def share(self, *repos, lease_seconds=600):
        (self.folder / "gemba/config.toml").write_text(
            '[prefect]\nwork_pool = "gemba"\n'
            f'[host]\nname = "{self.name}"\nlease_seconds = {lease_seconds}\n'
            f"projects = {json.dumps([str(repo.path) for repo in repos])}\n"
        )

    def join(self):
        self._start_worker([GEMBA, "worker"], {})

    def join_by_hand(self):
        """With Prefect's own commands, as the head of prefect.yaml says."""
        variables = {
            "PREFECT_HOME": str(self.folder / "prefect"),
            "PREFECT_API_URL": self.api_url,
            "PREFECT_API_AUTH_STRING": AUTH,
            "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
            "GEMBA_HOST__NAME": self.name,
            "GEMBA_PREFECT__WORK_POOL": "gemba",
        }
        manifest = tools.CHECKOUT / "deployments/prefect.yaml"
        deploy = [PREFECT, "--no-prompt", "deploy", "--all", "--prefect-file", manifest]
        environment = os.environ | self.service.env | variables
        done = subprocess.run(deploy, cwd=self.folder, env=environment, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        start = [PREFECT, "worker", "start", "--pool", "gemba", "--work-queue", self.name]
        self._start_worker(start, variables)

    def await_worker(self):
        def started():
            assert self.worker.poll() is None, self.log()
            return "started!" in self.log()

        wait_for(started, self.log, timeout=240)

    def log(self):
        return (self.folder / "worker.log").read_text()

    def kill_worker(self):
        """And its runs. The agents, in tmux, are no children of theirs."""
        kill_tree(self.worker)
        self.worker = None

    def sessions(self, repo):
        with self.service.at_home():
            return all_sessions(repo.project)

    def await_session(self, repo, bead, state):
        """The bead's first session here, once it is in that state."""

        def found():
            first = next((each for each in self.sessions(repo) if each.bead == bead), None)
            return first if first and first.state == state else None

        return wait_for(found, lambda: f"{bead} to be {state}:\n{self.log()[-3000:]}")

    def close(self):
        if self.worker:
            self.kill_worker()
        with self.service.at_home():
            for session in live_sessions_everywhere():
                backend_of(session).stop(session)
                force(session, ended_at=0.1)  # Its guard then leaves.
        self.service.close()

    def _start_worker(self, command, variables):
        variables = os.environ | self.service.env | variables
        variables |= {"PREFECT_WORKER_QUERY_SECONDS": "1", "PYTHONUNBUFFERED": "1"}
        with (self.folder / "worker.log").open("w") as log:
            self.worker = subprocess.Popen(
                command, cwd=self.folder, env=variables, stdout=log, stderr=log
            )
