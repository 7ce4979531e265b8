"""Commands in a session's worktree. They run where its agent runs, so a sandbox holds them too."""

import json
from pathlib import Path

from gemba_tasks import ledger
from gemba_tasks.backends.backend import Finished
from gemba_tasks.project import Project
from gemba_tasks.scm.git import GitError
from gemba_tasks.sessions.kit import session_variables
from gemba_tasks.sessions.model import Session

STATUS = ("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames")


def try_worktree_git(session: Session, *args: str) -> Finished:
    return session.backend.git(session, args)


def worktree_git(session: Session, *args: str) -> str:
    result = try_worktree_git(session, *args)
    if result.status != 0:
        raise GitError(
            "git_failed",
            f"git failed in {session.worktree}: {result.output.strip()}",
            "The work is still in that worktree. Mend what git names, then dispatch with --reuse.",
        )
    return result.output.removesuffix("\n")


def run_command(session: Session, command: str, minutes: float) -> Finished:
    argv = ["sh", "-c", command]
    return session.backend.run(session, argv, session_variables(session), minutes * 60)


def uncommitted_work(session: Session) -> list[str]:
    return work_in(session.project, session.worktree, worktree_git(session, *STATUS))


def work_in(project: Project, worktree: Path, status: str) -> list[str]:
    """The paths in git's `STATUS`, less those that Gemba, the setup or the check put there."""
    provided = provided_files(project, worktree) or {}
    return [
        path
        for code, path in ((entry[:2], entry[3:]) for entry in status.split("\0") if entry)
        if path not in provided
        or code[0] not in " ?"
        or provided[path] not in (None, _signature(worktree / path))
    ]


def provided_files(project: Project, worktree: Path) -> dict[str, str | None] | None:
    """None until the worktree's setup has run."""
    rows = ledger.query(project, "SELECT provided FROM worktrees WHERE path = ?", str(worktree))
    return json.loads(rows[0]["provided"]) if rows else None


def mark_provided(session: Session, *, while_unchanged: list[str], always: list[str]) -> None:
    """Keep these files out of commits: by-products until someone edits them, secrets for good."""
    provided = provided_files(session.project, session.worktree) or {}
    provided |= {path: _signature(session.worktree / path) for path in while_unchanged}
    provided |= dict.fromkeys(always)
    sql = "REPLACE INTO worktrees VALUES (?, ?)"
    ledger.query(session.project, sql, str(session.worktree), json.dumps(provided))


def forget_setup(project: Project, worktree: Path) -> None:
    ledger.query(project, "DELETE FROM worktrees WHERE path = ?", str(worktree))


def _signature(path: Path) -> str:
    try:
        status = path.lstat()
    except OSError:
        return "absent"
    return f"{status.st_size}:{status.st_mtime_ns}"
