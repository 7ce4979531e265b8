"""What is uncommitted in a checkout, found without trusting anything that is in it.

Git is never started inside a nested repository, whose configuration can name programs to run.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import GitError, git, git_command
from gemba_tasks.scm.layout import own_folder, untrusted_git
from gemba_tasks.scm.submodules import MAX_NESTING, pointers_in

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}
# How many fields come before the path in each kind of line of `status --porcelain=v2`.
_FIELDS = {"1": 8, "u": 10, "?": 1}


@dataclass
class Status:
    head: str | None = None
    branch: str | None = None
    upstream: str | None = None
    ahead: int | None = None
    behind: int | None = None
    operation: str | None = None
    staged: list[str] = field(default_factory=list)
    modified: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)
    conflicted: list[str] = field(default_factory=list)

    @property
    def changes(self) -> dict[str, list[str]]:
        kinds = ("staged", "modified", "untracked", "conflicted")
        return {kind: getattr(self, kind) for kind in kinds}


def branch_in(git_folder: Path) -> str | None:
    """The branch that a worktree has checked out, or is rebasing."""
    for name in ("rebase-merge/head-name", "rebase-apply/head-name", "HEAD"):
        if (git_folder / name).is_file():
            ref = os.fsdecode((git_folder / name).read_bytes()).strip().removeprefix("ref: ")
            return ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
    return None


def operation_in(git_folder: Path) -> str | None:
    """The merge, rebase or the like that is in progress."""
    found = (name for marker, name in _OPERATIONS.items() if (git_folder / marker).exists())
    return next(found, None)


def read_status(project: Project, worktree: Path) -> Status:
    git_folder = own_folder(project, worktree)
    printed = untrusted_git(
        git_folder,
        worktree,
        *("status", "--porcelain=v2", "-z", "--branch", "--ahead-behind", "--no-renames"),
        *("--untracked-files=all", "--ignore-submodules=dirty"),
    )
    status = Status()
    for line in filter(None, printed.split("\0")):
        (_read_header if line[0] == "#" else _read_change)(status, line)
    dirty = _dirty_submodules(git_folder, worktree, {}, MAX_NESTING)
    status.modified += [path for path in dirty if path not in status.modified]
    status.operation = operation_in(git_folder)
    status.branch = status.branch or branch_in(git_folder)
    return status


def branch_status(project: Project, branch: str) -> Status:
    """The status of a branch that is in no worktree: its commit and its upstream."""
    fields = "--format=%(objectname)%00%(upstream:short)%00%(upstream:track,nobracket)"
    listed = git(project.root, "for-each-ref", "--count=1", fields, f"refs/heads/{branch}")
    if not listed:
        raise Refused("branch_gone", f"the branch {branch} is gone.", "gemba checkpoint list")
    head, upstream, track = listed.split("\0")
    status = Status(head, branch, upstream or None)
    if upstream and track != "gone":
        counts = dict(part.split(" ") for part in track.split(", ") if part)
        status.ahead, status.behind = int(counts.get("ahead", 0)), int(counts.get("behind", 0))
    return status


def _read_header(status: Status, line: str) -> None:
    match line.split(" ")[1:]:
        case ["branch.oid", commit] if commit != "(initial)":
            status.head = commit
        case ["branch.head", name] if name != "(detached)":
            status.branch = name
        case ["branch.upstream", name]:
            status.upstream = name
        case ["branch.ab", ahead, behind]:
            status.ahead, status.behind = int(ahead), -int(behind)


def _read_change(status: Status, line: str) -> None:
    path = line.split(" ", _FIELDS[line[0]])[-1]
    if line[0] == "?":
        status.untracked.append(path)
    elif line[0] == "u":
        status.conflicted.append(path)
    else:
        if line[2] != ".":
            status.staged.append(path)
        if line[3] != ".":
            status.modified.append(path)


def _dirty_submodules(git_folder: Path, files: Path, env: dict[str, str], depth: int) -> list[str]:
    """Submodules with changes. Each is read by its index, under the project's configuration."""
    if not (files / ".gitmodules").is_file():
        return []
    if not depth:
        raise Refused(
            "submodules_too_deep",
            f"submodules nest more than {MAX_NESTING} deep at {files}.",
            git_command(files, "submodule", "deinit", "--all"),
        )
    listed = untrusted_git(git_folder, files, "ls-files", "--stage", "-z", env=env)
    return [
        path
        for path, commit in pointers_in(listed).items()
        if (files / path / ".git").exists() and _differs(git_folder, files / path, commit, depth)
    ]


def _differs(git_folder: Path, files: Path, commit: str, depth: int) -> bool:
    """Whether a submodule holds anything but `commit`. One that git cannot read may."""
    try:
        nested = Path(git(git_folder, "rev-parse", "--resolve-git-dir", files / ".git"))
        if not (nested / "index").is_file():
            return True
        env = {"GIT_INDEX_FILE": f"{nested}/index", "GIT_OBJECT_DIRECTORY": f"{nested}/objects"}
        excludes = [f"--exclude-from={p}" for p in [nested / "info/exclude"] if p.is_file()]
        questions = (
            ("diff-index", "--cached", "--name-only", "--ignore-submodules=dirty", commit),
            ("ls-files", "--modified", "--others", "--exclude-standard", *excludes),
        )
        if any(untrusted_git(git_folder, files, *question, env=env) for question in questions):
            return True
    except GitError:
        return True
    return bool(_dirty_submodules(git_folder, files, env, depth - 1))
