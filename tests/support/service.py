"""The real service, for one `GEMBA_HOME`."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.backends.tmux_server import tmux
from gemba_tasks.core.project import known_projects
from gemba_tasks.ledger.sessions import live_sessions
from gemba_tasks.service.api import call_api
from gemba_tasks.service.endpoint import Endpoint
from gemba_tasks.work.ending import end_session
from tests.support.repo import GEMBA
from tests.support.waiting import wait_for

ACTIVE = {"state": {"type": {"any_": ["PENDING", "RUNNING", "PAUSED", "CANCELLING"]}}}


class Service:
    """Use it in `with`. For a home of a test's own, also give `repo.env` this one's `env`."""

    def __init__(self, home, **env):
        self.home = Path(home)
        self.env = {"GEMBA_HOME": str(home), **env}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        self._gemba("serve", "--detach")

    def stop(self):
        self._gemba("stop")

    def close(self):
        """Leave nothing running."""
        self.stop()
        with self.at_home():
            try:
                for project in known_projects():
                    for session in live_sessions(project):
                        backend_of(session).stop(session)
            finally:
                tmux("kill-server", check=False)

    @contextmanager
    def at_home(self):
        """Make this the `GEMBA_HOME` of code that runs in the test's own process."""
        before = os.environ["GEMBA_HOME"]
        os.environ["GEMBA_HOME"] = str(self.home)
        try:
            yield
        finally:
            os.environ["GEMBA_HOME"] = before

    @property
    def endpoint(self):
        return Endpoint(**json.loads((self.home / "service/ready.json").read_text()))

    def process(self, name):
        """The `server` or the `executor`, or None between its death and its restart."""
        for child in psutil.Process(self.endpoint.pid).children():
            if (
                child.status() != psutil.STATUS_ZOMBIE
                and f"gemba_deployments.{name}" in child.cmdline()
            ):
                return child
        return None

    def api(self, method, path, body=None):
        return call_api(self.endpoint, method, path, body)

    def run(self, flow_run_id):
        return self.api("GET", f"/flow_runs/{flow_run_id}")

    def await_state(self, flow_run_id, *types):
        """The run, once its state has one of these types, such as `COMPLETED`."""
        return wait_for(
            lambda: (run := self.run(flow_run_id))["state_type"] in types and run,
            lambda: f"{types}, not {self.run(flow_run_id)['state']}",
        )

    def set_state(self, flow_run_id, type, name=None):
        """As the UI does: `CANCELLING` for Cancel, `SCHEDULED` for Retry."""
        state = {"type": type, "name": name or type.title()}
        return self.api("POST", f"/flow_runs/{flow_run_id}/set_state", {"state": state})

    def tasks(self, flow_run_id):
        """Task runs reach the server a little late, so wait for the one you expect."""
        query = {"flow_runs": {"id": {"any_": [flow_run_id]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return self.api("POST", "/task_runs/filter", query)

    def logs(self, flow_run_id):
        found = self.api("POST", "/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run_id]}}})
        return "\n".join(entry["message"] for entry in found)

    def artifacts(self, flow_run_id):
        query = {"artifacts": {"flow_run_id": {"any_": [flow_run_id]}}}
        return {each["key"]: each["data"] for each in self.api("POST", "/artifacts/filter", query)}

    def events(self, name, project):
        """The payloads of the project's events of this name, newest first."""
        query = {"event": {"name": [name]}, "resource": {"labels": {"gemba.project": project.name}}}
        found = self.api("POST", "/events/filter", {"filter": query})["events"]
        return [each["payload"] for each in found if each["payload"]["project"] == str(project)]

    def end_all_work(self):
        def nothing_is_active():
            runs = self.api("POST", "/flow_runs/filter", {"flow_runs": ACTIVE})
            for run in runs:
                if run["state_type"] != "CANCELLING":
                    self.set_state(run["id"], "CANCELLING")
            return not runs

        wait_for(nothing_is_active, "every run to end")
        with self.at_home():
            for project in known_projects():
                for session in live_sessions(project):
                    end_session(session, "the test is over")

    def _gemba(self, *args):
        done = subprocess.run(
            [GEMBA, *args], env=os.environ | self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
