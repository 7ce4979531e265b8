"""A walk and its items as JSON, and as text."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line, spelled_out
from gemba_tasks.ledger.evidence import evidence_of, flag_texts, flags_among, stored
from gemba_tasks.ledger.placements import of_session
from gemba_tasks.ledger.sessions import sessions_of
from gemba_tasks.ledger.walks import Item, Walk
from gemba_tasks.scm.local_health import local_health
from gemba_tasks.walks.decisions import choices
from gemba_tasks.walks.walk import summary, summary_path
from gemba_tasks.work.change import change_of

MAX_PATCH_LINES = 20_000
MAX_PATCH_CHARACTERS = 1_000_000
_LAST_LINES = 15


def walk_json(project: Project, walk: Walk | None) -> dict[str, Any]:
    ended = walk and walk.ended_at
    return {
        "id": walk and walk.id,
        "since": walk and iso(walk.since),
        "ended_at": iso(ended) if ended else None,
        "items": [it.as_json() | {"flags": _flags(project, it)} for it in walk.items]
        if walk
        else [],
        "pending": len(walk.pending) if walk and not ended else 0,
        "summary": summary(walk) if walk and ended else None,
        "summary_path": str(summary_path(project, walk)) if walk and ended else None,
    }


def item_json(project: Project, item: Item) -> dict[str, Any]:
    """Return the item with the evidence of the bead's latest session, and its diff."""
    elsewhere = of_session(project, item.bead)
    session = None if elsewhere else next(reversed(sessions_of(project, item.bead)), None)
    told = elsewhere.receipt.get("evidence", []) if elsewhere else []
    left_over = session and not session.accepted and session.worktree.is_dir()
    return item.as_json() | {
        "session": elsewhere.session if elsewhere else session and session.id,
        "evidence": evidence_of(session) if session else told,
        "health": local_health(project, session.worktree).summary()
        if session and left_over
        else None,
        "diff": _diff(project, item.bead),
        "choices": {
            name: {"available": it.available, "effect" if it.available else "reason": it.reason}
            for name, it in choices(project, item).items()
        },
    }


def item_text(view: Mapping[str, Any], patch: bool) -> str:
    title = f"{view['number']}. {view['kind']}: {view['bead']}  {one_line(view['title'], 200)}"
    parts = [title, _indented(view["detail"]), view["health"] and f"Worktree: {view['health']}"]
    parts.append("\n".join(each["summary"] for each in flags_among(view["evidence"])))
    if view["evidence"]:
        parts.append("\n".join(["Evidence", *map(_evidence_text, view["evidence"])]))
    if (diff := view["diff"]) and diff["stat"]:
        parts += [diff["stat"], spelled_out(diff["patch"]) if patch else ""]
    elif view["kind"] != "filed":
        parts.append("No change.")
    if view["decision"]:
        parts.append(f"Decided: {view['decision']}. {view['outcome']}")
    else:
        parts.append("\n".join(_choice_text(*each) for each in view["choices"].items()))
    return "\n\n".join(filter(None, parts))


def _flags(project: Project, item: Item) -> list[str]:
    if elsewhere := of_session(project, item.bead):
        return flag_texts(elsewhere.receipt.get("evidence", []))
    return flag_texts(it for each in sessions_of(project, item.bead)[-1:] for it in stored(each))


def _diff(project: Project, bead_id: str) -> dict[str, str] | None:
    with suppress(Refused):  # No agent has worked on it, or its work is gone.
        change, command = change_of(project, bead_id), f"gemba diff {bead_id}"
        lines = sum((each.added or 0) + (each.removed or 0) for each in change.files)
        patch = change.patch().rstrip() if lines <= MAX_PATCH_LINES else None
        if patch is None or len(patch) > MAX_PATCH_CHARACTERS:
            patch = f"The diff is too long to show here. Read it with:  {command}"
        return {"stat": change.stat() if change.files else "", "patch": patch, "command": command}
    return None


def _evidence_text(item: Mapping[str, Any]) -> str:
    line = f"  {item['kind']} ({item['source']}): {item['summary']}"
    tail = item["detail"].splitlines()[-_LAST_LINES:] if item["kind"] == "test_result" else []
    return "\n".join([line, *(f"    | {each}" for each in tail)])


def _choice_text(name: str, choice: Mapping[str, Any]) -> str:
    said = choice["effect"] if choice["available"] else f"(unavailable: {choice['reason']})"
    return f"  {name:8} {said.replace('TEXT', 'note')}"


def _indented(text: str) -> str:
    return "\n".join(f"  | {line}" for line in text.splitlines())
