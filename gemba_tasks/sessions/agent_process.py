"""Starting and stopping a session's agent."""

import time
from dataclasses import replace
from typing import Any

from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.environment import session_variables
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import caller, progress
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import escalations, turns
from gemba_tasks.ledger.events import Event
from gemba_tasks.ledger.lease import Lease
from gemba_tasks.ledger.sessions import Session, control_lock, reload, update
from gemba_tasks.sessions.checkpoints import save_commits
from gemba_tasks.sessions.provider import Provider
from gemba_tasks.sessions.reducer import record
from gemba_tasks.sessions.sync import sync
from gemba_tasks.sessions.transcript import save_screen

_QUIET_SECONDS = 2
_LONGEST_START_SECONDS = 30


def start_agent(session: Session, provider: Provider) -> Session:
    """Start a fresh agent on the task and any follow-up, unless one is running."""
    if session.ticket:
        _await_lease(session, Lease(session.project, session.ticket))
    with control_lock(session) as session:
        if session.process == "running" or session.outcome:
            return session
        session = stop_agent(session, provider)
        prompt = (session.folder / "task.md").read_text()
        if session.follow_up:
            again = "Work on this task has begun; it is in your worktree."
            prompt += f"\n## Since then\n\n{again}\n\n{session.follow_up}\n"
        write_atomically(session.prompt_file, prompt.encode(), mode=0o644)
        observed = session.traits.observes_turns
        session = update(session, notes={}, phase="initializing", detail="", done=False)
        launch = provider.launch(session, prompt)
        if not observed:
            turns.forget_open_turn(session)
            record(
                session, Event("turn_started", "backend", {"prompt": session.follow_up or prompt})
            )
        session = _start(session, launch, follow_up="")
        if launch.typed:
            _type_first_message(session, launch.typed)
        return session


def restart_agent(session: Session, provider: Provider, launch: Launch) -> Session:
    """For providers: replace the agent's process, as when it must reload a conversation."""
    with control_lock(session) as session:
        return _start(update(stop_agent(session, provider), phase="initializing"), launch)


def stop_agent(session: Session, provider: Provider) -> Session:
    with control_lock(session) as session:
        if session.process == "none":
            return session
        session = update(sync(session, provider), process="stopping")
        save_screen(session)
        backend_of(session).stop(session)
        save_commits(session)
        sync(session, provider)
        turns.end_turn(session, "", "interrupted", time.time(), {})
        escalations.close_requests(session, None, "the agent was stopped")
        return update(session, process="none", paused=False, degraded=None, activity="")


def _await_lease(session: Session, lease: Lease) -> None:
    """While it has lapsed, the bead may already be another host's."""
    with progress.if_slow("Waiting until this host is heard from again..."):
        while not lease.holds() and not reload(session).outcome:
            time.sleep(0.2)


def _start(session: Session, launch: Launch, **changes: Any) -> Session:
    session = update(session, launches=session.launches + 1)
    with caller.acting_for(session.caller_environment()):
        launch = replace(launch, env=session_variables(session) | launch.env)
        handle = backend_of(session).start(session, launch)
    return update(
        session,
        process="running",
        exit_status=None,
        command=[one_line(word, 200) for word in launch.argv],
        **handle._asdict() | changes,
    )


def _type_first_message(session: Session, text: str) -> None:
    """Wait until it reads keys or, in line mode, until its output has settled."""
    backend = backend_of(session)
    started = changed = time.monotonic()
    shown = ""
    while backend.poll(session) is None:
        now = time.monotonic()
        if (screen := backend.screen(session, 50)) != shown:
            shown, changed = screen, now
        quiet = 0.3 if backend.reads_keys(session) else _QUIET_SECONDS
        if now - changed > quiet or now - started > _LONGEST_START_SECONDS:
            backend.paste(session, text.rstrip("\n"))
            backend.press(session, "Enter")
            return
        time.sleep(0.05)
