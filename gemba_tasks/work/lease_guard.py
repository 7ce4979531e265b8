"""A process beside each agent that has a ticket. It freezes the agent while the lease has lapsed,
and ends the session once the bead has been taken back.

An agent outlives the worker, its run and the service, so its guard must too.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import caller
from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import explain
from gemba_tasks.core.home import home
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.hosts import tickets
from gemba_tasks.hosts.remote_epic import remote_of
from gemba_tasks.ledger.lease import Lease
from gemba_tasks.ledger.sessions import (
    Session,
    control_lock,
    find_session,
    live_sessions_everywhere,
)
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work.ending import end_session

TAKEN_BACK = "its bead was taken back, since this host had not been heard from"
_LAPSED = "frozen until this host is heard from again"
_TICK_SECONDS = 0.5
_ASK_SECONDS = 5
_logged: set[str] = set()


def ensure_guard(session: Session) -> None:
    with locked(session.folder / Lock.SESSION_GUARD, wait=False) as unguarded:
        if not unguarded:
            return
    subprocess.run(
        [sys.executable, "-P", "-m", __name__, session.project.root, session.id],
        cwd="/",
        env=(session.caller_environment() or caller.environment()) | {"GEMBA_HOME": str(home())},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        check=True,
    )


def ensure_guards() -> None:
    for session in live_sessions_everywhere():
        if session.ticket:
            ensure_guard(session)


def guard(project: Project, session_id: str) -> None:
    """Guard the session until it ends, even with the remote out of reach or the disk full."""
    folder = project.state / "sessions" / session_id
    frozen, asking = False, threading.Thread()
    while folder.is_dir():
        with _logging_faults(folder):
            if (session := find_session(project, session_id)).ended_at:
                return
            lease = Lease(project, str(session.ticket))
            if not lease.holds():
                if not asking.is_alive():  # Apart, so that a slow remote never delays a freeze.
                    asking = threading.Thread(target=_ask_the_remote, args=[session, lease])
                    asking.start()
                if session.process == "running" and not session.paused:
                    frozen = True
                    _freeze(session)
            elif frozen or session.detail == _LAPSED:  # What the operator paused stays so.
                _thaw(session)
                frozen = False
        time.sleep(_TICK_SECONDS)


@contextmanager
def _logging_faults(folder: Path) -> Iterator[None]:
    """Swallow any fault, and write each new one to `guard.log` in the session's folder."""
    try:
        yield
    except Exception as error:
        if (fault := one_line(str(explain(error)), 500)) not in _logged:
            _logged.add(fault)
            with suppress(OSError), (folder / "guard.log").open("a") as log:
                print(iso(time.time()), fault, file=log)


def _freeze(session: Session) -> None:
    with control_lock(session) as session:
        if session.process == "running":
            backend_of(session).freeze(session)
            lifecycle.describe(lifecycle.set_paused(session, True), _LAPSED)


def _thaw(session: Session) -> None:
    with control_lock(session) as session:
        if session.process == "running":
            backend_of(session).thaw(session)
        lifecycle.describe(lifecycle.set_paused(session, False), "")


def _ask_the_remote(session: Session, lease: Lease) -> None:
    with _logging_faults(session.folder):
        if _end_unless_held(session, lease):
            return
    time.sleep(_ASK_SECONDS)


def _end_unless_held(session: Session, lease: Lease) -> bool:
    ticket = tickets.read(session.project, remote_of(session.project), session.bead)
    ours = ticket if ticket and ticket.id == session.ticket else None
    if ours and ours.is_open:
        return False
    if ours and ours.state == "landed":
        session = lifecycle.accept(session, ours.head, landed=True)
    end_session(session, TAKEN_BACK)
    lease.drop()
    return True


def main() -> None:
    project, session_id = Project(Path(sys.argv[1])), sys.argv[2]
    with locked(project.state / "sessions" / session_id / Lock.SESSION_GUARD, wait=False) as alone:
        # The child inherits the lock, and is no descendant of whatever started it.
        if alone and os.fork() == 0:
            guard(project, session_id)


if __name__ == "__main__":
    main()
