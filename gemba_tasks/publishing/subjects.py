"""The branches that readiness and publish are about, and what keeps one from being published."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.capability import Capability
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import Session, find_session, latest_on_branch
from gemba_tasks.publishing.forges.contract import Access, PullRequest
from gemba_tasks.publishing.remote_health import RemoteHealth
from gemba_tasks.scm import divergence
from gemba_tasks.scm.branches import bead_branch, branch_tip, default_branch, epic_branch
from gemba_tasks.scm.git import is_ancestor
from gemba_tasks.scm.layout import linked_worktrees
from gemba_tasks.scm.remotes import diverged
from gemba_tasks.scm.status import branch_in
from gemba_tasks.scm.submodules import unpushed_pointer


@dataclass(frozen=True)
class Subject:
    """The main checkout, or a bead's branch. That has no worktree once it is cleaned away."""

    worktree: Path | None
    base: str | None
    branch: str | None = None
    bead: str | None = None
    session: str | None = None


def subjects_of(project: Project, reference: str | None) -> list[Subject]:
    """The named session or bead, or else the main checkout and each of Gemba's worktrees."""
    if reference is not None:
        return [subject_named(project, reference)]
    base = _default_base(project)
    found = [Subject(project.root, base)]
    for worktree, git_folder in linked_worktrees(project).items():
        branch = branch_in(git_folder) or ""
        if session := latest_on_branch(project, branch, worktree):
            found.append(_of_session(session, worktree))
        elif branch.startswith(("bead/", "epic/")):
            found.append(Subject(worktree, base, branch, branch.partition("/")[2]))
    return found


def subject_named(project: Project, reference: str) -> Subject:
    checked_out = {branch_in(folder): path for path, folder in linked_worktrees(project).items()}
    try:
        session = find_session(project, reference)
    except Refused:
        bead = open_store(project).load().get(reference)
    else:
        live = session.worktree if session.ended_at is None else None
        return _of_session(session, live or checked_out.get(session.branch))
    branch = (epic_branch if bead.is_container else bead_branch)(bead.id)
    if not branch_tip(project, branch):
        raise no_branch(branch, bead.id)
    return Subject(checked_out.get(branch), _default_base(project), branch, bead.id)


def no_branch(branch: str, bead_id: str) -> Refused:
    fix = f"Give it to an agent:  gemba dispatch {bead_id}"
    return Refused("no_branch", f"there is no branch {branch}.", fix)


def _of_session(session: Session, worktree: Path | None) -> Subject:
    return Subject(worktree, session.base, session.branch, session.bead, session.id)


def _default_base(project: Project) -> str | None:
    with suppress(Refused):
        return default_branch(project)
    return None


@dataclass(frozen=True)
class Candidate:
    """A branch that might be published."""

    branch: str | None
    head: str | None
    base: str | None
    bead: str | None


def actions(project: Project, candidate: Candidate, health: RemoteHealth) -> dict[str, Capability]:
    push = push_obstacle(project, candidate, health)
    found = {
        "push": push,
        "create_review": push or pull_request_obstacle(project, candidate, health),
    }
    return {name: Capability(not why, str(why) if why else None) for name, why in found.items()}


def push_obstacle(
    project: Project, candidate: Candidate, health: RemoteHealth
) -> GembaError | None:
    if isinstance(health.heads, GembaError):
        return health.heads
    if not candidate.branch or not candidate.head:
        return Refused(
            "no_branch", "there is no branch with a commit to push.", "git switch -c NAME"
        )
    barred = health.access.obstacle if isinstance(health.access, Access) else None
    # Git may have a login of its own, so what only the token lacks does not stop a push.
    if barred and barred.code != "scope_missing":
        return barred
    theirs = health.heads.get(candidate.branch)
    if health.remote and theirs and not is_ancestor(project.root, theirs, candidate.head):
        return diverged(health.remote, candidate.branch)
    return unpushed_pointer(project, candidate.head)


def pull_request_obstacle(
    project: Project, candidate: Candidate, health: RemoteHealth
) -> GembaError | None:
    """What would stop a pull request once the branch is pushed. An open one is only updated."""
    access, pull = health.access, health.pull(candidate.branch)
    if isinstance(access, GembaError):
        return access
    if access.obstacle:
        return access.obstacle
    if not candidate.bead:
        message = f"{candidate.branch} is not the branch of a bead or an epic."
        return Refused("not_a_bead_branch", message, "Name one:  gemba publish BEAD")
    if isinstance(pull, GembaError):
        return pull
    if pull and pull.state == "open":
        return None
    if pull and pull.head == candidate.head:
        return _settled(pull)
    base = pull_request_base(project, candidate, health)
    if not divergence.commits_beyond(project, candidate.head or "", base_commits(base, health)):
        message = f"{candidate.branch} has no commit that {base} lacks."
        fix = f"Look for uncommitted work:  gemba readiness {candidate.bead}"
        return Refused("nothing_to_publish", message, fix)
    return None


def pull_request_base(project: Project, candidate: Candidate, health: RemoteHealth) -> str:
    """The branch that the work started from if the forge has it, or else the forge's default."""
    access, remote = health.access, health.remote
    assert isinstance(access, Access) and isinstance(health.heads, dict) and remote
    there, prefix = set(health.heads), f"{health.target_remote}/"
    if health.target_remote != remote.name:
        tracked = divergence.tracked_commits(project)
        there = {name.removeprefix(prefix) for name in tracked if name.startswith(prefix)}
    base = (candidate.base or "").removeprefix("refs/heads/").removeprefix("refs/remotes/")
    base = base.removeprefix(prefix)
    return base if base in there - {candidate.branch, "HEAD"} else access.default_branch


def base_commits(base: str, health: RemoteHealth) -> list[str]:
    """List every name that the base goes by, the local branch first. Some may not exist here."""
    assert isinstance(health.heads, dict) and health.remote
    tracking = [
        f"refs/remotes/{name}/{base}" for name in (health.remote.name, health.target_remote)
    ]
    return [f"refs/heads/{base}", *tracking, *filter(None, [health.heads.get(base)])]


def _settled(pull: PullRequest) -> Refused:
    reopen = f"Reopen it:  gh pr reopen {pull.url}\n" if pull.state == "closed" else ""
    return Refused(
        f"review_{pull.state}",
        f"these commits are in {pull.url}, which is {pull.state}.",
        f"{reopen}Commit more work to open a new one.",
    )
