"""The cockpit's keys, and whether each works on a row now."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gemba_tasks.beads.graph import Graph
from gemba_tasks.cli import desktop
from gemba_tasks.cli.cockpit.overview import Row, is_running
from gemba_tasks.sessions.capabilities import capability


class Key(NamedTuple):
    key: str
    label: str
    meaning: str
    capability: str | None = None


KEYS = {
    "respond": Key("r", "respond", "Answer its escalation.", "respond"),
    "dispatch": Key("g", "go", "Give it to an agent."),
    "diff": Key("d", "diff", "Read its whole change, and comment on lines."),
    "revise": Key("v", "revise", "Send your comments and feedback to its agent."),
    "merge": Key("m", "merge", "Merge its work, after a confirmation."),
    "publish": Key("u", "publish", "Push it and open a pull request, after a confirmation."),
    "attach": Key("a", "attach", "Enter its terminal. F12 comes back.", "attach"),
    "send": Key("s", "send", "Send it another turn.", "send_turn"),
    "interrupt": Key("i", "interrupt", "Stop its turn and keep the session.", "interrupt"),
    "peek": Key("p", "peek", "Give its output the whole pane, or take that back."),
    "turns": Key("t", "turns", "List its turns, with the diff of each."),
    "rollback": Key("b", "roll back", "Preview a restore, then confirm it.", "rollback_files"),
    "pause": Key("z", "pause", "Freeze it, or let it go on.", "pause"),
    "copy": Key("c", "copy id", "Copy its id."),
    "open": Key("o", "open", "Open its worktree."),
    "end": Key("e", "end", "End it. The worktree is kept."),
    "new": Key("n", "new task", "Type a task for an agent, in this project."),
}
ASK_GIT = ("merge", "publish")


@dataclass(frozen=True)
class Selection:
    """A row, with all else that decides what can be done to it."""

    row: Row
    graph: Graph | None = None
    busy: str = ""
    """What this cockpit is doing to it, such as "merging"."""
    from_git: Mapping[str, str | None] = field(default_factory=dict)
    """The obstacles to the keys of `ASK_GIT`, once they have been looked for."""


def label(name: str, chosen: Selection | None) -> str:
    row = chosen and chosen.row
    held = row and (row.record if row.kind == "epic" else row.session)
    return "resume" if name == "pause" and held and held.paused else KEYS[name].label


def obstacle(name: str, chosen: Selection | None) -> str | None:
    """Say why the key does not work now. None if it does."""
    if chosen is None:
        return "there is no project"
    row = chosen.row
    if name == "new":
        return None if row.project.root.is_dir() else "the project's folder is gone"
    if row.kind == "project":
        return "choose a bead or an epic"
    if name in ("dispatch", "diff", "revise", *ASK_GIT):
        return _of_work(name, chosen)
    if name == "copy":
        return None
    if row.kind == "epic":
        if name not in ("pause", "end"):
            return "choose one of the epic's beads"
        return None if is_running(row.record) else "the epic is not running"
    return _of_session(name, row)


def has_work(row: Row) -> bool:
    if row.kind == "epic":
        return bool(row.status and row.status.done and row.record)
    finished = row.state in ("done", "unmerged")
    return row.kind == "bead" and (finished or any(each.launches for each in row.sessions))


def _of_work(name: str, chosen: Selection) -> str | None:
    row = chosen.row
    if row.kind == "helper" and row.session:
        return f"this is a {row.session.role}, with no work of its own"
    if chosen.busy and name != "diff":
        return f"it is {chosen.busy}"
    if name == "dispatch":
        return _of_dispatch(row, chosen.graph)
    if not has_work(row):
        return "there is no work yet"
    return chosen.from_git.get(name, "git is being asked") if name in ASK_GIT else None


def _of_dispatch(row: Row, graph: Graph | None) -> str | None:
    if is_running(row.record):
        return "the epic is running"
    if row.session and not row.session.ended_at:
        return "an agent has it"
    if graph is None:
        return "the beads have not been read"
    if not (bead := graph.beads.get(row.id)):
        return "it is not among the beads"
    if row.kind == "epic" and row.status:
        finished = row.status.closed and len(row.status.done) == row.status.total
        return "it is done" if finished else None if row.status.total else "it has no beads"
    found = graph.obstacle(bead)
    return found.message.removesuffix(".") if found else None


def _of_session(name: str, row: Row) -> str | None:
    if not (session := row.session):
        return "there is no session"
    match name:
        case "respond" if not row.waiting:
            return "nothing is waiting for an answer"
        case "end" if session.ended_at:
            return "the session has ended"
        case "open" if not session.worktree.is_dir():
            return "its worktree is gone"
        case "open" if not (os.getenv("VISUAL") or os.getenv("EDITOR") or desktop.opener()):
            return "there is no desktop, and neither $VISUAL nor $EDITOR is set"
        case "pause" if session.paused and not session.outcome:
            return None
    needed = KEYS[name].capability
    return capability(session, needed).reason if needed else None
