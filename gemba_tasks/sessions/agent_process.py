"""Starting and stopping a session's agent."""

import time
from dataclasses import replace

from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.environment import session_variables
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import caller
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import escalations, turns
from gemba_tasks.ledger.lease import await_lease
from gemba_tasks.ledger.sessions import Session, Stage, control_lock
from gemba_tasks.sandbox.enforcement import agent_policy
from gemba_tasks.sandbox.explanation import FOR_THE_AGENT
from gemba_tasks.sessions import events, lifecycle
from gemba_tasks.sessions.agent_files import account_file
from gemba_tasks.sessions.checkpoints import save_commits
from gemba_tasks.sessions.provider import Provider
from gemba_tasks.sessions.reducer import record
from gemba_tasks.sessions.sync import sync
from gemba_tasks.sessions.transcript import save_screen

SINCE_THEN = "Work on this task has begun; it is in your worktree."
_QUIET_SECONDS = 2
_LONGEST_START_SECONDS = 30


def start_agent(session: Session, provider: Provider) -> Session:
    """Start a fresh agent on the task and any follow-up, unless one is running."""
    await_lease(session)
    with control_lock(session) as session:
        if session.process == "running" or session.outcome or session.stage is Stage.PASSING:
            return session
        session = stop_agent(session, provider)
        prompt = (session.folder / "task.md").read_text()
        if session.role == "author" and agent_policy(session):
            prompt += f"\n## The sandbox\n\n{FOR_THE_AGENT}\n"
        accounts = (account_file(session, each) for each in range(len(session.earlier)))
        prompt += "".join(f"\n{each.read_text()}" for each in accounts if each.exists())
        if session.follow_up:
            prompt += f"\n## Since then\n\n{SINCE_THEN}\n\n{session.follow_up}\n"
        write_atomically(session.prompt_file, prompt.encode(), mode=0o644)
        observed = session.traits.observes_turns
        session = lifecycle.reset_agent(session)
        launch = provider.launch(session, prompt)
        session = lifecycle.begin_launch(session)
        if not observed:
            turns.forget_open_turn(session)
            record(session, events.TurnStarted("backend", session.follow_up or prompt))
        session = _start(session, launch, delivered=session.follow_up)
        if launch.typed:
            _type_first_message(session, launch.typed)
        return session


def restart_agent(session: Session, provider: Provider, launch: Launch) -> Session:
    """Replace the agent's process, as when its provider must reload a conversation."""
    with control_lock(session) as session:
        return _start(lifecycle.begin_launch(stop_agent(session, provider)), launch)


def stop_agent(session: Session, provider: Provider) -> Session:
    with control_lock(session) as session:
        if session.process == "none":
            return session
        session = lifecycle.begin_stop(sync(session, provider))
        save_screen(session)
        backend_of(session).stop(session)
        save_commits(session)
        sync(session, provider)
        turns.end_turn(session, "", "interrupted", time.time(), {})
        escalations.close_requests(session, None, "the agent was stopped")
        return lifecycle.finish_stop(session)


def _start(session: Session, launch: Launch, delivered: str = "") -> Session:
    with caller.acting_for(session.caller_environment()):
        launch = replace(launch, env=session_variables(session) | launch.env)
        handle = backend_of(session).start(session, launch)
    return lifecycle.finish_launch(
        session, handle, [one_line(word, 200) for word in launch.argv], delivered
    )


def _type_first_message(session: Session, text: str) -> None:
    """Type `text` once the agent reads keys or, in line mode, once its output has settled."""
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
