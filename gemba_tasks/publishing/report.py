"""One checkout's readiness, as JSON. `checks` holds the rows of the table that people see."""

from dataclasses import replace
from typing import Any

from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.publishing import rows
from gemba_tasks.publishing.actions import Candidate, actions
from gemba_tasks.publishing.forges.contract import Access, Review
from gemba_tasks.publishing.remote_health import RemoteHealth
from gemba_tasks.publishing.subjects import Subject
from gemba_tasks.scm import divergence
from gemba_tasks.scm.local_health import LocalHealth

_UNREACHED = ("no_remote", "remote_unreachable", "git_timeout", "no_answer")


def report(
    project: Project,
    subject: Subject,
    local: LocalHealth,
    health: RemoteHealth,
    beads: rows.Check,
    tracked: dict[str, str],
) -> dict[str, Any]:
    status = local.status
    local, moved = _with_live_heads(project, local, health, tracked)
    review = health.review(status.branch)
    checks = [
        *rows.local_checks(local),
        rows.remote_check(project, local, health, moved),
        rows.auth_check(health),
        rows.review_check(review, local, health),
        beads,
        rows.analysis_check(local),
    ]
    problems = dict.fromkeys(problem for check in checks for problem in check.problems)
    bead = subject.bead if status.branch == subject.branch else None
    candidate = Candidate(status.branch, status.head, subject.base, bead)
    return local.as_json() | {
        "session": subject.session,
        "bead": subject.bead,
        "remote": _remote_json(health, moved),
        "auth": _auth_json(health),
        "review": _review_json(review),
        "beads": {"healthy": beads.state == "ok", "detail": beads.detail},
        "actions": {name: it.as_json() for name, it in actions(project, candidate, health).items()},
        "checks": [{"name": it.name, "state": it.state, "detail": it.detail} for it in checks],
        "problems": [problem.as_json() for problem in problems],
    }


def _with_live_heads(
    project: Project, local: LocalHealth, health: RemoteHealth, tracked: dict[str, str]
) -> tuple[LocalHealth, bool]:
    """Correct the last fetch by what the remote has now, and say if the upstream has moved."""
    heads, status = health.heads, local.status
    if not isinstance(heads, dict) or not health.remote or not status.head:
        return local, False
    prefix = f"{health.remote.name}/"
    still_there = [
        commit
        for name, commit in tracked.items()
        if not name.startswith(prefix) or name.removeprefix(prefix) in heads
    ]
    held = {*heads.values(), *still_there}
    local = replace(local, unpushed=divergence.commits_beyond(project, status.head, held))
    if not status.upstream or not status.upstream.startswith(prefix):
        return local, False
    moved = heads.get(status.upstream.removeprefix(prefix)) != tracked.get(status.upstream)
    return replace(local, confirmed=not moved), moved


def _remote_json(health: RemoteHealth, moved: bool) -> dict[str, Any]:
    remote, heads = health.remote, health.heads
    reachable = isinstance(heads, dict)
    unasked = isinstance(heads, GembaError) and heads.code not in _UNREACHED
    return {
        "configured": bool(remote),
        "name": remote and remote.name,
        "url": remote and remote.shown_url,
        "reachable": None if unasked else reachable,
        "fetch_needed": moved if reachable else None,
        "forge": health.forge and health.forge.name,
    }


def _auth_json(health: RemoteHealth) -> dict[str, Any]:
    access = health.access
    if isinstance(access, Access):
        shown = ("source", "may_push", "repository", "target")
        return {"state": "ok"} | {name: getattr(access, name) for name in shown}
    state = rows.AUTH_STATES.get(access.code, "unknown")
    return {"state": state, "may_push": None, "reason": access.message}


def _review_json(review: Review | GembaError | None) -> dict[str, Any]:
    if isinstance(review, GembaError):
        state = "unsupported" if review.code == "forge_unsupported" else "unknown"
        return {"state": state, "reason": review.message}
    return review.as_json() if review else {"state": "none"}
