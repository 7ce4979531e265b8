"""Judging a turn: is the work handed in, committed, checked and merged?

Each question that is answered no leaves a follow-up, an escalation or an outcome in the ledger.
"""

import re
from functools import partial

from gemba_tasks.agents.providers import provider_of, refresh
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.settings import Settings
from gemba_tasks.core.text import count, defused, one_line, printable
from gemba_tasks.hosts.remote_epic import RemoteEpic
from gemba_tasks.ledger import budgets, database, escalations, evidence, turns
from gemba_tasks.ledger.sessions import Session, reload, update
from gemba_tasks.scm.git import try_git
from gemba_tasks.scm.user_config import STAND_IN_OPTIONS
from gemba_tasks.sessions.lifecycle import leave_follow_up
from gemba_tasks.sessions.sync import await_event
from gemba_tasks.work.ending import set_outcome
from gemba_tasks.work.landing import land
from gemba_tasks.worktrees import workspace
from gemba_tasks.worktrees.workspace import try_worktree_git, worktree_git

_EXIT_GRACE_SECONDS = 5
_FEEDBACK_CHARACTERS = 8000
_THEN_DONE = "commit, and run `gemba-state bead-done` again."


class AttemptFailed(GembaError):
    """The check or the merge failed. The agent or the operator has been told."""


def is_handed_in(session: Session) -> bool:
    exited = session.process == "exited"
    if exited and session.exit_status != 0 and not (session.done or session.finished):
        set_outcome(session, "failed", session.detail)
    elif exited and session.finished:
        set_outcome(session, "completed", "")
    elif session.outcome or session.finished or session.follow_up or session.wake_at:
        return False
    elif not escalations.blocking_escalation(session) and not turns.turn_is_open(session):
        if exited or (session.done and session.process == "running"):
            return True
        if turns.last_ending(session) == "finished" and session.traits.observes_turns:
            reply = turns.list_turns(session)[-1].reply
            prompt = f"The turn ended with the bead unfinished. The agent said:\n{reply}"
            escalations.escalate(session, "turn_unfinished", prompt)
    return False


def commit_work(session: Session, settings: Settings) -> bool:
    """Whether all of the work is now on the session's branch, and there is some."""
    if fault := _fault_in_worktree(session):
        _fail_attempt(
            session, settings, "merge_conflict", fault, f"{fault} Mend that, {_THEN_DONE}"
        )
    if paths := workspace.uncommitted_work(session):
        if not _may_commit_for_agent(session, paths):
            return False
        _commit(session)
    elif try_worktree_git(session, "rev-parse", "-q", "--verify", "MERGE_HEAD").status == 0:
        _commit(session)
    backend_of(session).sync_branch(session)
    span = (session.base_commit, f"refs/heads/{session.branch}", "--")
    if (
        "no_change" in session.waived
        or try_git(session.project.root, "diff-tree", "--quiet", *span) is None
    ):
        return True
    escalations.escalate(
        session, "no_change", f"{session.agent} finished without changing anything."
    )
    return False


def check_work(session: Session, settings: Settings) -> None:
    """Run the project's check. The settings are the main checkout's, whatever the agent edited."""
    if not (command := settings.verify.command):
        return
    before = workspace.uncommitted_work(session)
    head = worktree_git(session, "rev-parse", "--short", "HEAD")
    result = workspace.run_command(session, command, settings.verify.minutes)
    if reload(session).outcome:
        raise AttemptFailed("canceled", "the session ended during the check.")
    if not turns.turn_is_open(refresh(session)):
        made = [path for path in workspace.uncommitted_work(session) if path not in before]
        workspace.mark_provided(session, while_unchanged=made, always=[])
    verdicts = {0: "passed", None: f"ran out of time after {settings.verify.minutes:g} min"}
    verdict = verdicts.get(result.status, f"failed with status {result.status}")
    summary = f"The check `{command}` {verdict} on {head}."
    reference = f"check-{reload(session).attempts + 1}-{head}"
    evidence.add(session, "test_result", reference, summary, result.output)
    if result.status != 0:
        output = printable(result.output)[-_FEEDBACK_CHARACTERS:].strip()
        failure = f"{summary}\n\n{output}".strip()
        _fail_attempt(
            session, settings, "check_failed", failure, f"{failure}\n\nFix it, {_THEN_DONE}"
        )
    progress.report(summary)


def merge_work(session: Session, settings: Settings) -> None:
    """Merge into the epic's branch, once the check has passed on the merged result."""
    shared = RemoteEpic(session) if session.ticket else None
    landing = land(session.project, session, partial(_passes, session, settings), shared)
    if not landing.merged:
        conflict = landing.conflict or "The merge into the epic did not go through."
        _fail_attempt(session, settings, "merge_conflict", conflict, conflict)


def accept_work(session: Session) -> None:
    """`session` is as it was handed in. Work that began since is judged when it ends."""
    now = refresh(session)
    if now.epic or not (now.follow_up or turns.turn_is_open(now) or turns.awaiting_checkpoint(now)):
        update(now, finished=not now.outcome)


def _passes(session: Session, settings: Settings) -> bool:
    check_work(session, settings)
    return True


def _fail_attempt(
    session: Session, settings: Settings, kind: str, cause: str, feedback: str
) -> None:
    with database.transaction(session.project):
        update(session, attempts=reload(session).attempts + 1)
        leave_follow_up(session, feedback)
        tries = budgets.attempts(session.project, session.bead, settings)
        if tries.used >= tries.cap:
            reason = f"gave up after {count(int(tries.used), 'attempt')}: {one_line(cause, 200)}"
            set_outcome(session, "failed", reason)
            escalations.escalate(session, kind, f"{tries}.\n{cause}", urgency="advisory")
    raise AttemptFailed(kind, cause)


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


def _may_commit_for_agent(session: Session, paths: list[str]) -> bool:
    """A live agent is asked to commit, once. After that it is the operator's call."""
    kind = "bead_done_with_dirty_worktree"
    if session.process == "exited" or kind in session.waived:
        return True
    listing = f"{count(len(paths), 'file')} uncommitted: {one_line(', '.join(paths), 500)}"
    if "send_turn" not in session.traits.lacks and "asked_to_commit" not in session.waived:
        update(session, waived=[*session.waived, "asked_to_commit"])
        leave_follow_up(session, f"You left {listing}. Remove what is not wanted, {_THEN_DONE}")
    elif not await_event(
        session,
        provider_of(session),
        0,
        lambda _: refresh(session).process == "exited",
        _EXIT_GRACE_SECONDS,
    ):
        escalations.escalate(session, kind, f"{session.agent} says it is done, but left {listing}.")
    return False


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
