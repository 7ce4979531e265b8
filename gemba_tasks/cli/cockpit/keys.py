"""The cockpit's keys, and whether each works on a session now."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from gemba_tasks.cli import desktop
from gemba_tasks.core.capability import Capability
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions.capabilities import capability


class Key(NamedTuple):
    key: str
    label: str
    meaning: str
    capability: str | None = None


KEYS = {
    "attach": Key("a", "attach", "Enter its terminal. F12 comes back.", "attach"),
    "send": Key("s", "send", "Send it another turn.", "send_turn"),
    "interrupt": Key("i", "interrupt", "Stop its turn and keep the session.", "interrupt"),
    "respond": Key("r", "respond", "Answer its escalation.", "respond"),
    "peek": Key("p", "peek", "Give its output the whole pane, or take that back."),
    "turns": Key("t", "turns", "List its turns, with the diff of each."),
    "rollback": Key("b", "roll back", "Preview a restore, then confirm it.", "rollback_files"),
    "pause": Key("z", "pause", "Freeze it, or let it go on.", "pause"),
    "copy": Key("c", "copy id", "Copy the session's id."),
    "open": Key("o", "open", "Open its worktree."),
    "end": Key("e", "end", "End it. The worktree is kept."),
}


def label(name: str, session: Session | None) -> str:
    return "resume" if name == "pause" and session and session.paused else KEYS[name].label


def availability(name: str, session: Session | None, waiting: Sequence[Escalation]) -> Capability:
    if session is None:
        return Capability(False, "there is no session")
    match name:
        case "respond" if not waiting:
            return Capability(False, "nothing is waiting for an answer")
        case "end" if session.ended_at:
            return Capability(False, "the session has ended")
        case "open" if not session.worktree.is_dir():
            return Capability(False, "its worktree is gone")
        case "open" if not (os.getenv("VISUAL") or os.getenv("EDITOR") or desktop.opener()):
            return Capability(False, "there is no desktop, and neither $VISUAL nor $EDITOR is set")
        case "pause" if session.paused and not session.outcome:
            return Capability(True)
    needed = KEYS[name].capability
    return capability(session, needed) if needed else Capability(True)
