"""The requests that the user has answered with `always`, kept for the project."""

import json
from pathlib import Path

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_text, write_atomically
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.escalations import ANSWERS
from gemba_tasks.ledger.sessions import Session

_VERSION = 1
_USUAL = ANSWERS["permission_prompt"]
# The answers of a request that can be remembered.
WITH_ALWAYS = {
    "approve": _USUAL["approve"],
    "always": "allow it, and the same request in this project from now on",
} | _USUAL


def to_leave(command: str) -> str:
    """Name the request to run a command outside the sandbox, whichever agent makes it."""
    return f"run outside the sandbox: {command}"


def approvals_path(project: Project) -> Path:
    return project.state / "approvals.json"


def approvals(project: Project) -> list[str]:
    """List the remembered requests. A file that cannot be read allows nothing."""
    try:
        stored = json.loads(read_text(approvals_path(project)))
        return [str(each) for each in stored["allowed"]] if stored["version"] == _VERSION else []
    except ValueError, LookupError, TypeError, Refused:
        return []


def is_approved(session: Session, request: str) -> bool:
    return _in_any_worktree(session, request) in approvals(session.project)


def remember(session: Session, request: str) -> None:
    """Allow this exact request from now on, for every agent of the project."""
    path = approvals_path(session.project)
    with locked(path.parent / Lock.APPROVALS):
        allowed = dict.fromkeys([*approvals(session.project), _in_any_worktree(session, request)])
        stored = json.dumps({"version": _VERSION, "allowed": list(allowed)}, indent=1)
        write_atomically(path, stored.encode(), sync=True)


def _in_any_worktree(session: Session, request: str) -> str:
    return request.replace(str(session.worktree), "{{worktree}}")
