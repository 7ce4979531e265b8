"""Sessions for driving a backend directly, in a `GEMBA_HOME` of their own with no service."""

import os
import subprocess
from dataclasses import dataclass, field

import pytest

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.backends import environment
from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.registry import backend_named, backend_of
from gemba_tasks.backends.tmux_server import socket_path
from gemba_tasks.core import caller
from gemba_tasks.ledger.profile import Container, Profile
from gemba_tasks.ledger.sessions import create
from gemba_tasks.sessions import agent_files
from tests.support import docker_engine as engines
from tests.support import tools
from tests.support.repo import Repo
from tests.support.sessions import force
from tests.support.waiting import wait_for

docker_engine, docker_image = engines.docker_engine, engines.docker_image


class Driven:
    """One session, with its backend's methods bound to it."""

    def __init__(self, session):
        self.session = session
        self.host = Repo(session.worktree)

    def __getattr__(self, method):
        return lambda *args: getattr(backend_of(self.session), method)(self.session, *args)

    def launch(self, script, **options):
        variables = environment.session_variables(self.session)
        handle = self.start(Launch(["sh", "-c", script], variables, **options))
        self.session = force(self.session, **handle._asdict())
        return handle

    def sh(self, script, status=0):
        """Run a script where the agent runs, and return its output. None accepts any status."""
        done = self.run(["sh", "-ec", script], environment.session_variables(self.session), 120)
        assert status in (None, done.status), done
        return done.output.strip()

    def shows(self, text):
        wait_for(lambda: text in self.screen(200), lambda: f"{text!r} in {self.screen(200)!r}")

    def ending(self):
        return wait_for(self.poll, "the agent to end")


@dataclass
class Bench:
    repo: Repo
    env: dict = field(default_factory=dict)
    """The dispatcher's variables, on top of the cleared environment."""
    image: str | None = None
    made: list = field(default_factory=list)

    def profile(self, env=None, **box):
        container = Container(**{"image": self.image, **box}) if self.image else None
        return Profile("agent", "sh", "generic", env=env or {}, container=container)

    def check(self, program="sh", **box):
        profile = self.profile(**box)
        with caller.acting_for(os.environ | self.env):
            backend_named(profile.backend).check(profile, program)

    def session(self, **options):
        profile, bead = self.profile(**options), f"app-{len(self.made) + 1}"
        worktree = self.repo.path.with_name("app.worktrees") / f"bead {bead} é"
        self.repo.git("worktree", "add", "-q", "-b", f"bead/{bead}", worktree)
        session = create(
            self.repo.project,
            bead=bead,
            title=bead,
            profile=profile,
            traits=provider_named(profile.provider).traits(profile),
            worktree=worktree,
            branch=f"bead/{bead}",
            base="main",
            base_commit=self.repo.git("rev-parse", "HEAD"),
            keep=False,
        )
        with caller.acting_for(os.environ | self.env):
            agent_files.lay_out(session, "The task.")
        self.made.append(driven := Driven(session))
        driven.prepare()
        return driven


@pytest.fixture
def bench(repo, tmp_path, monkeypatch):
    """Makes sessions on the host."""
    tmux = tools.require("tmux")
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))
    socket = socket_path()
    yield (bench := Bench(repo))
    try:
        for driven in bench.made:
            driven.stop()
    finally:
        subprocess.run([tmux, "-S", socket, "kill-server"], capture_output=True)


@pytest.fixture
def sandbox(docker_engine, docker_image, bench):
    """Makes sessions in containers."""
    bench.env |= docker_engine.env
    bench.image = docker_image
    return bench
