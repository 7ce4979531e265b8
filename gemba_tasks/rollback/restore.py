"""Confirming a plan: check that it still holds, take the way back, journal it, carry it out."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gemba_tasks.agents import controls, conversation
from gemba_tasks.agents.conversation import how_to_quiet
from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.capture import capture_beads, skipped_in
from gemba_tasks.checkpoints.objects import Objects, open_objects
from gemba_tasks.checkpoints.repos import find_repo
from gemba_tasks.checkpoints.scanner import holding
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.store import restoring_marker
from gemba_tasks.core.errors import GembaError, Refused, explain
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line
from gemba_tasks.ledger import audit, checkpoints, database
from gemba_tasks.ledger.checkpoints import Checkpoint, Part
from gemba_tasks.ledger.restores import Move, Plan, audit_failure, find_restores, update_plan
from gemba_tasks.ledger.sessions import find_session, live_sessions
from gemba_tasks.rollback import commits
from gemba_tasks.rollback.applying import Undone, apply_or_undo, hold_indexes, release_indexes
from gemba_tasks.rollback.changes import BEADS
from gemba_tasks.rollback.current_state import bead_changes, changes_to, digest_of, snapshot_now
from gemba_tasks.sessions.freeze import freeze_agents

_PLAN_AGAIN = "Make a new plan:  gemba rollback {}"


def confirm_restore(project: Project, nonce: str) -> dict[str, Any]:
    """Carry out the plan with this nonce. A second call returns the first one's result."""
    nonce = one_line(nonce).lower()
    asked, resolved = f"--confirm {nonce}", ""
    with locked(project.state / Lock.RESTORE):
        warning = finish_interrupted(project)
        try:
            if restoring_marker(project).exists():
                raise Refused("restore_unfinished", warning or "", "Mend that, and try again.")
            if not (found := find_restores(project, "nonce = ?", nonce)):
                message = f'"{nonce}" is not the nonce of a plan in this project.'
                raise Refused("unknown_nonce", message, _PLAN_AGAIN.format("TARGET"))
            plan, resolved = found[0].plan, found[0].plan.resolved
            asked = f"{plan.asked} {asked}"
            if found[0].result:
                return found[0].result
            if found[0].state != "planned" or time.time() > found[0].expires_at:
                raise Refused(
                    "plan_expired", "that plan has expired.", _PLAN_AGAIN.format(plan.asked)
                )
            _stop_conversation(project, plan)
            with _in_control(project, plan) as objects:
                undo = _prepare(project, objects, plan)
                surprises = _apply(project, objects, plan, undo, again=False)
            return _conclude(project, plan, undo, surprises, asked)
        except Exception as error:
            audit_failure(project, "rollback", asked, resolved, error)
            raise
        finally:
            _unmark(project)


def finish_interrupted(project: Project) -> str | None:
    """Finish a restore that was killed, or undo it if that fails, and say which."""
    marker = restoring_marker(project)
    with locked(project.state / Lock.RESTORE, wait=False) as abandoned:
        if not abandoned or not marker.exists():
            return None
        found = find_restores(project, "nonce = ?", marker.read_text())
        if not found or found[0].state != "applying":
            for each in found:
                release_indexes(project, each.plan)
            marker.unlink()
            return None
        plan, asked = found[0].plan, f"{found[0].plan.asked} (after an interruption)"
        undo = checkpoints.find_checkpoint(project, found[0].undo_checkpoint or "")
        opening = f"A restore to {plan.resolved} was interrupted"
        try:
            with _in_control(project, plan) as objects:
                surprises = _apply(project, objects, plan, undo, again=True)
            _conclude(project, plan, undo, surprises, asked)
        except Exception as error:
            audit_failure(project, "rollback", asked, plan.resolved, error)
            if isinstance(error, Undone):
                return f"{opening}; {error.message}"
            # The marker stays if it can be tried again, and every command repeats the warning.
            return f"{opening}, and the files may be a mixture: {explain(error)}"
        finally:
            _unmark(project)
    left = "".join(f"\n  Left as it was since edited: {path}" for path in surprises[:20])
    return f"{opening}, and is now finished. To undo it:  gemba rollback undo{left}"


@contextmanager
def _in_control(project: Project, plan: Plan) -> Iterator[Objects]:
    worktrees = [move.path for move in plan.moves]
    with (
        freeze_agents(project, worktrees),
        open_objects(project) as objects,
        holding(objects.store, worktrees),
    ):
        write_atomically(restoring_marker(project), plan.nonce.encode(), sync=True)
        try:
            hold_indexes(project, plan)
            yield objects
        finally:
            release_indexes(project, plan)


def _unmark(project: Project) -> None:
    if not find_restores(project, "state = 'applying'"):
        restoring_marker(project).unlink(missing_ok=True)


def _prepare(project: Project, objects: Objects, plan: Plan) -> Checkpoint:
    """Take the checkpoint that undoes the plan, and write the journal."""
    parts = [_recheck(project, objects, plan, move) for move in plan.moves]
    if bead_changes(project, objects, plan.beads) != plan.bead_changes:
        raise _stale(plan, "a bead's status has changed")
    beads, unread = capture_beads(project, objects) if plan.scope == "project" else (None, [])
    if unread and plan.bead_changes:
        raise _stale(plan, unread[0]["reason"])
    objects.flush()
    facts = {"scope": plan.scope, "session_id": plan.session, "beads": beads}
    undo = checkpoints.record(
        project, parts, skipped_in(objects, parts), trigger="restore", **facts
    )
    update_plan(project, plan, "applying", started_at=time.time(), undo_checkpoint=undo.id)
    return undo


def _recheck(project: Project, objects: Objects, plan: Plan, move: Move) -> Part:
    repo = find_repo(project, move.path)
    now = snapshot_now(project, objects, repo)
    planned, current = Snapshot.load(objects, move.now), Snapshot.load(objects, now)
    for changed in trees.file_differences(objects, planned.files, current.files):
        if move.path != project.root or not trees.is_under(changed.path, {BEADS}):
            raise _stale(plan, f"{move.path / changed.path} has changed", _pausing(project, move))
    if repo.head() != (move.head, move.branch):
        raise _stale(plan, f"HEAD has moved in {move.path}")
    if _stages(planned) != _stages(current):
        raise _stale(plan, f"what is staged in {move.path} has changed")
    changes = changes_to(project, objects, repo, now, move.target, plan.paths)
    if digest_of(changes) != move.digest:
        raise _stale(plan, f"ignored files in {move.path} have changed")
    before = changes.before
    if move.head and move.new_head and commits.has_commit(repo, move.new_head):
        if reason := commits.why_branch_stays(repo, move.head, move.new_head):
            raise _stale(plan, f"the branch can no longer move, as {reason},")
        before = replace(
            before, commits=commits.pack_commits(objects, repo, move.new_head, move.head)
        )
    move.now, move.steps, move.staged = before.save(objects), changes.steps, changes.staged
    return Part(move.path, move.now, move.head, move.branch)


def _stages(snapshot: Snapshot) -> dict[str, object]:
    return {prefix: staged.stages for prefix, staged in snapshot.staged.items()}


def _apply(
    project: Project, objects: Objects, plan: Plan, undo: Checkpoint, *, again: bool
) -> list[str]:
    try:
        return apply_or_undo(project, objects, plan, undo.beads, again=again)
    except Undone:
        _close(project, plan, "undone")
        raise
    except Exception as error:
        if again:  # Give up, or no other restore could ever run.
            _close(project, plan, "failed")
        raise GembaError(
            "restore_incomplete",
            f"the restore stopped half-way, and could not be undone: {explain(error).message}",
            f"The earlier state is in {undo.id}. Mend the cause, then:  gemba rollback undo",
        ) from error


def _conclude(
    project: Project, plan: Plan, undo: Checkpoint, surprises: list[str], asked: str
) -> dict[str, Any]:
    result = {"undo_checkpoint": undo.id, "changed": plan.changed, "left_alone": surprises}
    try:
        _move_conversation(project, plan)
    except Exception as error:
        _close(project, plan, "failed")
        raise GembaError(
            "conversation_stayed",
            f"the files went back, but the conversation did not: {explain(error).message}",
            "To bring the files forward again:  gemba rollback undo",
        ) from error
    outcome = f"restored {count(plan.changed, 'file')}; undo with {undo.id}"
    with database.transaction(project):
        _close(project, plan, "done", result=json.dumps(result))
        audit.record(project, "rollback", asked=asked, resolved=plan.resolved, outcome=outcome)
    return result


def _close(project: Project, plan: Plan, state: str, **columns: object) -> None:
    moves = [replace(move, steps=[], staged={}) for move in plan.moves]
    update_plan(project, replace(plan, moves=moves), state, **columns)


def _stop_conversation(project: Project, plan: Plan) -> None:
    """End a running turn, which would go on writing once the agent is thawed."""
    if talk := plan.conversation:
        session = find_session(project, talk.session)
        if json.loads(conversation.position(session))["turns"] != json.loads(talk.mark)["turns"]:
            raise _stale(plan, "the conversation has moved on")
        if (able := conversation.can_rewind(session)).available != talk.with_memory:
            raise _stale(plan, f"the agent's state has changed ({able.reason or 'it is awake'})")
        if able.available:
            session = controls.interrupt(session)
        talk.mark = conversation.position(session)


def _move_conversation(project: Project, plan: Plan) -> None:
    if talk := plan.conversation:
        session = find_session(project, talk.session)
        if talk.keep_turns is not None:
            conversation.rewind(session, talk.keep_turns)
        elif talk.return_to is not None:
            conversation.return_to(session, talk.return_to)


def _pausing(project: Project, move: Move) -> str:
    """An agent that goes on writing would spoil every new plan too."""
    return "".join(
        f"Keep its agent from writing:  {how_to_quiet(session)}\n"
        for session in live_sessions(project)
        if session.worktree == move.path and session.state == "working"
    )


def _stale(plan: Plan, what: str, first: str = "") -> Refused:
    message = f"{what} since the plan was made. Nothing was restored."
    return Refused("plan_stale", message, first + _PLAN_AGAIN.format(plan.asked))
