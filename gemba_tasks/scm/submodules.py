"""Submodules: where their commits are kept, and how those reach a worktree and come back.

Each worktree has a clone of its own, inside the submodule's folder, so that a sandbox or a
container that holds the worktree holds it too. Git never runs in such a clone from here.
"""

import os
import re
from pathlib import Path
from urllib.parse import quote

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import commit_of, git, git_command, run_git
from gemba_tasks.scm.layout import common_folder

MAX_NESTING = 8
_GITLINK = "160000"
_KEPT = "refs/gemba/commits"


def pointers_in(staged: str) -> dict[str, str]:
    """Return each submodule's path and commit, from the output of `git ls-files --stage -z`."""
    entries = (entry.split("\t", 1) for entry in staged.split("\0") if entry.startswith(_GITLINK))
    return {path: facts.split()[1] for facts, path in entries if facts.endswith(" 0")}


def is_populated(checkout: Path, path: str) -> bool:
    """Say whether a repository is checked out at `path`, and not behind a link."""
    folder = checkout / path
    return os.path.lexists(folder / ".git") and folder.resolve() == checkout.resolve() / path


def source_of(project: Project, path: str) -> Path | None:
    """Find the repository that keeps a submodule's commits. `path` is from the project's top."""
    if is_populated(project.root, path):
        return project.root / path
    spare = _own_source(project, path)
    return spare if spare.is_dir() else None


def clone(source: Path, folder: Path) -> None:
    """Give an empty folder a repository with all that `source` has, and no files yet."""
    # Hard links would let an agent write the user's objects, and a container cannot borrow them.
    # The settings let a plain `git submodule update` there fetch what other beads have committed.
    settings = ("protocol.file.allow=always", f"remote.origin.fetch=+{_KEPT}/*:{_KEPT}/*")
    options = ("--quiet", "--no-checkout", "--no-hardlinks", "--origin=origin")
    configured = (f"--config={each}" for each in (*settings, "submodule.active=."))
    run_git(source, "-c", settings[0], "clone", *options, *configured, "--", source, folder)


def are_saved(source: Path, commits: list[str]) -> bool:
    """Say whether the refs of `source` hold all of these commits, so that they will last."""
    asked = ("rev-list", "--max-count=1", "--stdin", "--not", "--all")
    answer = run_git(source, *asked, stdin="\n".join(commits).encode(), ok=None)
    return answer.returncode == 0 and not answer.stdout


def save_commit(project: Project, checkout: Path, path: str, commit: str) -> None:
    """Copy a commit from a worktree's submodule to the project's, where no branch moves."""
    if (source := source_of(project, path)) and are_saved(source, [commit]):
        return
    if not source:
        source, hashes = _own_source(project, path), "sha1" if len(commit) == 40 else "sha256"
        git(project.root, "init", "--quiet", "--bare", f"--object-format={hashes}", source)
    options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
    wanted = (checkout / path, f"{commit}:{_KEPT}/{commit}")
    fetch = (
        "-c",
        "protocol.file.allow=always",
        "fetch",
        *options,
        "--no-auto-gc",
        "--update-shallow",
    )
    run_git(source, *fetch, *wanted, env={"GIT_NO_LAZY_FETCH": "1"})


def unpushed_pointer(project: Project, head: str) -> Refused | None:
    """Return the refusal, if commits that no remote has name a submodule's commit that none has."""
    if not (project.root / ".gitmodules").is_file() and not _own_source(project, "").is_dir():
        return None
    raw = ("log", "--format=", "--raw", "-z", "-m", "--no-abbrev", "--no-renames")
    listed = git(project.root, *raw, "--ignore-submodules=none", head, "--not", "--remotes", "--")
    for commit, path in re.findall(rf":\d+ {_GITLINK} \w+ (\w+) \w+\0([^\0]+)\0", listed):
        source = source_of(project, path)
        if source and commit_of(source, commit) and not _is_on_a_remote(source, commit):
            push = git_command(source, "push", "origin", f"{commit}:refs/heads/BRANCH")
            return Refused(
                "submodule_not_pushed",
                f"the submodule {path} is set to {commit[:12]}, which none of its remotes has.",
                f"Push that commit first:  {push}\n"
                f"If it is there already:  {git_command(source, 'fetch', '--all')}",
            )
    return None


def _own_source(project: Project, path: str) -> Path:
    """Return Gemba's repository for a submodule that the main checkout does not have."""
    return common_folder(project) / "gemba-modules" / quote(path, safe="")


def _is_on_a_remote(source: Path, commit: str) -> bool:
    return bool(git(source, "for-each-ref", "--count=1", f"--contains={commit}", "refs/remotes"))
