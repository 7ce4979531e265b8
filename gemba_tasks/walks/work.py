"""A bead's work as git has it: its diff, and where it has been merged."""

from dataclasses import dataclass

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.evidence import fork_point
from gemba_tasks.ledger.placements import Placement, of_session
from gemba_tasks.ledger.sessions import Session, sessions_of
from gemba_tasks.publishing.subjects import subject_named
from gemba_tasks.scm.branches import bead_branch, branch_tip, epic_branch
from gemba_tasks.scm.git import git, git_command, merge_base, run_git

MAX_DIFF_LINES = 20_000
MAX_DIFF_CHARACTERS = 1_000_000
REVERT = "Revert {}"
_DIFF = ("-c", "core.quotePath=false", "diff", "--no-ext-diff", "--no-textconv", "--no-color")


@dataclass(frozen=True)
class Diff:
    stat: str
    patch: str
    command: str


def diff_of(project: Project, bead_id: str) -> Diff | None:
    """The committed work of the bead or epic, without that of the beads merged beside it."""
    if not (span := _span(project, bead_id)):
        return None
    command = git_command(project.root, "diff", *span)
    counts = (line.split("\t")[:2] for line in _diff(project, "--numstat", *span).splitlines())
    lines = sum(int(number) for pair in counts for number in pair if number.isdecimal())
    patch = _diff(project, *span) if lines <= MAX_DIFF_LINES else None
    if patch is None or len(patch) > MAX_DIFF_CHARACTERS:
        patch = f"The diff is too long to show here. Read it with:  {command}"
    return Diff(_diff(project, "--stat=100", "--stat-count=50", *span), patch, command)


def landings(project: Project, session: Session) -> list[str]:
    """The merges that put the bead on its epic's branch and still stand, newest first."""
    if not session.epic or not (tip := branch_tip(project, epic_branch(session.epic))):
        return []
    first = sessions_of(project, session.bead)[0].base_commit
    asked = ("--first-parent", "--no-commit-header", "--format=%H %s", "--ignore-missing")
    listed = git(project.root, "rev-list", *asked, tip, f"^{first}")
    head = branch_tip(project, session.branch)
    return [
        commit
        for commit, _, subject in (line.partition(" ") for line in listed.split("\n"))
        if subject.startswith(f"Merge {session.branch}:") or (commit == head and session.accepted)
        if REVERT.format(commit) not in listed and commit != session.base_commit
    ]


def landing_elsewhere(project: Project, placement: Placement) -> str | None:
    """The merge by which another host landed the bead. Its branch here points at that."""
    branch = bead_branch(placement.bead)
    if placement.ending != "landed" or not (head := branch_tip(project, branch)):
        return None
    subject = git(project.root, "rev-list", "-1", "--no-commit-header", "--format=%s", head)
    return head if subject.startswith(f"Merge {branch}:") else None


def _span(project: Project, bead_id: str) -> tuple[str, str] | None:
    if placement := of_session(project, bead_id):
        merge = landing_elsewhere(project, placement)
        return (f"{merge}^", merge) if merge else None
    if sessions := sessions_of(project, bead_id):
        session = sessions[-1]
        if session.accepted and (merges := landings(project, session)):
            return f"{merges[0]}^", merges[0]
        head = branch_tip(project, session.branch)
        return (fork_point(session, head), head) if head else None
    try:
        subject = subject_named(project, bead_id)
    except Refused:
        return None
    head = branch_tip(project, subject.branch or "")
    fork = head and merge_base(project.root, subject.base or "HEAD", head)
    return (fork, head) if fork and head else None


def _diff(project: Project, *args: str) -> str:
    return run_git(project.root, *_DIFF, *args, "--").stdout.decode(errors="replace").rstrip()
