"""A real repository, and the real `gemba` command run in it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from gemba_tasks.core.project import Project
from tests.support.waiting import wait_for

GEMBA = str(Path(sys.executable).with_name("gemba"))


@dataclass
class Repo:
    path: Path
    env: dict = field(default_factory=dict)
    """Variables for each `gemba` command, on top of the cleared environment."""

    @classmethod
    def create(cls, path, branch="main"):
        path.mkdir(parents=True)
        repo = cls(path.resolve())
        repo.git("init", "-q", "-b", branch)
        repo.commit({"README.md": "A sample project.\n"}, "Start")
        return repo

    @property
    def project(self):
        return Project(self.path)

    def git(self, *args, check=True):
        done = subprocess.run(["git", *args], cwd=self.path, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else content.encode()
            (self.path / name).write_bytes(data)

    def commit(self, files, message="Change"):
        self.write(files)
        self.git("add", "--", *files)
        self.git("commit", "-q", "-m", message)
        return self.git("rev-parse", "HEAD")

    def add_bead(self, id, title=None, *, after=(), parent=None, **fields):
        """Append a bead to the JSONL file. `after` lists its blockers."""
        edges = [(each, "blocks") for each in after] + [(parent, "parent-child")] * bool(parent)
        bead = {"id": id, "title": title or f"Do {id}", "status": "open", "priority": 2}
        bead |= {"issue_type": "task", **fields}
        if edges:
            bead["dependencies"] = [
                {"issue_id": id, "depends_on_id": other, "type": kind} for other, kind in edges
            ]
        self._append(".beads/issues.jsonl", json.dumps(bead) + "\n")

    def add_agent(self, name, script=None, toml="", **keys):
        """Register an agent. With `script`, it is that shell script."""
        if script is not None:
            keys = {"binary": "sh", "args": ["-c", script], **keys}
        pairs = {"name": name, **keys}.items()
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in pairs]
        self._append(".gemba/agents.toml", "\n".join(["[[agent]]", *lines, toml, ""]))

    def configure(self, toml):
        self._append(".gemba/config.toml", toml + "\n")

    def start(self, *args, env=None):
        """Start `gemba ARGS` without waiting for it."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        variables = os.environ | self.env | (env or {})
        command = [GEMBA, *map(str, args)]
        return subprocess.Popen(command, cwd=self.path, env=variables, text=True, **pipes)

    def run(self, *args, status=0, stdin="", env=None):
        """Run `gemba ARGS` and check its exit status; None accepts any."""
        process = self.start(*args, env=env)
        try:
            out, err = process.communicate(stdin, timeout=300)
        finally:
            process.kill()
        assert status in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def gemba(self, *args, **options):
        """The JSON result of `gemba --json ARGS`."""
        return json.loads(self.run("--json", *args, **options).stdout)

    def refused(self, *args, status=3, **options):
        """The error of a command that must be refused."""
        return self.gemba(*args, status=status, **options)["error"]

    def bead(self, id):
        return self.gemba("beads", "show", id)

    def await_state(self, session, state):
        """The session, once it is in that state."""
        return wait_for(
            lambda: (shown := self.gemba("show", session))["state"] == state and shown,
            lambda: f"{state}:\n{self.run('show', session).stdout}",
        )

    def await_escalation(self, kind):
        found = wait_for(
            lambda: [each for each in self.gemba("escalations") if each["kind"] == kind],
            lambda: f"a {kind}:\n{self.run('status', '--all').stdout}",
        )
        return found[0]

    def _append(self, name, text):
        (self.path / name).parent.mkdir(exist_ok=True)
        with (self.path / name).open("a") as file:
            file.write(text)
