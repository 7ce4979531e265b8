"""Agents in Docker containers, each shown in a pane of Gemba's tmux server.

The Docker SDK is imported only where it is needed, so that watching a session stays quick.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from gemba_tasks.backends.backend import Exit, Finished, Handle, Launch
from gemba_tasks.backends.docker.layout import Sandbox, container_home, ending_file, sandbox_folder
from gemba_tasks.backends.script import agent_command
from gemba_tasks.backends.tmux import TmuxBackend
from gemba_tasks.backends.tmux_server import tmux_binary
from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.home import home
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger.profile import Container, Profile
from gemba_tasks.ledger.sessions import Session

_GIT = ("git", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")
_GIT_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
_GIT_SECONDS = 1800
_GIT_OUTPUT_BYTES = 128 << 20
_ATTACH_SECONDS = 60


class DockerBackend(TmuxBackend):
    def check(self, profile: Profile, program: str) -> None:
        from gemba_tasks.backends.docker import preflight

        tmux_binary()
        preflight.check(profile, _box(profile), program)

    def prepare(self, session: Session) -> None:
        _sandbox(session)
        self.sync_branch(session)

    def start(self, session: Session, launch: Launch) -> Handle:
        from gemba_tasks.backends.docker import agent

        sandbox = _sandbox(session)
        record = sandbox.folder / "container-id"
        if not record.exists() or not (session.folder / "pid").exists():
            ending_file(sandbox.folder).unlink(missing_ok=True)
            box, command = _box(session.profile), agent_command(launch)
            record.write_text(agent.start(session, box, sandbox, command, launch.env))
        container = record.read_text()
        relay = [sys.executable, "-I", "-m", f"{__package__}.relay", str(sandbox.folder), container]
        # The relay runs on the host, so it must not start among files that a container wrote.
        pane = super().start(replace(session, worktree=Path("/")), Launch(relay))
        attached = sandbox.agent_launch / "attached"
        if not wait_until(
            lambda: attached.exists() or self.poll(session), _ATTACH_SECONDS, every=0.005
        ):
            self.stop(session)
            raise TransientError("docker_slow", "Docker gave the agent no terminal.", "Retry.")
        return pane._replace(container_id=container)

    def poll(self, session: Session) -> Exit | None:
        if not (relay := super().poll(session)):
            return None
        try:
            return Exit(*json.loads(ending_file(sandbox_folder(session)).read_text()))
        except FileNotFoundError:
            return Exit(None, f"lost the terminal of its container, whose relay {relay.cause}")

    def reads_keys(self, session: Session) -> bool:
        from gemba_tasks.backends.docker import agent

        return agent.reads_keys(session, _sandbox(session))

    def freeze(self, session: Session) -> None:
        _set_frozen(session, True)

    def thaw(self, session: Session) -> None:
        _set_frozen(session, False)

    def stop(self, session: Session) -> None:
        from gemba_tasks.backends.docker import agent

        if sandbox := Sandbox.load(sandbox_folder(session)):
            agent.stop(session, sandbox)
            # The relay ends by itself, once it has shown the last output and carried any commit.
            wait_until(lambda: self.poll(session), 10, every=0.005)
        super().stop(session)
        if sandbox:
            for launch in [sandbox.agent_launch, *sandbox.folder.glob("command-*")]:
                shutil.rmtree(launch, ignore_errors=True)
            sandbox.git.forget_locks()

    def run(
        self,
        session: Session,
        argv: Sequence[str],
        env: dict[str, str],
        seconds: float,
        folder: Path | None = None,
    ) -> Finished:
        session = replace(session, worktree=folder or session.worktree)
        return self._run(session, argv, env, seconds, keep_bytes=1 << 20, for_the_user=True)

    def git(self, session: Session, args: Sequence[str]) -> Finished:
        command = [*_GIT, *args]
        limits = {"seconds": _GIT_SECONDS, "keep_bytes": _GIT_OUTPUT_BYTES}
        return self._run(session, command, _GIT_VARIABLES, for_the_user=False, **limits)

    def sync_branch(self, session: Session) -> None:
        from gemba_tasks.backends.docker.branch_sync import sync

        if sandbox := Sandbox.load(sandbox_folder(session)):
            sync(sandbox.git)

    def release(self, session: Session) -> None:
        """The private git folder stays: it is small, and its reflog may be wanted."""
        try:
            self.sync_branch(session)
        except GembaError as error:
            progress.report(str(error))
        shutil.rmtree(container_home(session), ignore_errors=True)

    def sweep(self, live_session_ids: Callable[[], Collection[str]]) -> None:
        if (home() / "docker").exists():
            from gemba_tasks.backends.docker import containers

            containers.sweep(live_session_ids)

    def _run(
        self,
        session: Session,
        argv: Sequence[str],
        env: dict[str, str],
        seconds: float,
        keep_bytes: int,
        for_the_user: bool,
    ) -> Finished:
        from gemba_tasks.backends.docker.commands import run_in_container

        box, sandbox = _box(session.profile), _sandbox(session)
        if self.poll(session):
            sandbox.git.forget_locks()
        self.sync_branch(session)
        printed = run_in_container(
            *(session, box, sandbox, argv, env),
            seconds=seconds,
            keep_bytes=keep_bytes,
            for_the_user=for_the_user,
        )
        self.sync_branch(session)
        text = printed.output + (printed.errors if printed.status else b"")
        if for_the_user:
            return Finished(printed.status, text.decode(errors="replace"))
        if not printed.whole:
            return Finished(1, f"git printed more than {keep_bytes >> 20} MiB")
        return Finished(printed.status, os.fsdecode(text))


def _box(profile: Profile) -> Container:
    assert profile.container
    return profile.container


def _sandbox(session: Session) -> Sandbox:
    if sandbox := Sandbox.load(sandbox_folder(session)):
        return sandbox
    from gemba_tasks.backends.docker import preflight

    with caller.acting_for(session.caller_environment() or caller.environment()):
        return preflight.set_up(session, _box(session.profile))


def _set_frozen(session: Session, frozen: bool) -> None:
    from gemba_tasks.backends.docker import containers
    from gemba_tasks.backends.docker.engine import connected

    sandbox = _sandbox(session)
    try:
        with connected(sandbox.engine) as api:
            containers.set_frozen(api, session.id, frozen)
    except TransientError:
        # With the agent gone, a rollback must not need the engine.
        if not DockerBackend().poll(session):
            raise
