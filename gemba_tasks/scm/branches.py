"""The names of Gemba's branches, and the branch that work is for."""

import hashlib
import re
import shlex

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.scm.git import commit_of, git, try_git


def safe_name(bead_id: str) -> str:
    """The id itself if it is safe in a ref and a path; otherwise a likeness that is unique."""
    plain = re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", bead_id) and not bead_id.endswith(".lock")
    if plain and len(bead_id.encode()) <= 100:
        return bead_id
    likeness = re.sub(r"[^A-Za-z0-9]+", "-", bead_id)[:40].strip("-") or "id"
    return f"{likeness}-{hashlib.sha256(bead_id.encode(errors='replace')).hexdigest()[:8]}"


def bead_branch(bead_id: str) -> str:
    return f"bead/{safe_name(bead_id)}"


def epic_branch(epic_id: str) -> str:
    return f"epic/{safe_name(epic_id)}"


def branch_tip(project: Project, branch: str) -> str | None:
    return commit_of(project.root, f"refs/heads/{branch}")


def lag_behind_upstream(project: Project, base: str) -> str | None:
    """Say how far a local branch is behind its upstream as last fetched, and how to catch up."""
    listing = "--format=%(refname)%00%(upstream:short)%00%(upstream:track,nobracket)"
    listed = git(project.root, "for-each-ref", "--count=1", listing, f"refs/heads/{base}")
    found = re.fullmatch(rf"refs/heads/{re.escape(base)}\0(.*)\0.*behind (\d+)", listed)
    if not found:
        return None
    return (
        f"{base} is {count(int(found[2]), 'commit')} behind {found[1]}, which agents will not see."
        f" Pull first, or start from there:  --base {shlex.quote(found[1])}"
    )


def default_branch(project: Project) -> str:
    """The remote's default if it names one, else the usual names, else the one checked out."""
    listing = "--format=%(refname)%00%(symref)%00%(HEAD)"
    refs = git(project.root, "for-each-ref", listing, "refs/heads", "refs/remotes/*/HEAD")
    rows = [line.split("\0") for line in refs.splitlines()]
    local = [ref.removeprefix("refs/heads/") for ref, _, _ in rows if ref.startswith("refs/heads/")]
    remote_heads = sorted((row for row in rows if row[1]), key=lambda row: "/origin/" not in row[0])
    for ref, target, _ in remote_heads[:1]:
        name = target.removeprefix(ref.removesuffix("HEAD"))
        return name if name in local else target.removeprefix("refs/remotes/")
    current = [ref.removeprefix("refs/heads/") for ref, _, mark in rows if mark == "*"]
    usual = [try_git(project.root, "config", "init.defaultBranch"), "main", "master", "trunk"]
    known = [name for name in usual if name in local]
    for name in [*(name for name in current if name in known), *known, *current]:
        return str(name)
    if not commit_of(project.root, "HEAD") and not local:
        raise Refused(
            "no_commit",
            f"{project.root} has no commit yet, and a worktree starts from one.",
            "Make one:  git add -A && git commit -m 'First commit'",
        )
    raise Refused(
        "no_default_branch",
        f"cannot tell which branch of {project.root} is its default.",
        "Name it:  gemba dispatch BEAD --base BRANCH",
    )
