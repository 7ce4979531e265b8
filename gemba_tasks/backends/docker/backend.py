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
from gemba_tasks.backends.docker.layout import (
    ContainerSetup,
    container_folder,
    container_home,
    ending_file,
)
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
        _setup(session)
        self.sync_branch(session)

    def start(self, session: Session, launch: Launch) -> Handle:
        from gemba_tasks.backends.docker import containers

        setup = _setup(session)
        record = setup.folder / "container-id"
        if not record.exists() or not (session.folder / "pid").exists():
            ending_file(setup.folder).unlink(missing_ok=True)
            box, command = _box(session.profile), agent_command(launch)
            record.write_text(containers.start_agent(session, box, setup, command, launch.env))
        container = record.read_text()
        relay = [sys.executable, "-I", "-m", f"{__package__}.relay", str(setup.folder), container]
        # The relay runs on the host, so it must not start among files that a container wrote.
        pane = super().start(replace(session, worktree=Path("/")), Launch(relay))
        attached = setup.agent_launch / "attached"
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
            return Exit(*json.loads(ending_file(container_folder(session)).read_text()))
        except FileNotFoundError:
            return Exit(None, f"lost the terminal of its container, whose relay {relay.cause}")

    def reads_keys(self, session: Session) -> bool:
        from gemba_tasks.backends.docker import containers

        return containers.reads_keys(session, _setup(session))

    def freeze(self, session: Session) -> None:
        _set_frozen(session, True)

    def thaw(self, session: Session) -> None:
        _set_frozen(session, False)

    def stop(self, session: Session) -> None:
        from gemba_tasks.backends.docker import containers

        if setup := ContainerSetup.load(container_folder(session)):
            containers.stop_agent(session, setup)
            # The relay ends by itself, once it has shown the last output and carried any commit.
            wait_until(lambda: self.poll(session), 10, every=0.005)
        super().stop(session)
        if setup:
            for launch in [setup.agent_launch, *setup.folder.glob("command-*")]:
                shutil.rmtree(launch, ignore_errors=True)
            setup.git.forget_locks()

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
        from gemba_tasks.backends.docker.git_sync import sync_git

        if setup := ContainerSetup.load(container_folder(session)):
            sync_git(setup.git)

    def release(self, session: Session) -> None:
        """Take the last commits, and delete the agent's home. The git folder keeps its reflog."""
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
        from gemba_tasks.backends.docker.containers import run_in_container

        box, setup = _box(session.profile), _setup(session)
        if self.poll(session):
            setup.git.forget_locks()
        self.sync_branch(session)
        printed = run_in_container(
            *(session, box, setup, argv, env),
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


def _setup(session: Session) -> ContainerSetup:
    if setup := ContainerSetup.load(container_folder(session)):
        return setup
    from gemba_tasks.backends.docker import preflight

    with caller.acting_for(session.caller_environment() or caller.environment()):
        return preflight.set_up(session, _box(session.profile))


def _set_frozen(session: Session, frozen: bool) -> None:
    from gemba_tasks.backends.docker import containers
    from gemba_tasks.backends.docker.engine import connected

    setup = _setup(session)
    try:
        with connected(setup.engine) as api:
            containers.set_frozen(api, session.id, frozen)
    except TransientError:
        # With the agent gone, a rollback must not need the engine.
        if not DockerBackend().poll(session):
            raise
