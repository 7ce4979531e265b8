"""Removing finished worktrees, and never one that holds anything found nowhere else."""

import filecmp
import fnmatch
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.checkpoints.capture import forget_worktree
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import claim_lock, latest_in_worktree, live_beads
from gemba_tasks.ledger.worktrees import forget_setup, provided_files
from gemba_tasks.scm.git import git
from gemba_tasks.scm.layout import linked_worktrees
from gemba_tasks.scm.worktrees import Worktree, list_worktrees, remove_worktree
from gemba_tasks.worktrees import workspace
from gemba_tasks.worktrees.spares import remove_spare

# Ignored files that a tool makes again by itself.
_REBUILT = (
    *("__pycache__", "*.py[co]", "*.egg-info", ".venv", "venv", ".tox", ".nox", ".*_cache"),
    *("node_modules", "target", "build", "dist", ".next", ".gradle", ".cache", ".hypothesis"),
    *("*.o", "*.class", ".coverage", "coverage", "htmlcov", ".DS_Store"),
)


@dataclass(frozen=True)
class Disposal:
    path: Path
    reason: str | None
    """Why it is kept."""


def clean(project: Project, *, dry_run: bool, discard_ignored: bool) -> list[Disposal]:
    """Remove the finished worktrees of sessions, and no others. Branches are always kept."""
    verdicts = []
    for worktree in list_worktrees(project):
        if session := latest_in_worktree(project, worktree.path):
            with claim_lock(project, session.bead):
                live = session.bead in live_beads(project)
                reason = (
                    "its session is live"
                    if live
                    else _reason_to_keep(project, worktree, discard_ignored)
                )
                if not reason and not dry_run:
                    remove_worktree(project, worktree.path)
                    forget_setup(project, worktree.path)
                    forget_worktree(project, worktree.path)
            verdicts.append(Disposal(worktree.path, reason))
    if not dry_run and (spare := remove_spare(project)):
        verdicts.append(Disposal(spare, None))
    return verdicts


def _reason_to_keep(project: Project, worktree: Worktree, discard_ignored: bool) -> str | None:
    if worktree.locked:
        return "it is locked"
    reachable = ("for-each-ref", "--count=1", f"--contains={worktree.head}")
    if not worktree.branch and not git(project.root, *reachable):
        return "it has commits that are on no branch"
    if not worktree.path.is_dir():
        return None
    if not (worktree.path / ".git").is_file():
        return "git no longer knows it as a worktree"
    if dirty := workspace.uncommitted_in(project, worktree.path):
        return f"it has uncommitted work, such as {dirty[0]}"
    entries = workspace.host_git(project, worktree.path, "ls-files", "-z", "-v", "--stage").split(
        "\0"
    )
    for entry in filter(None, entries):
        path = worktree.path / entry.partition("\t")[2]
        if entry[2:8] == "160000" and (path / ".git").exists():
            return f"it holds a repository of its own, {path.name}"
        if (entry[0].islower() or entry[0] == "S") and path.exists():
            return f"git was told to overlook changes to {path.name}"
    if (linked_worktrees(project)[worktree.path] / "modules").is_dir():
        return "it holds the repositories of submodules"
    if not discard_ignored and (unique := _ignored_and_unique(project, worktree.path)):
        return f"it has ignored files found nowhere else, such as {unique} (--discard-ignored)"
    return None


def _ignored_and_unique(project: Project, worktree: Path) -> str | None:
    others = ("ls-files", "-z", "--others", "--exclude-standard", "--ignored", "--directory")
    provided = provided_files(project, worktree) or {}
    secrets = [name for name, signature in provided.items() if signature is None]
    waiting = [
        worktree / name
        for name in [*workspace.host_git(project, worktree, *others).split("\0"), *secrets]
        if name
    ]
    while waiting:
        path = waiting.pop()
        twin = project.root / path.relative_to(worktree)
        if path.is_symlink() or any(fnmatch.fnmatch(path.name, name) for name in _REBUILT):
            continue
        if path.is_dir():
            waiting += path.iterdir()
        elif path.is_file() and not (twin.is_file() and filecmp.cmp(path, twin, shallow=False)):
            return str(path.relative_to(worktree))
    return None
