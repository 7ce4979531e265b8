"""Whether a branch can be pushed, and its review opened. Readiness and publish both ask here."""

from dataclasses import dataclass

from gemba_tasks.core.capability import Capability
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.publishing.forges.contract import Access, Review
from gemba_tasks.publishing.remote_health import RemoteHealth
from gemba_tasks.scm import divergence
from gemba_tasks.scm.git import is_ancestor
from gemba_tasks.scm.remotes import diverged


@dataclass(frozen=True)
class Candidate:
    """A branch that might be published."""

    branch: str | None
    head: str | None
    base: str | None
    bead: str | None


def actions(project: Project, candidate: Candidate, health: RemoteHealth) -> dict[str, Capability]:
    push = push_obstacle(project, candidate, health)
    found = {"push": push, "create_review": push or review_obstacle(project, candidate, health)}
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
        return Refused(barred.code, barred.message, barred.fix)
    theirs = health.heads.get(candidate.branch)
    if health.remote and theirs and not is_ancestor(project.root, theirs, candidate.head):
        return diverged(health.remote, candidate.branch)
    return None


def review_obstacle(
    project: Project, candidate: Candidate, health: RemoteHealth
) -> GembaError | None:
    """What stands in the way once the branch is pushed. An open review is none: it is updated."""
    access, review = health.access, health.review(candidate.branch)
    if isinstance(access, GembaError):
        return access
    if barred := access.obstacle:
        return Refused(barred.code, barred.message, barred.fix)
    if not candidate.bead:
        message = f"{candidate.branch} is not the branch of a bead or an epic."
        return Refused("not_a_bead_branch", message, "Name one:  gemba publish BEAD")
    if isinstance(review, GembaError):
        return review
    if review and review.state == "open":
        return None
    if review and review.head == candidate.head:
        return _settled(review)
    base = review_base(project, candidate, health)
    if not divergence.commits_beyond(project, candidate.head or "", base_commits(base, health)):
        message = f"{candidate.branch} has no commit that {base} lacks."
        fix = f"Look for uncommitted work:  gemba readiness {candidate.bead}"
        return Refused("nothing_to_publish", message, fix)
    return None


def review_base(project: Project, candidate: Candidate, health: RemoteHealth) -> str:
    """The branch that the work started from if the forge has it, or else the forge's default."""
    access, remote = health.access, health.remote
    assert isinstance(access, Access) and isinstance(health.heads, dict) and remote
    there, prefix = set(health.heads), f"{health.review_remote}/"
    if health.review_remote != remote.name:
        tracked = divergence.tracked_commits(project)
        there = {name.removeprefix(prefix) for name in tracked if name.startswith(prefix)}
    base = (candidate.base or "").removeprefix("refs/heads/").removeprefix("refs/remotes/")
    base = base.removeprefix(prefix)
    return base if base in there - {candidate.branch, "HEAD"} else access.default_branch


def base_commits(base: str, health: RemoteHealth) -> list[str]:
    """Every name that the base goes by. Some may not exist here."""
    assert isinstance(health.heads, dict) and health.remote
    tracking = [
        f"refs/remotes/{name}/{base}" for name in (health.remote.name, health.review_remote)
    ]
    return [f"refs/heads/{base}", *tracking, *filter(None, [health.heads.get(base)])]


def _settled(review: Review) -> Refused:
    reopen = f"Reopen it:  gh pr reopen {review.url}\n" if review.state == "closed" else ""
    return Refused(
        f"review_{review.state}",
        f"these commits are in {review.url}, which is {review.state}.",
        f"{reopen}Commit more work to open a new one.",
    )
