"""Agents on this host, each in a tmux session named by its session id.

A pane runs a short script, never an interactive shell. The script waits for the agent and writes
down its exit status, so that it survives tmux. It is also what lets an agent be frozen: tmux
continues its own child as soon as that stops.
"""

import os
import re
import shlex
import shutil
import signal
import termios
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gemba_tasks.backends.backend import Exit, Finished, Handle, Launch
from gemba_tasks.backends.environment import inherited_variables
from gemba_tasks.backends.script import agent_command, exports
from gemba_tasks.backends.tmux_server import socket_path, tmux, tmux_binary
from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import Refused, TransientError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.text import printable
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox.enforcement import (
    agent_policy,
    enforcement_for,
    recorded_enforcement,
    session_policy,
    temporary_folder,
)
from gemba_tasks.sandbox.explanation import stopped_in
from gemba_tasks.scm.git import run_git

if TYPE_CHECKING:
    import psutil
from gemba_tasks.core.waiting import wait_until

_TERMINAL_VARIABLES = ("TERM", "TMUX", "TMUX_PANE", "COLUMNS", "LINES", "PWD", "OLDPWD")
# These read no file of the worktree, and write nothing.
_HARMLESS_GIT = ("merge-base", "rev-parse", "var")
_TRANSCRIPT_BYTES = 200_000
# The script holds the named pipe `alive` open. Unlike a pid, that cannot outlive it or be reused.
# The exit status goes in the name of an empty file, which a full disk still takes.
_SCRIPT = """\
exec 9<> {folder}/alive
echo $$ > {folder}/pid
rm -f -- "$0"
trap : INT QUIT
{exports}
cd {worktree} && {command} 9>&-
status=$?
: > {folder}/exit.$status
: > {spool}/wake.$$
exit $status
"""


class TmuxBackend:
    def check(self, profile: Profile, program: str) -> None:
        from gemba_tasks.core.settings import load_settings

        tmux_binary()
        with caller.acting_for(caller.environment() | profile.env):
            if not caller.which(program):
                raise Refused(
                    "binary_missing",
                    f'agent "{profile.name}" needs {program}, which is not on PATH.',
                    "Install it, or set binary to its full path in .gemba/agents.toml.\n"
                    "See which agents are installed:  gemba agents",
                )
        enforced = enforcement_for(profile, load_settings())
        enforced.require_for(profile)
        if enforced.fix:
            summary = "\n".join(enforced.as_json(profile)["summary"])
            progress.report(f'The sandbox of "{profile.name}". {summary}')

    def prepare(self, session: Session) -> None:
        if not (policy := session_policy(session)):
            return
        from gemba_tasks.sandbox.commands import lay_out_programs

        lay_out_programs(policy, session.kit / "bin")
        if policy.repository:
            policy.repository.lay_out()
            policy.repository.pack_loose_objects()

    def start(self, session: Session, launch: Launch) -> Handle:
        started = (session.folder / "pid").exists()
        panes = _panes(session) if started else [_new_pane(session, launch)]
        attach = [tmux_binary(), "-S", str(socket_path()), "attach-session", "-t", f"={session.id}"]
        return Handle(attach, pane_id=next(iter(panes), None))

    def poll(self, session: Session) -> Exit | None:
        if _is_alive(session):
            return None
        if not (written := next(session.folder.glob("exit.*"), None)):
            return Exit(None, "lost its tmux pane: it was killed, or the machine restarted")
        status = int(written.suffix[1:])
        return Exit.of(status)

    def screen(self, session: Session, lines: int) -> str:
        capture = ("capture-pane", "-p", "-J", "-S", f"-{lines}", "-t", _target(session))
        text = "\n".join(line.rstrip() for line in tmux(*capture, check=False)).strip("\n")
        return "\n".join(text.split("\n")[-lines:])

    def reads_keys(self, session: Session) -> bool:
        (name,) = tmux("display-message", "-p", "-t", _target(session), "#{pane_tty}")
        try:
            terminal = os.open(name, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        except OSError:
            return False
        try:
            return not termios.tcgetattr(terminal)[3] & termios.ICANON
        finally:
            os.close(terminal)

    def paste(self, session: Session, text: str) -> None:
        text = printable(text)
        if not self.reads_keys(session):
            # In line mode the kernel drops all past 1,024 bytes of a line; Ctrl-D hands them on.
            text = re.sub(r"([^\n]{250})(?=[^\n])", "\\1\0", text)
        buffer = session.folder / "paste"
        load = ("load-buffer", "-b", session.id, _literal(str(buffer)))
        for number, piece in enumerate(text.split("\0")):
            if number:
                self.press(session, "C-d")  # As a key, since tmux 3.7 escapes it in a paste.
            write_atomically(buffer, piece.encode())
            _to_pane(session, *load, ";", "paste-buffer", "-dp", "-b", session.id)
        buffer.unlink()

    def press(self, session: Session, *keys: str) -> None:
        _to_pane(session, "send-keys", keys=keys)

    def freeze(self, session: Session) -> None:
        from gemba_tasks.backends.processes import stop_all

        script = _script_pid(session)
        stop_all(lambda: [each for each in _processes(session) if each.pid != script])

    def thaw(self, session: Session) -> None:
        from gemba_tasks.backends.processes import send_signal

        # Children first, so that a shell never sees its job as stopped.
        send_signal(reversed(_processes(session)), signal.SIGCONT)

    def stop(self, session: Session) -> None:
        from gemba_tasks.backends.processes import end_all

        end_all(partial(_processes, session))
        tmux("kill-session", "-t", f"={session.id}", check=False)
        if (session.folder / "pid").exists():
            _tidy_sandbox(session)
        statuses = [path.name for path in session.folder.glob("exit.*")]
        for name in ("launch.sh", *statuses, "alive", "pid"):
            (session.folder / name).unlink(missing_ok=True)

    def run(
        self,
        session: Session,
        argv: Sequence[str],
        env: dict[str, str],
        seconds: float,
        folder: Path | None = None,
    ) -> Finished:
        from gemba_tasks.backends.confined import run_confined
        from gemba_tasks.backends.processes import end_all, marked_processes, run_bounded

        mark, running = f"{session.id}/run", session.folder / "command-running"
        if running.exists():  # The service died during the last one, which may live on.
            end_all(partial(marked_processes, mark, None))
        running.touch()
        there = replace(session, worktree=folder or session.worktree)
        variables = _variables(there, env) | {caller.PROCESS_MARK: mark}
        if policy := session_policy(session, folder):
            finished, stopped = run_confined(policy, argv, variables, seconds)
            _report_stopped(session, stopped)
        else:
            finished = run_bounded(argv, there.worktree, variables, seconds)
        running.unlink(missing_ok=True)
        return finished

    def git(self, session: Session, args: Sequence[str]) -> Finished:
        if args[0] not in _HARMLESS_GIT and (policy := session_policy(session)):
            from gemba_tasks.backends.confined import confined_git

            return confined_git(replace(policy, domains=()), args, session.kit)
        result = run_git(session.worktree, *args, ok=None)
        output = result.stdout + (result.stderr if result.returncode else b"")
        return Finished(result.returncode, os.fsdecode(output))

    def sync_branch(self, session: Session) -> None:
        """Do nothing: the agent commits straight to the project's repository."""

    def release(self, session: Session) -> None:
        shutil.rmtree(temporary_folder(session), ignore_errors=True)

    def sweep(self, live_session_ids: Callable[[], Collection[str]]) -> None:
        if socket_path().exists() and caller.which("tmux"):
            names = tmux("list-sessions", "-F", "#{session_name}", check=False)
            for name in set(names) - set(live_session_ids()):
                tmux("kill-session", "-t", f"={name}", check=False)


def _new_pane(session: Session, launch: Launch) -> str:
    script = session.folder / "launch.sh"
    launch = _confined(session, replace(launch, env=_variables(session, launch.env)))
    text = _SCRIPT.format(
        folder=shlex.quote(str(session.folder)),
        spool=shlex.quote(str(session.spool)),
        worktree=shlex.quote(str(session.worktree)),
        exports=exports(launch.env),
        command=agent_command(launch),
    )
    write_atomically(script, os.fsencode(text))
    with suppress(FileExistsError):
        os.mkfifo(session.folder / "alive", 0o600)
    record = f"exec cat >> {shlex.quote(str(session.transcript))}"
    window = _literal(session.branch).replace(".", "-")  # tmux 3.7 refuses a dot in the name.
    # One tmux call, so that the transcript is on before the agent's first byte.
    (pane,) = (
        _panes(session)
        if session.launches > 1 and _panes(session)
        else tmux(
            *("new-session", "-d", "-s", session.id, "-n", window, "-c", "/"),
            *("-x", "160", "-y", "48", "-P", "-F", "#{pane_id}"),
            *("env", "-i", "TERM=screen-256color", "/bin/sh", str(script), ";"),
            *("pipe-pane", "-t", f"={session.id}:", _literal(record).replace("%", "%%")),
        )
    )
    if not wait_until((session.folder / "pid").exists, 30, every=0.002):
        raise TransientError("tmux_failed", "the pane did not start.", "Run:  gemba doctor")
    return pane


def _confined(session: Session, launch: Launch) -> Launch:
    """Return the launch inside the sandbox, if the session has one. Its `env` is all it gets."""
    if not (policy := agent_policy(session)):
        if enforced := recorded_enforcement(session):
            enforced.require_for(session.profile)
        return launch
    from gemba_tasks.sandbox.commands import confined_agent, guarded_agent

    wrap = guarded_agent if launch.own_sandbox else confined_agent
    command = wrap(policy.writing(*launch.writes).reading(*launch.reads), launch.argv, launch.env)
    return replace(launch, argv=command.argv, env=command.variables)


def _tidy_sandbox(session: Session) -> None:
    """Clear up after a stopped agent, and record what only its terminal shows was stopped."""
    from gemba_tasks.sandbox.placeholders import remove_placeholders

    if not ((enforced := recorded_enforcement(session)) and enforced.confines_agent):
        return
    remove_placeholders(session.worktree)
    if not session.traits.observes_turns:
        with suppress(OSError), session.transcript.open("rb") as transcript:
            transcript.seek(max(0, transcript.seek(0, os.SEEK_END) - _TRANSCRIPT_BYTES))
            _report_stopped(session, stopped_in(transcript.read().decode(errors="replace")))


def _report_stopped(session: Session, stopped: str) -> None:
    """Leave it in the spool, as output to keep as evidence."""
    if stopped:
        body = "".join(f"{word}\0" for word in ("name", "sandbox", "text", stopped))
        write_atomically(session.spool / f"output.{time.time_ns()}", body.encode())


def _variables(session: Session, extra: dict[str, str]) -> dict[str, str]:
    inherited = inherited_variables(session)
    kept = {name: value for name, value in inherited.items() if name not in _TERMINAL_VARIABLES}
    variables = kept | extra | {caller.PROCESS_MARK: session.id}
    path = variables.get("PATH", os.defpath)
    return variables | {"PATH": f"{session.kit / 'bin'}{os.pathsep}{path}"}


def _panes(session: Session) -> list[str]:
    return tmux("list-panes", "-s", "-t", f"={session.id}:", "-F", "#{pane_id}", check=False)[:1]


def _target(session: Session) -> str:
    """Name the pane together with its session, since a restarted server reuses pane ids."""
    return f"={session.id}:.{session.pane_id}"


def _to_pane(session: Session, *command: str, keys: Sequence[str] = ()) -> None:
    """Run a tmux command on the pane, after undoing copy mode and disabled or mirrored input."""
    target = ("-t", _target(session))
    tmux(
        *("copy-mode", "-q", *target, ";", "select-pane", "-e", *target, ";"),
        *("set-option", "-w", *target, "synchronize-panes", "off", ";"),
        *(*command, *target, *keys),
    )


def _literal(text: str) -> str:
    return text.replace("#", "##")


def _is_alive(session: Session) -> bool:
    try:
        os.close(os.open(session.folder / "alive", os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _script_pid(session: Session) -> int | None:
    with suppress(OSError, ValueError):
        if _is_alive(session):
            return int((session.folder / "pid").read_text())
    return None


def _processes(session: Session) -> list[psutil.Process]:
    from gemba_tasks.backends.processes import marked_processes

    return marked_processes(session.id, _script_pid(session), session.worktree)
