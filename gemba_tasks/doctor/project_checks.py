"""Checks of a project: its beads, worktrees, sessions and checkpoints."""

import time
from collections.abc import Iterator

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.backends.environment import mcp_command
from gemba_tasks.beads.stores import open_store
from gemba_tasks.checkpoints.health import last_nightly, store_problems
from gemba_tasks.checkpoints.nightly import is_owed, nightly_time
from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import count, one_line
from gemba_tasks.doctor.findings import Finding, failed
from gemba_tasks.doctor.machine import START
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import Session, latest_in_worktree
from gemba_tasks.rollback.recovery import vanished
from gemba_tasks.scm.branches import default_branch
from gemba_tasks.scm.git import commit_of, git_command
from gemba_tasks.scm.layout import find_common_folder
from gemba_tasks.scm.local_health import main_checkout_health
from gemba_tasks.scm.worktrees import Worktree, is_bead_worktree, list_worktrees
from gemba_tasks.service.endpoint import is_serving
from gemba_tasks.worktrees.preparation import plan_placement
from gemba_tasks.worktrees.workspace import uncommitted_in

# The night's run takes a while.
_NIGHTLY_GRACE = 600


def check_beads(project: Project) -> Iterator[Finding]:
    healthy, found, fix = open_store(project).health()
    is_new = not project.beads.exists()
    yield Finding("beads", "ok" if healthy else "warning" if is_new else "problem", found, fix)


def check_checkout(project: Project) -> Iterator[Finding]:
    if not find_common_folder(project):
        fix = "Find a checkpoint:  gemba checkpoint list\nThen:  gemba rollback ID --project"
        yield Finding("checkout", "problem", "the git repository is gone.", fix)
        return
    default_branch(project)
    health = main_checkout_health(project)
    if health.fault:
        yield Finding("checkout", "problem", health.fault.message, health.fault.fix)
        return
    found = [it for it in health.problems if it.code in ("dirty", "operation_in_progress")]
    for problem in found:
        message = f"{problem.message} Agents start from commits, so they do not see this."
        yield Finding("checkout", "warning", message, problem.fix)
    if not found:
        yield Finding("checkout", "ok", health.summary())


def check_worktrees(project: Project) -> Iterator[Finding]:
    worktrees = list(filter(is_bead_worktree, list_worktrees(project)))
    found = [finding for each in worktrees if (finding := _check_worktree(project, each))]
    fine = Finding("worktree", "ok", f"{count(len(worktrees), 'worktree')}, none stale or dirty")
    yield from found or [fine]


def _check_worktree(project: Project, worktree: Worktree) -> Finding | None:
    path = worktree.path
    session = latest_in_worktree(project, path)
    bead = session.bead if session else (worktree.branch or path.name).removeprefix("bead/")
    if session and not session.ended_at:
        return None
    if not path.is_dir():
        fix = git_command(project.root, "worktree", "prune")
        return Finding("worktree", "warning", f"{path} is stale: its folder is gone.", fix, bead)
    try:
        if not session or not session.accepted:
            start = commit_of(project.root, session.base if session else default_branch(project))
            plan_placement(
                project, bead, start or worktree.head, load_settings(project), reuse=False
            )
        elif dirty := uncommitted_in(project, path):
            message = (
                f"{path} is dirty: {count(len(dirty), 'uncommitted file')} of a finished bead."
            )
            fix = f"Commit or discard them:  {git_command(path, 'add', '--interactive')}"
            return Finding("worktree", "warning", message, fix, bead)
    except GembaError as error:
        return failed("worktree", error, bead, "warning")
    return None


def check_sessions(project: Project) -> Iterator[Finding]:
    live = refreshed_sessions(project)
    found = [finding for session in live for finding in _check_session(session)]
    yield from found or [Finding("bridge", "ok", f"{count(len(live), 'live session')}, all heard")]


def _check_session(session: Session) -> Iterator[Finding]:
    bead = session.bead
    recycle = f"Start a fresh agent in the same worktree:  gemba recycle {bead}"
    if session.launches and not session.worktree.is_dir():
        fix = f"End it:  gemba end {bead}\nIts files are saved:  gemba checkpoint list"
        yield Finding("worktree", "problem", f"{session.worktree} is gone.", fix, bead)
    if session.degraded:
        fix = f"See what the agent is doing:  gemba peek {bead}\n{recycle}"
        yield Finding("bridge", "problem", f"it is degraded: {session.degraded}", fix, bead)
    if session.launches and session.traits.mcp and not mcp_command(session).exists():
        fix = f"gemba end {bead} && gemba dispatch {bead} --reuse"
        yield Finding("mcp", "problem", f"{mcp_command(session)} is missing.", fix, bead)
    # A login that has expired looks sound until a model is called.
    for escalation in open_escalations(session.project, session):
        if escalation.kind in ("login_required", "provider_error"):
            cause, _, fix = escalation.prompt.partition("\n")
            check = "login" if escalation.kind == "login_required" else "provider"
            fix = f"{fix}\nThen:  gemba respond {escalation.id} approve".strip()
            yield Finding(check, "problem", one_line(cause, 300), fix, bead)


def check_checkpoints(project: Project) -> Iterator[Finding]:
    found = [Finding("checkpoints", "problem", *problem) for problem in store_problems(project)]
    yield from found or [Finding("checkpoints", "ok", "the store is sound, and has room")]
    for line in vanished(project):
        message, _, command = line.rpartition(":  ")
        yield Finding("checkpoints", "warning", f"{message}.", f"Bring it back:  {command}")


def check_nightly(project: Project) -> Iterator[Finding]:
    if not (chosen := nightly_time(project)):
        yield Finding("nightly", "none", "switched off")
        return
    last = last_nightly(project)
    when = f"the last was {duration(time.time() - last)} ago" if last else "there has been none"
    lasting = "To have it start after a reboot:  gemba serve --install"
    if is_owed(project, time.time() - _NIGHTLY_GRACE):
        fix = f"Start the service, which catches up:  {START}\n{lasting}"
        if is_serving():
            fix = "Find the cause:  gemba checkpoint create --project"
        yield Finding("nightly", "problem", f"a nightly checkpoint has not run; {when}.", fix)
    elif is_serving():
        yield Finding("nightly", "ok", f"each day at {chosen:%H:%M}; {when}")
    else:
        message = f"the checkpoint at {chosen:%H:%M} needs the service, which is stopped."
        yield Finding("nightly", "warning", message, f"{START}\n{lasting}")
