"""A walk and its items as JSON, and as text."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from gemba_tasks.core.clock import iso
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger.evidence import evidence_of, flags_among
from gemba_tasks.ledger.placements import of_session
from gemba_tasks.ledger.sessions import sessions_of
from gemba_tasks.ledger.walks import Item, Walk
from gemba_tasks.scm.local_health import local_health
from gemba_tasks.walks.decisions import choices
from gemba_tasks.walks.walk import summary, summary_path
from gemba_tasks.walks.work import diff_of

_LAST_LINES = 15


def walk_json(project: Project, walk: Walk | None) -> dict[str, Any]:
    ended = walk and walk.ended_at
    return {
        "id": walk and walk.id,
        "since": walk and iso(walk.since),
        "ended_at": iso(ended) if ended else None,
        "items": [item.as_json() for item in walk.items] if walk else [],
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
    diff = diff_of(project, item.bead)
    return item.as_json() | {
        "session": elsewhere.session if elsewhere else session and session.id,
        "evidence": evidence_of(session) if session else told,
        "health": local_health(project, session.worktree).summary()
        if session and left_over
        else None,
        "diff": diff and asdict(diff),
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
        parts += [diff["stat"], diff["patch"] if patch else ""]
    elif view["kind"] != "filed":
        parts.append("No committed change.")
    if view["decision"]:
        parts.append(f"Decided: {view['decision']}. {view['outcome']}")
    else:
        parts.append("\n".join(_choice_text(*each) for each in view["choices"].items()))
    return "\n\n".join(filter(None, parts))


def _evidence_text(item: Mapping[str, Any]) -> str:
    line = f"  {item['kind']} ({item['source']}): {item['summary']}"
    tail = item["detail"].splitlines()[-_LAST_LINES:] if item["kind"] == "test_result" else []
    return "\n".join([line, *(f"    | {each}" for each in tail)])


def _choice_text(name: str, choice: Mapping[str, Any]) -> str:
    said = choice["effect"] if choice["available"] else f"(unavailable: {choice['reason']})"
    return f"  {name:8} {said.replace('TEXT', 'note')}"


def _indented(text: str) -> str:
    return "\n".join(f"  | {line}" for line in text.splitlines())
