"""Judging work that is handed in: is it committed, does it pass its check, and does it merge?

Each step returns a `Verdict`, and `apply_verdict` alone acts on it.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from gemba_tasks.agents.providers import refresh
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import progress
from gemba_tasks.core.settings import Settings
from gemba_tasks.core.text import count, defused, one_line, printable
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger import budgets, database, escalations, evidence, turns
from gemba_tasks.ledger.sessions import Session, Stage, reload
from gemba_tasks.scm.epic_branches import require_commit
from gemba_tasks.scm.merges import tree_of
from gemba_tasks.scm.user_config import STAND_IN_OPTIONS
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work.landing import land
from gemba_tasks.work.supervision import unfinished_turn
from gemba_tasks.worktrees import workspace
from gemba_tasks.worktrees.workspace import try_worktree_git, worktree_git

_EXIT_GRACE_SECONDS = 5
_FEEDBACK_CHARACTERS = 8000
_THEN_DONE = "commit, and run `gemba-state bead-done` again."


@dataclass(frozen=True)
class Verdict:
    result: Literal["passed", "failed", "returned", "held"]
    """`failed` costs an attempt and `returned` does not. `held` work waits for the operator."""
    commit: str = ""
    """The commit that was judged."""
    kind: str = ""
    """The kind of escalation: at once if it is held, and after the last attempt if it failed."""
    cause: str = ""
    feedback: str = ""
    """What to tell the agent."""
    landed: bool = False

    @property
    def passed(self) -> bool:
        return self.result == "passed"


def commit_work(session: Session) -> Verdict:
    """Get all of the work onto the session's branch. It passes if there is some."""
    if fault := _fault_in_worktree(session):
        feedback = f"{fault} Mend that, {_THEN_DONE}"
        return Verdict("failed", kind="merge_conflict", cause=fault, feedback=feedback)
    paths = workspace.uncommitted_work(session)
    unreported = not session.reported_done and session.process != "exited"
    unfinished = Verdict("held", kind="turn_unfinished", cause=unfinished_turn(session))
    if paths and (objection := unfinished if unreported else _objection_to_commit(session, paths)):
        return objection
    if paths or try_worktree_git(session, "rev-parse", "-q", "--verify", "MERGE_HEAD").status == 0:
        _commit(session)
    backend_of(session).sync_branch(session)
    root = session.project.root
    commit = require_commit(session.project, f"refs/heads/{session.branch}")
    if "no_change" in session.waived or tree_of(root, commit) != tree_of(root, session.base_commit):
        return Verdict("passed", commit)
    nothing = f"{session.agent} finished without changing anything."
    return unfinished if unreported else Verdict("held", commit, "no_change", nothing)


def check_work(session: Session, commit: str, settings: Settings) -> Verdict:
    """Run the project's check. The settings are the main checkout's, whatever the agent edited."""
    if not (command := settings.verify.command):
        return Verdict("passed", commit)
    before = workspace.uncommitted_work(session)
    result = workspace.run_command(session, command, settings.verify.minutes)
    if reload(session).outcome:
        return Verdict("failed", commit, "canceled", "the session ended during the check.")
    if not turns.turn_is_open(refresh(session)):
        made = [path for path in workspace.uncommitted_work(session) if path not in before]
        workspace.mark_provided(session, while_unchanged=made, always=[])
    verdicts = {0: "passed", None: f"ran out of time after {settings.verify.minutes:g} min"}
    verdict = verdicts.get(result.status, f"failed with status {result.status}")
    summary = f"The check `{command}` {verdict} on {commit[:7]}."
    reference = f"check-{reload(session).attempts + 1}-{commit[:7]}"
    evidence.add(session, "test_result", reference, summary, result.output)
    if result.status != 0:
        output = printable(result.output)[-_FEEDBACK_CHARACTERS:].strip()
        failure = f"{summary}\n\n{output}".strip()
        return Verdict(
            "failed", commit, "check_failed", failure, f"{failure}\n\nFix it, {_THEN_DONE}"
        )
    progress.report(summary)
    return Verdict("passed", commit)


def merge_work(session: Session, commit: str, settings: Settings) -> Verdict:
    """Merge into the epic's branch, once the check has passed on the merged result."""
    verdicts = [Verdict("passed", commit)]

    def passes(merged: str) -> bool:
        verdicts.append(check_work(session, merged, settings))
        return verdicts[-1].passed

    landing = land(session.project, session, passes)
    if landing.conflict:
        return Verdict("failed", commit, "merge_conflict", landing.conflict, landing.conflict)
    return replace(verdicts[-1], landed=landing.merged)


def apply_verdict(session: Session, verdict: Verdict, settings: Settings) -> None:
    """Accept the work, send it back to its agent, or ask the operator about it."""
    session = refresh(session)
    with database.transaction(session.project):
        session = reload(session)
        if session.outcome:
            return
        if verdict.passed:
            lifecycle.accept(session, verdict.commit, landed=verdict.landed)
        elif verdict.result == "returned":
            lifecycle.waive(session, verdict.kind)
            lifecycle.return_work(session, verdict.feedback, failed=False)
        elif verdict.result == "failed":
            _fail_attempt(session, verdict, settings)
        elif session.stage is Stage.CHECKING:  # Otherwise a new turn has made the question moot.
            escalations.escalate(lifecycle.hold_work(session), verdict.kind, verdict.cause)


def _fail_attempt(session: Session, verdict: Verdict, settings: Settings) -> None:
    lifecycle.return_work(session, verdict.feedback, failed=True)
    tries = budgets.attempts(session.project, session.bead, settings)
    if tries.used >= tries.cap:
        given_up = f"gave up after {count(int(tries.used), 'attempt')}"
        lifecycle.set_outcome(session, "failed", f"{given_up}: {one_line(verdict.cause, 200)}")
        escalations.escalate(
            session, verdict.kind, f"{tries}.\n{verdict.cause}", urgency="advisory"
        )


def _fault_in_worktree(session: Session) -> str | None:
    branch = f"refs/heads/{session.branch}"
    if try_worktree_git(session, "symbolic-ref", "-q", "HEAD").output.strip() != branch:
        busy = try_worktree_git(session, "rev-parse", "-q", "--verify", "REBASE_HEAD").status == 0
        ahead = try_worktree_git(session, "merge-base", "--is-ancestor", branch, "HEAD").status == 0
        if busy or not ahead:
            return f"The worktree is not on its branch, {session.branch}, and the work must be."
        worktree_git(session, "switch", "--quiet", "-C", session.branch)
    unmerged = worktree_git(session, "diff", "--name-only", "--diff-filter=U", "-z").split("\0")[
        :-1
    ]
    if unmerged:
        markers = ("--literal-pathspecs", "grep", "-lE", "^(<{7}|>{7}) ", "--", *unmerged)
        if still := try_worktree_git(session, *markers).output.splitlines():
            return f"These files still have conflict markers: {', '.join(dict.fromkeys(still))}."
    return None


def _objection_to_commit(session: Session, paths: list[str]) -> Verdict | None:
    """Say why Gemba may not commit these. A live agent is asked to, once, and then the operator."""
    kind = "bead_done_with_dirty_worktree"
    if session.process == "exited" or kind in session.waived:
        return None
    listing = f"{count(len(paths), 'file')} uncommitted: {one_line(', '.join(paths), 500)}"
    asked = f"asked_to_commit-{session.attempts}"
    if "send_turn" not in session.traits.lacks and asked not in session.waived:
        feedback = f"You left {listing}. Remove what is not wanted, {_THEN_DONE}"
        return Verdict("returned", kind=asked, feedback=feedback)
    if wait_until(lambda: refresh(session).process == "exited", _EXIT_GRACE_SECONDS):
        return None
    return Verdict("held", kind=kind, cause=f"{session.agent} says it is done, but left {listing}.")


def _commit(session: Session) -> None:
    worktree_git(session, "add", "--all")
    if provided := workspace.provided_as_they_were(session):
        for start in range(0, len(provided), 500):
            batch = provided[start : start + 500]
            worktree_git(session, "--literal-pathspecs", "reset", "--quiet", "HEAD", "--", *batch)
    named = try_worktree_git(session, "var", "GIT_COMMITTER_IDENT").status == 0
    identity = () if named else STAND_IN_OPTIONS
    subject = one_line(defused(re.sub(r"\s+", " ", f"{session.bead}: {session.title}")), 200)
    body = f"Left uncommitted by {session.agent}, and committed by Gemba."
    # Nobody is there to unlock a signing key.
    options = ("--quiet", "--no-gpg-sign", "--allow-empty", "--cleanup=whitespace")
    worktree_git(session, *identity, "commit", *options, f"--message={subject}\n\n{body}")
