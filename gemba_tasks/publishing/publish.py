"""The steps of publishing. Each is safe to repeat, since it asks the forge what is there."""

from dataclasses import dataclass

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.evidence import evidence_for
from gemba_tasks.publishing import review_text
from gemba_tasks.publishing.actions import (
    Candidate,
    base_commits,
    push_obstacle,
    review_base,
    review_obstacle,
)
from gemba_tasks.publishing.forges.contract import Access, Proposal, ReviewExists
from gemba_tasks.publishing.inquiry import ask_remotes
from gemba_tasks.publishing.remote_health import RemoteHealth
from gemba_tasks.publishing.subjects import no_branch, subject_named
from gemba_tasks.scm import remotes
from gemba_tasks.scm.branches import branch_tip
from gemba_tasks.scm.divergence import messages_beyond
from gemba_tasks.scm.problems import Problem


@dataclass(frozen=True, repr=False)
class Plan:
    project: Project
    bead_id: str
    branch: str
    candidate: Candidate
    health: RemoteHealth


def require_setup(project: Project) -> None:
    """Refuse if no branch could be published. A fault that may pass is no reason to."""
    health = ask_remotes(project, [None])[None]
    barred = health.access.obstacle if isinstance(health.access, Access) else None
    for part in (health.heads, health.access, barred):
        if isinstance(part, GembaError | Problem) and not isinstance(part, TransientError):
            raise Refused(part.code, f"cannot publish: {part.message}", part.fix)


def plan(project: Project, bead_id: str, push_only: bool = False) -> Plan:
    """Refuse here, before anything leaves the machine, whatever is known to fail later."""
    subject = subject_named(project, bead_id)
    assert subject.branch and subject.bead
    if not (head := branch_tip(project, subject.branch)):
        raise no_branch(subject.branch, subject.bead)
    candidate = Candidate(subject.branch, head, subject.base, subject.bead)
    health = ask_remotes(project, [subject.branch], details=False)[subject.branch]
    obstacle = push_obstacle(project, candidate, health)
    if not obstacle and not push_only:
        obstacle = review_obstacle(project, candidate, health)
    if isinstance(obstacle, TransientError):
        raise obstacle
    if obstacle:
        raise Refused(obstacle.code, obstacle.message, obstacle.fix)
    return Plan(project, subject.bead, subject.branch, candidate, health)


def push(plan: Plan) -> None:
    remote, forge = plan.health.remote, plan.health.forge
    assert remote
    progress.report(f"Pushing {plan.branch} to {remote.name}")
    remotes.push(plan.project, remote, plan.branch, forge.credential() if forge else None)


def open_or_update(plan: Plan, draft: bool) -> str:
    """The URL of the branch's one review."""
    try:
        return _open_or_update(plan, draft)
    except ReviewExists as error:
        # Opened since the lookup, which the next try will find.
        raise TransientError(error.code, error.message, error.fix) from None
    except Refused as error:
        # No longer a refusal with nothing changed.
        message = f"{plan.branch} was pushed, but {error.message}"
        raise GembaError(error.code, message, error.fix) from None


def _open_or_update(plan: Plan, draft: bool) -> str:
    forge, access = plan.health.forge, plan.health.access
    assert forge and isinstance(access, Access)
    credential = forge.credential()
    secret = credential.token if credential else None
    base = review_base(plan.project, plan.candidate, plan.health)
    graph = open_store(plan.project).load()
    bead = graph.get(plan.bead_id)
    children = graph.descendants(bead.id) if bead.is_container else []
    evidence = [item for each in (bead, *children) for item in evidence_for(plan.project, each.id)]
    closing = _closing_commits(plan, base)
    section = review_text.section_for(bead, children, evidence, closing, secret)

    review = forge.find_review(access, plan.branch)
    if review and review.state == "open":
        if (body := review_text.with_section(review.body, section)) != review.body:
            forge.describe_review(access, review, body)
        return review.url
    if review and review != plan.health.review(plan.branch):
        return review.url  # An earlier try opened it, and someone has settled it since.
    title = review_text.title_for(bead, secret)
    return forge.open_review(access, Proposal(plan.branch, base, title, section, draft)).url


def _closing_commits(plan: Plan, base: str) -> list[str]:
    """Gemba rewrites no commit, so it can only point these out."""
    assert plan.candidate.head
    messages = messages_beyond(plan.project, plan.candidate.head, base_commits(base, plan.health))
    found = [
        f"{commit[:12]} {phrase}"
        for commit, message in messages.items()
        for phrase in review_text.closing_phrases(message)
    ]
    for line in found:
        progress.report(f"Merging will close an issue, by the message of commit {line}")
    return found
