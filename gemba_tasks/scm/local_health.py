"""The checks of a checkout that need no network. They change nothing."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemba_tasks.core.clock import duration, iso
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line
from gemba_tasks.scm import divergence
from gemba_tasks.scm.analysis import Analysis, analysis_status
from gemba_tasks.scm.git import git_command
from gemba_tasks.scm.status import Status, branch_status, read_status


@dataclass
class LocalHealth:
    """How a checkout or a branch stands.

    None stands for what is unknown or does not apply. `fault` says why git could not tell.
    """

    worktree: Path | None
    status: Status
    base: str | None = None
    unpushed: int | None = None
    fetched_at: float | None = None
    conflicts: list[str] | None = None
    analysis: Analysis = "unavailable"
    fault: GembaError | None = None
    confirmed: bool = False
    """The remote has just been seen to match the last fetch."""

    @property
    def clean(self) -> bool | None:
        return None if self.fault or not self.worktree else not any(self.status.changes.values())

    @property
    def problems(self) -> list[GembaError]:
        return [self.fault] if self.fault else list(self._problems())

    def as_json(self) -> dict[str, Any]:
        status = self.status
        counts = {kind: len(paths) for kind, paths in status.changes.items()}
        return {
            "worktree": self.worktree and str(self.worktree),
            "clean": self.clean,
            "changes": None if self.clean is None else counts,
            "operation": status.operation,
            "head": status.head,
            "branch": status.branch,
            "upstream": status.upstream,
            "ahead": status.ahead,
            "behind": status.behind,
            "unpushed": self.unpushed,
            "fetched_at": iso(self.fetched_at) if self.fetched_at else None,
            "base": self.base,
            "merges_cleanly": None if self.conflicts is None else not self.conflicts,
            "conflicts": self.conflicts,
            "analysis": self.analysis,
            "problems": [problem.as_json() for problem in self.problems],
            "summary": self.summary(),
        }

    def summary(self) -> str:
        if self.fault:
            return one_line(f"unknown: {self.fault.message}", 200)
        status = self.status
        parts = [status.branch or "detached HEAD", self.describe_changes()]
        if status.operation:
            parts.append(f"{status.operation} in progress")
        if status.upstream:
            parts.append(self.describe_upstream())
        if self.unpushed:
            parts.append(f"{self.unpushed:,} unpushed")
        if self.base:
            parts.append(self.describe_merge())
        return one_line("; ".join(parts), 300)

    def describe_changes(self) -> str:
        counts = [f"{len(paths):,} {kind}" for kind, paths in self.status.changes.items() if paths]
        return (
            f"dirty: {', '.join(counts)}" if counts else "clean" if self.worktree else "no worktree"
        )

    def describe_upstream(self) -> str:
        status = self.status
        if status.ahead is None:
            return f"{status.upstream} is gone" if status.upstream else "no upstream"
        return f"{status.ahead} ahead, {status.behind} behind {status.upstream} ({self.age()})"

    def describe_merge(self) -> str:
        if self.conflicts is None:
            return f"unknown whether it merges into {self.base}"
        if self.conflicts:
            return f"conflicts with {self.base} in {count(len(self.conflicts), 'file')}"
        return f"merges cleanly into {self.base}"

    def age(self) -> str:
        if self.confirmed:
            return "checked now"
        if self.fetched_at is None:
            return "time of last fetch unknown"
        return f"as of {duration(time.time() - self.fetched_at)} ago"

    def command(self, *words: str) -> str:
        """A git command on this branch, for the operator to paste."""
        if self.worktree:
            return git_command(self.worktree, *words)
        switch = ["git", "switch", self.status.branch or ""]
        return f"{shlex.join(switch)} && {shlex.join(['git', *words])}"

    def _problems(self) -> Iterator[GembaError]:
        status = self.status
        if operation := status.operation:
            ways = ["reset"] if operation == "bisect" else ["--continue", "--abort"]
            fix = "\n".join(self.command(operation, way) for way in ways)
            yield GembaError("operation_in_progress", f"a {operation} is in progress.", fix)
        elif not status.branch:
            fix = self.command("switch", "-c", "NAME")
            yield GembaError("detached", "HEAD is on no branch.", fix)
        if self.clean is False:
            fix = f"{self.command('add', '-A')} && {self.command('commit')}"
            yield GembaError("dirty", f"the worktree is {self.describe_changes()}.", fix)
        if not status.head:
            fix = self.command("commit", "--allow-empty", "-m", "Start")
            yield GembaError("no_commits", "the branch has no commit yet.", fix)
        elif status.upstream and status.ahead is None:
            fix = self.command("branch", "--unset-upstream")
            yield GembaError("upstream_gone", f"{self.describe_upstream()}.", fix)
        if status.behind:
            fix = self.command("pull", "--no-rebase" if status.ahead else "--ff-only")
            yield GembaError("behind", f"the branch is {self.describe_upstream()}.", fix)
        if self.base and self.conflicts:
            message = f"it {self.describe_merge()}: {one_line(', '.join(self.conflicts), 200)}."
            yield GembaError("conflicts", message, self.command("merge", self.base))
        elif self.base and self.conflicts is None:
            message = (
                f"it is {self.describe_merge()}. "
                "The base must exist and share history with it, and git must be 2.38 or later."
            )
            fix = self.command("merge-base", self.base, "HEAD")
            yield GembaError("merge_unknown", message, fix)
        if self.analysis in ("stale", "unavailable"):
            fix = f"cd {shlex.quote(str(self.worktree))} && gitnexus analyze"
            yield GembaError("analysis", f"the source analysis is {self.analysis}.", fix)


def local_health(project: Project, worktree: Path, base: str | None = None) -> LocalHealth:
    """Check the main checkout or a worktree, and with `base`, whether it would merge into that.

    A checkout that cannot be read is a result, with `clean` None, and not an exception.
    """
    try:
        health = LocalHealth(worktree, read_status(project, worktree))
        health.analysis = analysis_status(worktree, health.status)
        return _with_standing(project, health, base)
    except GembaError as error:
        return LocalHealth(worktree, Status(), fault=error)


def main_checkout_health(project: Project) -> LocalHealth:
    """Check the main checkout, but for the tracker's files, which every claim changes."""
    health = local_health(project, project.root)
    for paths in health.status.changes.values():
        paths[:] = [it for it in paths if not (project.root / it).is_relative_to(project.beads)]
    return health


def branch_health(project: Project, branch: str, base: str | None) -> LocalHealth:
    """As `local_health`, for a branch that has no worktree."""
    try:
        health = LocalHealth(None, branch_status(project, branch), analysis="missing")
        return _with_standing(project, health, base)
    except GembaError as error:
        return LocalHealth(None, Status(), fault=error)


def _with_standing(project: Project, health: LocalHealth, base: str | None) -> LocalHealth:
    status = health.status
    health.fetched_at = divergence.fetched_at(project, status.upstream)
    health.unpushed = divergence.unpushed(project, status.head) if status.head else 0
    if base and base != status.branch and status.head:
        health.base = base
        health.conflicts = divergence.merge_conflicts(project, base, status.head)
    return health
