"""Turning work that is handed in into one commit that may land, and checking that by itself."""

import os
import re
import shlex
from dataclasses import replace

from gemba_tasks.agents.providers import refresh
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import progress
from gemba_tasks.core.settings import Settings
from gemba_tasks.core.text import count, defused, one_line, printable
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger import escalations, evidence, landings, revisions
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.ledger.worktrees import provided_files
from gemba_tasks.scm.branches import branch_tip
from gemba_tasks.scm.epic_branches import listed, require_commit
from gemba_tasks.scm.git import commit_of, git, is_ancestor, run_git
from gemba_tasks.scm.includes import included_files
from gemba_tasks.scm.merges import CannotSign, conflict_markers, tree_of
from gemba_tasks.scm.rewrite import Secrets, mend_commits, secrets_in
from gemba_tasks.scm.user_config import STAND_IN_OPTIONS
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.checkpoints import checkpoint_session
from gemba_tasks.sessions.freeze import working_in
from gemba_tasks.work.flags import record_flags
from gemba_tasks.work.gate import Gate, record_check, verify
from gemba_tasks.work.supervision import unfinished_turn
from gemba_tasks.work.verdict import THEN_DONE, Verdict, is_handed_in, verdict_on_failure
from gemba_tasks.worktrees import submodule_work, workspace
from gemba_tasks.worktrees.workspace import try_worktree_git, worktree_git

LARGEST_LEFTOVER_MB = 50
_EXIT_GRACE_SECONDS = 5
_PATHS_A_COMMAND = 500


def commit_work(session: Session, settings: Settings) -> Verdict:
    """Get all of the work onto the session's branch, fit to land. It passes if there is some."""
    if fault := _fault_in_worktree(session):
        return _to_mend("merge_conflict", fault)
    submodule_work.catch_up(session)
    paths = _leftovers(session)
    unreported = not session.reported_done and session.process != "exited"
    unfinished = Verdict("held", kind="turn_unfinished", cause=unfinished_turn(session))
    if paths and unreported:
        left = f"It left {count(len(paths), 'file')} uncommitted: {listed(paths)}."
        return replace(unfinished, cause=f"{unfinished.cause}\n{left}")
    if objection := _commit_leftovers(session, paths, settings):
        return objection
    backend_of(session).sync_branch(session)
    try:
        commit = _mend_branch(session)
    except CannotSign as error:
        return Verdict("held", kind=escalations.CANNOT_SIGN, cause=str(error))
    if fault := _work_in_no_commit(session, commit):
        return _to_mend("check_failed", fault)
    merged = revisions.commits_to_merge(session.project, session.bead)
    if fault := _fault_in_merge(session, commit, merged):
        return _to_mend("merge_conflict", fault)
    submodule_work.save_commits(session)
    record_flags(session, commit, settings)
    _flag_if_unrevised(session, commit)
    evidence.unflag(session, "unreported")
    if unreported:
        said = any(item["ref"].startswith("done-") for item in evidence.stored(session))
        text = "went on after it said it was done" if said else "never said it was done"
        evidence.flag(session, "unreported", f"its agent {text}", unfinished.cause)
    root = session.project.root
    changed = tree_of(root, commit) != tree_of(root, session.base_commit)
    if changed or merged or "no_change" in session.waived:
        return Verdict("passed", commit)
    nothing = f"{session.agent} finished without changing anything."
    return unfinished if unreported else Verdict("held", commit, "no_change", nothing)


def check_work(session: Session, commit: str, settings: Settings) -> Verdict:
    """Check the commit by itself. The verdict is void if the branch has moved on meanwhile."""
    gate = Gate(session.project, settings, session, lambda: is_handed_in(session))
    try:
        check = verify(gate, commit)
    except CannotSign as error:
        return Verdict("held", kind=escalations.CANNOT_SIGN, cause=str(error))
    if not is_handed_in(refresh(session)):
        return Verdict("void")
    record_check(reload(session), check)
    with working_in(session):
        if has_moved_on(session, commit):
            return Verdict("void")
        if check.commit != commit and (obstacle := _fast_forward(session, check.commit)):
            cause = f"The check fixed {listed(check.fixed)}, but your worktree is in the way:"
            return _to_mend("check_failed", f"{cause}\n{obstacle}\n")
    if check.passed:
        return Verdict("passed", check.commit)
    return verdict_on_failure(gate, check, session.base_commit)


def check_later_commits(session: Session, settings: Settings) -> None:
    """Check what a kept agent has committed since its bead closed, and keep the result."""
    if session.epic or not has_moved_on(session, session.verified_commit):
        return
    with working_in(session):
        commit = _mend_branch(session)
    if any(item["ref"].endswith(f"-{commit[:7]}") for item in evidence.evidence_of(session)):
        return
    record_flags(session, commit, settings)
    gate = Gate(session.project, settings, session, lambda: not reload(session).outcome)
    check = verify(gate, commit)
    if gate.wanted():
        with working_in(session):
            if check.commit != commit and _fast_forward(session, check.commit):
                return
        record_check(session, check)
        if check.passed:
            lifecycle.verify_again(session, check.commit)


def has_moved_on(session: Session, commit: str | None) -> bool:
    backend_of(session).sync_branch(session)
    return branch_tip(session.project, session.branch) != commit


def _to_mend(kind: str, fault: str) -> Verdict:
    return Verdict("failed", kind=kind, cause=fault, feedback=f"{fault} Mend that, {THEN_DONE}")


def _fault_in_worktree(session: Session) -> str | None:
    branch = f"refs/heads/{session.branch}"
    if try_worktree_git(session, "symbolic-ref", "-q", "HEAD").output.strip() != branch:
        busy = try_worktree_git(session, "rev-parse", "-q", "--verify", "REBASE_HEAD").status == 0
        renamed = try_worktree_git(session, "rev-parse", "-q", "--verify", branch).status != 0
        ahead = try_worktree_git(session, "merge-base", "--is-ancestor", branch, "HEAD").status == 0
        if busy or not (renamed or ahead):
            return f"The worktree is not on its branch, {session.branch}, and the work must be."
        worktree_git(session, "switch", "--quiet", "-C", session.branch)
    unmerged = worktree_git(session, "diff", "--name-only", "--diff-filter=U", "-z")
    if paths := unmerged.split("\0")[:-1]:
        markers = ("--literal-pathspecs", "grep", "-lE", "^(<{7}|>{7}) ", "--", *paths)
        if still := try_worktree_git(session, *markers).output.splitlines():
            return f"These files still have conflict markers: {', '.join(dict.fromkeys(still))}."
    return None


def _fault_in_merge(session: Session, commit: str, wanted: list[str]) -> str | None:
    """Hold the work to the merges that a revision has asked for."""
    for other in wanted:
        if not is_ancestor(session.project.root, other, commit):
            return f"The branch must contain {other}: run `git merge {other}`."
        if markers := conflict_markers(session.project.root, other, commit):
            return f"Conflict markers from the merge are still in: {listed(markers)}."
    return None


def _flag_if_unrevised(session: Session, commit: str) -> None:
    evidence.unflag(session, "unrevised")
    if any(each.start == commit for each in revisions.still_open(session.project, session.bead)):
        progress.report("The agent changed nothing after the feedback.")
        evidence.flag(session, "unrevised", "its agent changed nothing after the feedback")


def _leftovers(session: Session) -> list[str]:
    """List the uncommitted work, after setting aside files too large for Gemba to commit."""
    paths = workspace.uncommitted_work(session)
    if large := _too_large(session, paths):
        workspace.mark_provided(session, while_unchanged=large, always=[])
        left_out = f"left uncommitted, being over {LARGEST_LEFTOVER_MB} MB: {listed(large)}"
        evidence.flag(session, "large", left_out)
    return [path for path in paths if path not in large]


def _too_large(session: Session, paths: list[str]) -> list[str]:
    files = [path for path in paths if (session.worktree / path).is_file()]
    most = LARGEST_LEFTOVER_MB * 1_000_000
    return [path for path in files if (session.worktree / path).lstat().st_size > most]


def _commit_leftovers(session: Session, paths: list[str], settings: Settings) -> Verdict | None:
    """Commit or discard what the agent left, or return the reason why not."""
    if paths and "discard" in session.waived:
        _discard(session, paths)
        return None
    if nested := [path for path in paths if path.endswith("/")]:
        return _to_mend("check_failed", _nested_repositories(nested))
    if paths and (objection := _objection_to_commit(session, paths)):
        return objection
    merging = try_worktree_git(session, "rev-parse", "-q", "--verify", "MERGE_HEAD").status == 0
    if not (paths or merging) or (refusal := _commit(session, paths, settings)) is None:
        return None
    fault = f"Gemba could not commit what you left ({listed(paths)}):\n{refusal}\n"
    verdict = _to_mend("check_failed", fault)
    # The first time is free, since a hook may have refused only Gemba's own message.
    asked = "commit_refused"
    return verdict if asked in session.waived else replace(verdict, result="returned", kind=asked)


def _objection_to_commit(session: Session, paths: list[str]) -> Verdict | None:
    """Say why Gemba may not commit these. A live agent is asked to, once, and then the operator."""
    kind = "bead_done_with_dirty_worktree"
    if session.process == "exited" or kind in session.waived:
        return None
    listing = f"{count(len(paths), 'file')} uncommitted: {one_line(', '.join(paths), 500)}"
    asked = f"asked_to_commit-{session.attempts}"
    if "send_turn" not in session.traits.lacks and asked not in session.waived:
        feedback = f"You left {listing}. Remove what is not wanted, {THEN_DONE}"
        return Verdict("returned", kind=asked, feedback=feedback)
    if wait_until(lambda: refresh(session).process == "exited", _EXIT_GRACE_SECONDS):
        return None
    return Verdict("held", kind=kind, cause=f"{session.agent} says it is done, but left {listing}.")


def _commit(session: Session, paths: list[str], settings: Settings) -> str | None:
    """Commit the leftovers with the repository's hooks, and return their objection if any."""
    named = try_worktree_git(session, "var", "GIT_COMMITTER_IDENT").status == 0
    subject = one_line(defused(re.sub(r"\s+", " ", f"{session.bead}: {session.title}")), 200)
    # An agent that was stopped at a limit handed nothing in, so some of the files may be its.
    stopped = [each.agent for each in session.earlier if each.turns and each.limited_until]
    body = f"Left uncommitted by {' or '.join([*stopped, session.agent])}, and committed by Gemba."
    # It is signed afterwards, outside the sandbox.
    options = ("--quiet", "--no-gpg-sign", "--allow-empty", "--cleanup=whitespace")
    words = ["git", *(() if named else STAND_IN_OPTIONS), "commit", *options]
    command = shlex.join([*words, f"--message={subject}\n\n{body}"])
    submodule_work.commit_leftovers(session, paths, f"{subject}\n\n{body}")
    provided = workspace.provided_as_they_were(session)
    large = _too_large(session, provided)
    unignored = ("--literal-pathspecs", "ls-files", "-z", "--others", "--exclude-standard", "--")
    large = worktree_git(session, *unignored, *large).split("\0")[:-1] if large else []
    for _ in range(2):  # A hook that formats files refuses the first time.
        # Large files are left out here, or their contents would be stored all the same.
        worktree_git(session, "add", "--all", "--", ".", *map(":(exclude,literal){}".format, large))
        _git_on(session, ("reset", "--quiet", "HEAD", "--"), provided)
        result = workspace.run_command(session, command, settings.verify.minutes)
        if result.status == 0:
            return None
    return printable(result.output)[-4000:].strip() or "a hook ran out of time"


def _discard(session: Session, paths: list[str]) -> None:
    checkpoint = checkpoint_session(session, "turn")
    worktree_git(session, "reset", "--quiet", "--hard")
    _git_on(session, ("clean", "--quiet", "--force", "-d", "--"), paths)
    submodule_work.discard_leftovers(session, paths)
    summary = f"Discarded by the operator, and kept in checkpoint {checkpoint}: {listed(paths)}"
    evidence.add(session, "custom", f"discarded-{checkpoint}", summary)
    lifecycle.use_waiver(session, "discard")


def _git_on(session: Session, args: tuple[str, ...], paths: list[str]) -> None:
    for start in range(0, len(paths), _PATHS_A_COMMAND):
        worktree_git(session, "--literal-pathspecs", *args, *paths[start:][:_PATHS_A_COMMAND])


def _mend_branch(session: Session) -> str:
    """Sign the branch's own commits, take included files out of them, and return its tip."""
    project, root, ref = session.project, session.project.root, f"refs/heads/{session.branch}"
    head = require_commit(project, ref)
    base = (session.epic and not session.ticket and landings.tip(project, session.epic)) or None
    bases = list(filter(None, [session.base_commit, base or commit_of(root, session.base)]))
    bases += revisions.commits_to_merge(project, session.bead, done=True)
    provided = (provided_files(project, session.worktree) or {}).items()
    copied = {*included_files(root), *(path for path, signature in provided if signature is None)}
    secrets = Secrets.of(root, copied, bases)
    mended = mend_commits(root, head, bases, secrets)
    if mended == head:
        return head
    if run_git(root, "update-ref", "-m", "gemba: mend", ref, mended, head, ok=None).returncode:
        if branch_tip(project, session.branch) != head:
            return _mend_branch(session)
        git(root, "update-ref", ref, mended, head)  # No race, then: raise git's own complaint.
    backend_of(session).sync_branch(session)
    if leaked := secrets_in(root, head, bases, secrets):
        _git_on(session, ("reset", "--quiet", "HEAD", "--"), leaked)
        workspace.mark_provided(session, while_unchanged=leaked, always=sorted(copied))
        taken_out = f"included files were committed, and Gemba took them out: {listed(leaked)}"
        evidence.flag(session, "secret", taken_out)
    return mended


def _work_in_no_commit(session: Session, commit: str) -> str | None:
    """Find work that the commit only points at, in a repository that is no submodule."""
    root = session.project.root
    fields = git(root, "diff-tree", "-r", "-z", session.base_commit, commit).split("\0")
    changes = zip(fields[::2], fields[1::2], strict=False)
    if links := {path for change, path in changes if change.split()[1] == "160000"}:
        asked = ("config", "-z", f"--blob={commit}:.gitmodules", "--get-regexp", r"\.path$")
        declared = os.fsdecode(run_git(root, *asked, ok=None).stdout).split("\0")
        if bare := links - {entry.partition("\n")[2] for entry in declared}:
            return _nested_repositories(sorted(bare))
    return None


def _nested_repositories(paths: list[str]) -> str:
    return (
        f"These folders are git repositories of their own, so no commit holds their files:"
        f" {listed(paths)}. For each, delete its .git, run `git rm --cached --ignore-unmatch` on"
        " it and add its files; or make it a submodule, or ignore it."
    )


def _fast_forward(session: Session, commit: str) -> str | None:
    """Bring the worktree and the bead's branch to `commit`, or return git's objection."""
    done = try_worktree_git(session, "merge", "--ff-only", "--no-verify-signatures", "-q", commit)
    backend_of(session).sync_branch(session)
    return done.output.strip() if done.status else None
