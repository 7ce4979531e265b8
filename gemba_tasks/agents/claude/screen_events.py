"""What no hook announces: dialogs at the start, keys pressed in the pane, and silent hooks."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gemba_tasks.agents.claude import hooks, keyboard, trust
from gemba_tasks.agents.claude.screen import CURSOR, Screen, look
from gemba_tasks.agents.claude.transcript import Transcript
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions import events
from gemba_tasks.sessions.events import Event
from gemba_tasks.sessions.spool import pending_reports

_LOOK_SECONDS = 0.5
_IDLE_SECONDS = 2
_SILENT_START_SECONDS = 6
_DIALOG_ANSWERS = {"approve": ("Yes", "choose its first Yes"), "deny": ("No", "choose No")}
SILENT = (
    "Claude Code's hooks are not reporting, so its state is unknown."
    " Check disableAllHooks and allowManagedHooksOnly in its settings"
)


def observe(session: Session) -> Iterator[Event]:
    quiet = time.time() - session.notes.get("heard", 0)
    if session.paused or quiet < 1 or _age(session.folder / "looked") < _LOOK_SECONDS:
        return
    (session.folder / "looked").touch()
    if session.notes.get("input_covered") and look(session).box is not None:
        yield events.Notes("backend", {"input_covered": None})
    if session.phase == "initializing":
        yield from _at_start(session)
    elif quiet > _IDLE_SECONDS and not session.degraded and _has_unheard_replies(session):
        yield events.Degraded("backend", SILENT)
    elif turns.turn_is_open(session) or session.notes.get("requests"):
        yield from _in_turn(session)


def _at_start(session: Session) -> Iterator[Event]:
    screen = look(session)
    still = _still_for(session, screen.dialog_key if screen.box is None else "input")
    asking = screen.box is None and (CURSOR in screen.text or "enter" in screen.dialog.lower())
    if asking and screen.asks_for_trust and _is_trusted(session):
        with suppress(Refused):  # It was answered meanwhile.
            keyboard.choose(session, screen.dialog_key, "Yes")
        return
    request = f"dialog-{screen.dialog_key}" if asking else None
    if request != (before := session.notes.get("dialog")) and (still or not asking):
        yield events.Answered("backend", before or "")
        yield events.Notes("backend", {"dialog": request})
        if request:
            yield _dialog(session, screen, request)
    unheard = "heard" not in session.notes and not pending_reports(session.spool)
    if screen.box is not None and still > _SILENT_START_SECONDS and unheard:
        yield events.Degraded("backend", SILENT)
        yield events.State("backend", "stalled")


def _is_trusted(session: Session) -> bool:
    return trust.is_trusted(session.project, session.profile, session.caller_environment())


def _dialog(session: Session, screen: Screen, request: str) -> Event:
    answers = {
        name: does for name, (word, does) in _DIALOG_ANSWERS.items() if word in screen.choices
    }
    attach = f"gemba attach {session.bead}"
    fix = (
        f"Approve to trust {session.project.root} and its worktrees, or decide there:  {attach}"
        if screen.asks_for_trust
        else f"Answer it there:  {attach}"
    )
    kind = trust.KIND if screen.asks_for_trust else "startup_dialog"
    prompt = f"Claude Code asks before it starts:\n\n{screen.dialog[-2000:]}\n\n{fix}"
    return events.Asked("backend", kind, prompt, answers=answers, request=request)


def _in_turn(session: Session) -> Iterator[Event]:
    screen = look(session)
    still = _still_for(session, screen.above if screen.looks_idle else str(screen.in_dialog))
    if not still or screen.in_dialog or pending_reports(session.spool):
        return
    if screen.looks_idle and still > _IDLE_SECONDS + _LOOK_SECONDS and turns.turn_is_open(session):
        if "stopping" in session.notes:
            yield from hooks.finish_stop(session)
        else:
            ending = "finished" if session.degraded else "interrupted"
            yield from hooks.end_turn(session, "backend", ending=ending)
    else:
        yield from hooks.settle(session, lambda *_: True)


def _has_unheard_replies(session: Session) -> bool:
    """Whether the transcript has replies that no hook followed, which means that hooks are off."""
    transcript = Transcript.of(session, session.notes.get("transcript"))
    checked, now = session.folder / "transcript-checked", time.time()
    with suppress(OSError, LookupError, ValueError, TypeError, AttributeError):
        # Read it again only until its last write is old enough for a hook to have followed.
        if _age(checked) + _IDLE_SECONDS < now - (transcript.modified() or 0):
            return False
        checked.touch()
        replies = transcript.replies_between(session.notes["heard"], now - _IDLE_SECONDS)
        ended = any(each.get("stop_reason") == "end_turn" for each in replies)
        unheard = ended or len({each["id"] for each in replies}) > 1
        return unheard and not pending_reports(session.spool)
    return False


def _still_for(session: Session, shown: str) -> float:
    """For how long each look has shown this, with no hook in between."""
    path = session.folder / "last-look"
    seen = f"{session.launches} {session.notes.get('heard')} {shown}".encode()
    if path.exists() and path.read_bytes() == seen:
        return _age(path)
    path.write_bytes(seen)
    return 0


def _age(path: Path) -> float:
    try:
        return abs(time.time() - path.stat().st_mtime)
    except FileNotFoundError:
        return float("inf")
