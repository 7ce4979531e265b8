"""Where a commit stands against its base and the remotes. Git runs in the main checkout."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import git, run_git
from gemba_tasks.scm.layout import common_folder
from gemba_tasks.scm.merges import try_merge

MERGE_SECONDS = 10


def merge_conflicts(project: Project, base: str, head: str) -> list[str] | None:
    """The paths that a merge would leave in conflict. None if git cannot try it."""
    with tempfile.TemporaryDirectory(prefix="gemba-merge-") as scratch:
        # The trial's objects go to a scratch store, so the repository gains nothing.
        os.mkdir(f"{scratch}/info")
        with open(f"{scratch}/info/alternates", "wb") as alternates:
            alternates.write(os.fsencode(common_folder(project) / "objects"))
        env = {"GIT_OBJECT_DIRECTORY": scratch, "GIT_NO_LAZY_FETCH": "1"}
        try:
            return try_merge(project.root, base, head, env, MERGE_SECONDS).conflicts or []
        except GembaError:
            return None


def unpushed(project: Project, head: str) -> int:
    """How many commits no remote had when it was last fetched."""
    return int(git(project.root, "rev-list", "--count", head, "--not", "--remotes", "--"))


def commits_beyond(project: Project, head: str, others: Iterable[str]) -> int:
    """How many commits none of `others` holds. One that was never fetched holds nothing."""
    return int(_list_beyond(project, head, others, "--count"))


def tracked_commits(project: Project) -> dict[str, str]:
    """Each remote-tracking branch, such as `origin/main`, with its commit."""
    listed = git(
        project.root, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/remotes"
    )
    return dict(line.split(" ") for line in listed.splitlines())


def fetched_at(project: Project, upstream: str | None) -> float | None:
    """The last time that git is known to have heard of `upstream`, or of any remote branch."""
    folder = common_folder(project)
    remote, _, branch = (upstream or "origin/").partition("/")
    logs = folder / "logs/refs/remotes" / remote
    moments = []
    for log in (logs / (branch or "HEAD"), logs / "HEAD"):
        with suppress(OSError, ValueError, IndexError):
            lines = log.read_bytes().splitlines()
            # The first entry for HEAD is the clone, which logs nothing for the branches.
            entry = lines[0 if log.name == "HEAD" else -1]
            moments.append(float(entry.partition(b"\t")[0].split()[-2]))
    # A fetch that fails leaves this file empty, and one of a single branch names only that.
    mention = os.fsencode(f"branch '{branch}' of" if branch else "branch '")
    with suppress(OSError):
        if mention in (folder / "FETCH_HEAD").read_bytes():
            moments.append((folder / "FETCH_HEAD").stat().st_mtime)
    return max(moments, default=None)


def messages_beyond(project: Project, head: str, others: Iterable[str]) -> dict[str, str]:
    """Return the message of each commit that none of `others` holds."""
    options = ("--no-commit-header", "--encoding=UTF-8", "--format=%H %B%x00")
    entries = _list_beyond(project, head, others, *options).split("\0\n")
    return dict(entry.split(" ", 1) for entry in entries if entry)


def _list_beyond(project: Project, head: str, others: Iterable[str], *options: str) -> str:
    asked = "".join([f"{head}\n", *(f"^{commit}\n" for commit in others)])
    listing = ("rev-list", *options, "--ignore-missing", "--stdin")
    return run_git(project.root, *listing, stdin=asked.encode()).stdout.decode(errors="replace")
