"""The steps of publishing. Each is safe to repeat, since it asks the forge what is there."""

from contextlib import suppress
from dataclasses import dataclass, replace

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger.evidence import last_word
from gemba_tasks.ledger.sessions import sessions_of
from gemba_tasks.publishing import pull_request_text
from gemba_tasks.publishing.forges.contract import (
    Access,
    Forge,
    Proposal,
    PullRequest,
    PullRequestExists,
)
from gemba_tasks.publishing.remote_health import RemoteHealth, ask_remotes
from gemba_tasks.publishing.subjects import (
    Candidate,
    base_commits,
    no_branch,
    pull_request_base,
    pull_request_obstacle,
    push_obstacle,
    subject_named,
)
from gemba_tasks.scm import remotes
from gemba_tasks.scm.branches import branch_tip, default_branch
from gemba_tasks.scm.divergence import commits_beyond, messages_beyond
from gemba_tasks.scm.epic_branches import listed
from gemba_tasks.scm.git import commit_of
from gemba_tasks.scm.includes import included_files
from gemba_tasks.scm.rewrite import Secrets, secrets_in
from gemba_tasks.work.change import change_of
from gemba_tasks.work.summary import summarize


@dataclass(frozen=True, repr=False)
class Publication:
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
        if isinstance(part, GembaError) and not isinstance(part, TransientError):
            raise Refused(part.code, f"cannot publish: {part.message}", part.fix)


def plan(project: Project, bead_id: str, push_only: bool = False) -> Publication:
    """Decide what to publish, and refuse now whatever is known to fail later."""
    subject = subject_named(project, bead_id)
    assert subject.branch and subject.bead
    if not (head := branch_tip(project, subject.branch)):
        raise no_branch(subject.branch, subject.bead)
    candidate = Candidate(subject.branch, head, subject.base, subject.bead)
    health = ask_remotes(project, [subject.branch], details=False)[subject.branch]
    obstacle = push_obstacle(project, candidate, health)
    if not obstacle and not push_only:
        obstacle = pull_request_obstacle(project, candidate, health)
    if isinstance(obstacle, TransientError):
        raise obstacle
    if obstacle:
        raise Refused(obstacle.code, obstacle.message, obstacle.fix)
    _require_no_secret(project, candidate, head)
    with suppress(Refused):  # A branch that was made by hand.
        summary = summarize(project, subject.bead)
        for flag in summary.flags:
            progress.report(f"Flag: {flag}")
        if summary.state not in ("verified", "accepted"):
            progress.report(f"{subject.bead}: {summary.verdict}")
    return Publication(project, subject.bead, subject.branch, candidate, health)


def left_as_it_is(publication: Publication) -> PullRequest | None:
    """Return the pull request to follow without a push, if the branch has work that did not pass.

    An epic's branch has none, since only verified work lands there.
    """
    last = sessions_of(publication.project, publication.bead_id)[-1:]
    if not last or last[0].accepted:
        return None
    pull, bead = publication.health.pull(publication.branch), publication.bead_id
    if isinstance(pull, PullRequest) and pull.state == "open":
        progress.report("Nothing is pushed until its work has passed the check.")
        return pull
    raise Refused(
        "unverified",
        f"the work on {bead} has not passed the check, and following pushes only what has.",
        f"Have it finished first, or publish it as it is:  gemba publish {bead}",
    )


def push(publication: Publication, commit: str | None = None) -> None:
    """Push the branch, or only as far as one of its commits."""
    remote, forge = publication.health.remote, publication.health.forge
    assert remote
    progress.report(f"Pushing {publication.branch} to {remote.name}")
    credential = forge.credential() if forge else None
    remotes.push(publication.project, remote, publication.branch, credential, commit)


def open_or_update(publication: Publication, draft: bool) -> PullRequest:
    """Open the branch's one pull request, or update it."""
    try:
        return _open_or_update(publication, draft)
    except PullRequestExists as error:
        # Opened since the lookup, which the next try will find.
        raise TransientError(error.code, error.message, error.fix) from None
    except Refused as error:
        # No longer a refusal with nothing changed.
        message = f"{publication.branch} was pushed, but {error.message}"
        raise GembaError(error.code, message, error.fix) from None


def describe(publication: Publication, pull: PullRequest) -> None:
    """Bring Gemba's part of an open pull request's body up to date."""
    forge, access = _login(publication)
    _, section = _texts(publication, pull.base)
    if (body := pull_request_text.with_section(pull.body, section)) != pull.body:
        forge.describe_pull_request(access, pull, body)


def _require_no_secret(project: Project, candidate: Candidate, head: str) -> None:
    root = project.root
    if not (included := included_files(root)):
        return
    named = (candidate.base, default_branch(project))
    bases = [commit for name in named if name and (commit := commit_of(root, name))]
    if leaked := secrets_in(root, head, bases, Secrets.of(root, included, bases)):
        raise Refused(
            "included_file_committed",
            f"commits of {candidate.branch} hold {listed(leaked)}, from .worktreeinclude.",
            "Take that out of those commits, as with `git rebase -i`, and publish again.",
        )


def _open_or_update(publication: Publication, draft: bool) -> PullRequest:
    forge, access = _login(publication)
    pull = forge.find_pull_request(access, publication.branch)
    if pull and pull.state == "open":
        describe(publication, pull)
        return pull
    if pull and pull != publication.health.pull(publication.branch):
        return pull  # An earlier try opened it, and someone has settled it since.
    base = pull_request_base(publication.project, publication.candidate, publication.health)
    proposal = Proposal(publication.branch, base, *_texts(publication, base), draft)
    return forge.open_pull_request(access, proposal)


def _login(publication: Publication) -> tuple[Forge, Access]:
    forge, access = publication.health.forge, publication.health.access
    if isinstance(access, GembaError):
        raise access
    assert forge
    return forge, access


def _texts(publication: Publication, base: str) -> tuple[str, str]:
    """Word the title, and Gemba's part of the body."""
    credential = _login(publication)[0].credential()
    secret = credential.token if credential else None
    project, bead_id = publication.project, publication.bead_id
    bead = open_store(project).load().get(bead_id)
    summary, change = None, ""
    with suppress(Refused):  # A branch that was made by hand.
        summary = summarize(project, bead_id)
        # A later session tells only of the fix that it made.
        said = [last_word(each) for each in sessions_of(project, bead_id) if each.accepted]
        summary = replace(summary, said="\n\n".join(filter(None, said)) or summary.said)
        change = change_of(project, bead_id).total
    if carried := _unpushed_base_commits(publication, base):
        also = f"It also carries {count(carried, 'commit')} of the base that had not been pushed."
        progress.report(f"{also} To leave them out of the pull request, push {base}.")
        change = f"{change}. {also}".lstrip(". ")
    closing = _closing_commits(publication, base)
    section = pull_request_text.section_for(bead, summary, change, closing, secret)
    return pull_request_text.title_for(bead, secret), section


def _unpushed_base_commits(publication: Publication, base: str) -> int:
    project, head = publication.project, str(publication.candidate.head)
    here, *there = base_commits(base, publication.health)
    if not any(commit_of(project.root, each) for each in there):
        return 0
    return commits_beyond(project, head, there) - commits_beyond(project, head, [here, *there])


def _closing_commits(publication: Publication, base: str) -> list[str]:
    """List the commits whose messages would close an issue. Gemba rewrites none of them."""
    assert publication.candidate.head
    messages = messages_beyond(
        publication.project, publication.candidate.head, base_commits(base, publication.health)
    )
    found = [
        f"{commit[:12]} {phrase}"
        for commit, message in messages.items()
        for phrase in pull_request_text.closing_phrases(message)
    ]
    for line in found:
        progress.report(f"Merging will close an issue, by the message of commit {line}")
    return found
