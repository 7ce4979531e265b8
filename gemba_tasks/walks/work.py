"""A bead's work as git has it: its diff."""

from dataclasses import dataclass

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.evidence import own_span
from gemba_tasks.ledger.placements import of_session
from gemba_tasks.ledger.sessions import sessions_of
from gemba_tasks.publishing.subjects import subject_named
from gemba_tasks.scm.branches import branch_tip
from gemba_tasks.scm.git import git_command, merge_base, run_git
from gemba_tasks.work.landing import standing_landings

MAX_DIFF_LINES = 20_000
MAX_DIFF_CHARACTERS = 1_000_000
_DIFF = ("-c", "core.quotePath=false", "diff", "--no-ext-diff", "--no-textconv", "--no-color")


@dataclass(frozen=True)
class Diff:
    stat: str
    patch: str
    command: str


def diff_of(project: Project, bead_id: str) -> Diff | None:
    """Return the committed work of the bead or epic, without that of the beads merged beside it."""
    if not (span := _span(project, bead_id)):
        return None
    command = git_command(project.root, "diff", *span)
    counts = (line.split("\t")[:2] for line in _diff(project, "--numstat", *span).splitlines())
    lines = sum(int(number) for pair in counts for number in pair if number.isdecimal())
    patch = _diff(project, *span) if lines <= MAX_DIFF_LINES else None
    if patch is None or len(patch) > MAX_DIFF_CHARACTERS:
        patch = f"The diff is too long to show here. Read it with:  {command}"
    return Diff(_diff(project, "--stat=100", "--stat-count=50", *span), patch, command)


def _span(project: Project, bead_id: str) -> tuple[str, str] | None:
    sessions = sessions_of(project, bead_id)
    elsewhere = of_session(project, bead_id)
    if elsewhere or (sessions and sessions[-1].accepted):
        for landing in standing_landings(project, bead_id):
            return landing.onto, landing.commit
    if elsewhere or sessions:
        return None if elsewhere else own_span(sessions[-1])
    try:
        subject = subject_named(project, bead_id)
    except Refused:
        return None
    head = branch_tip(project, subject.branch or "")
    fork = head and merge_base(project.root, subject.base or "HEAD", head)
    return (fork, head) if fork and head else None


def _diff(project: Project, *args: str) -> str:
    return run_git(project.root, *_DIFF, *args, "--").stdout.decode(errors="replace").rstrip()
