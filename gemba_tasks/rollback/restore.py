"""Confirming a plan: check that it still holds, take the way back, journal it, carry it out."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemba_tasks.agents import controls, conversation
from gemba_tasks.agents.conversation import how_to_quiet
from gemba_tasks.beads.stores import open_store as open_beads
from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.capture import capture_beads, skipped_in
from gemba_tasks.checkpoints.objects import Objects, open_objects
from gemba_tasks.checkpoints.repos import Repo, find_repo, nested_repo
from gemba_tasks.checkpoints.scanner import lock_worktrees
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.staged import write_staged
from gemba_tasks.checkpoints.store import restoring_marker
from gemba_tasks.checkpoints.trees import Difference
from gemba_tasks.checkpoints.writer import write_files
from gemba_tasks.core.errors import GembaError, Refused, explain
from gemba_tasks.core.files import read_plain, write_atomically
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line
from gemba_tasks.ledger import audit, checkpoints, database, restores
from gemba_tasks.ledger.checkpoints import Checkpoint, Part
from gemba_tasks.ledger.restores import Move, RestorePlan, audit_failure, update_plan
from gemba_tasks.ledger.sessions import find_session, live_sessions
from gemba_tasks.rollback import commits
from gemba_tasks.rollback.changes import BEADS, bead_changes, changes_to, digest_of, snapshot_now
from gemba_tasks.rollback.commits import move_head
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
            if not (found := restores.with_nonce(project, nonce)):
                message = f'"{nonce}" is not the nonce of a plan in this project.'
                raise Refused("unknown_nonce", message, _PLAN_AGAIN.format("TARGET"))
            plan, resolved = found.plan, found.plan.resolved
            asked = f"{plan.asked} {asked}"
            if found.result:
                return found.result
            if found.state != "planned" or time.time() > found.expires_at:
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
        found = restores.with_nonce(project, marker.read_text())
        if not found or found.state != "applying":
            if found:
                _unlock_indexes(project, found.plan)
            marker.unlink()
            return None
        plan, asked = found.plan, f"{found.plan.asked} (after an interruption)"
        undo = checkpoints.find_checkpoint(project, found.undo_checkpoint or "")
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
def _in_control(project: Project, plan: RestorePlan) -> Iterator[Objects]:
    worktrees = [move.path for move in plan.moves]
    with (
        freeze_agents(project, worktrees),
        open_objects(project) as objects,
        lock_worktrees(objects.store, worktrees),
    ):
        write_atomically(restoring_marker(project), plan.nonce.encode(), sync=True)
        try:
            _lock_indexes(project, plan)
            yield objects
        finally:
            _unlock_indexes(project, plan)


def _unmark(project: Project) -> None:
    if not restores.in_state(project, "applying"):
        restoring_marker(project).unlink(missing_ok=True)


def _prepare(project: Project, objects: Objects, plan: RestorePlan) -> Checkpoint:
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


def _recheck(project: Project, objects: Objects, plan: RestorePlan, move: Move) -> Part:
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
    project: Project, objects: Objects, plan: RestorePlan, undo: Checkpoint, *, again: bool
) -> list[str]:
    try:
        return _apply_or_undo(project, objects, plan, undo.beads, again=again)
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
    project: Project, plan: RestorePlan, undo: Checkpoint, surprises: list[str], asked: str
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


def _close(project: Project, plan: RestorePlan, state: str, **columns: object) -> None:
    moves = [replace(move, steps=[], staged={}) for move in plan.moves]
    update_plan(project, replace(plan, moves=moves), state, **columns)


def _stop_conversation(project: Project, plan: RestorePlan) -> None:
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


def _move_conversation(project: Project, plan: RestorePlan) -> None:
    if talk := plan.conversation:
        session = find_session(project, talk.session)
        if talk.keep_turns is not None:
            conversation.rewind(session, talk.keep_turns)
        elif talk.return_to is not None:
            conversation.return_to(session, talk.return_to)


def _pausing(project: Project, move: Move) -> str:
    """Advise how to stop an agent whose writing would void every new plan too."""
    return "".join(
        f"Keep its agent from writing:  {how_to_quiet(session)}\n"
        for session in live_sessions(project)
        if session.worktree == move.path and session.state == "working"
    )


def _stale(plan: RestorePlan, what: str, first: str = "") -> Refused:
    message = f"{what} since the plan was made. Nothing was restored."
    return Refused("plan_stale", message, first + _PLAN_AGAIN.format(plan.asked))


class Undone(GembaError):
    """The restore failed, and everything is as it was before."""


def _apply_or_undo(
    project: Project, objects: Objects, plan: RestorePlan, beads_before: str | None, *, again: bool
) -> list[str]:
    """Carry the journal out, or undo it on failure. Return the paths that others wrote."""
    past_files = again
    try:
        surprises = _files(objects, plan, back=False, again=again)
        past_files = True
        _repositories(project, objects, plan, back=False)
        if plan.beads and plan.bead_changes:
            open_beads(project).restore_states(objects.read(plan.beads))
    except Exception as error:
        _files(objects, plan, back=True, again=True)
        if past_files:
            _repositories(project, objects, plan, back=True)
            if beads_before and plan.bead_changes:
                open_beads(project).restore_states(objects.read(beads_before))
        cause = explain(error)
        message = f"the restore failed and was undone: {cause.message}"
        raise Undone("restore_failed", message, cause.fix) from error
    return surprises


def _files(objects: Objects, plan: RestorePlan, *, back: bool, again: bool) -> list[str]:
    surprises = []
    for move in plan.moves:
        steps = [
            Difference(path, old and tuple(old), new and tuple(new))
            for path, old, new in move.steps
        ]
        if back:
            steps = [Difference(path, new, old) for path, old, new in steps]
        move.path.mkdir(parents=True, exist_ok=True)
        private = _goal(objects, move, back).private
        found = write_files(objects, move.path, steps, private, plan.nonce, again=again)
        surprises += [str(move.path / path) for path in found]
    return surprises


def _repositories(project: Project, objects: Objects, plan: RestorePlan, *, back: bool) -> None:
    for move in plan.moves:
        repo, goal = find_repo(project, move.path), _goal(objects, move, back)
        for prefix, paths in move.staged.items():
            if inner := _repo_at(repo, prefix):
                write_staged(objects, inner, goal.staged[prefix], paths)
        if move.head and move.new_head:
            old, new = (move.new_head, move.head) if back else (move.head, move.new_head)
            move_head(objects, repo, old, new, goal.commits)
        if not back:
            _reconnect(project, repo, goal)


def _reconnect(project: Project, repo: Repo, goal: Snapshot) -> None:
    """Put back a missing `.git` file whose git folder is still there."""
    pointers = dict(goal.git_files)
    if repo.git_folder and repo.worktree != project.root:
        pointers[""] = f"gitdir: {repo.git_folder}\n"
    for prefix, text in pointers.items():
        folder = repo.worktree / prefix
        leads_to = folder / text.removeprefix("gitdir: ").rstrip("\r\n")
        if folder.resolve() == folder and os.path.isdir(leads_to):
            with suppress(FileExistsError, FileNotFoundError), (folder / ".git").open("xb") as file:
                file.write(os.fsencode(text))


def _goal(objects: Objects, move: Move, back: bool) -> Snapshot:
    return Snapshot.load(objects, move.now if back else move.target)


_OURS = b"Held by gemba rollback. If that has stopped, the next gemba command removes this.\n"


def _repo_at(repo: Repo, prefix: str) -> Repo | None:
    """Find the worktree's own repository or a nested one, if it has an index to write."""
    folder = repo.worktree / prefix
    found = repo if not prefix else folder.resolve() == folder and nested_repo(repo, folder)
    return found if found and found.git_folder else None


def check_unlocked(project: Project, move: Move) -> None:
    """Refuse if another program holds an `index.lock` that the move needs."""
    for lock in _index_locks(project, [move]):
        if os.path.lexists(lock):
            raise _taken(lock)


def _lock_indexes(project: Project, plan: RestorePlan) -> None:
    """Take git's `index.lock`s. A killed restore leaves them, so nobody commits the mixture."""
    for lock in _index_locks(project, plan.moves):
        try:
            with lock.open("xb") as file:
                try:
                    os.write(file.fileno(), _OURS)
                except OSError:
                    lock.unlink()
                    raise
        except FileExistsError:
            if not _is_ours(lock):
                raise _taken(lock) from None


def _unlock_indexes(project: Project, plan: RestorePlan) -> None:
    for lock in filter(_is_ours, _index_locks(project, plan.moves)):
        lock.unlink()


def _index_locks(project: Project, moves: list[Move]) -> list[Path]:
    found = (
        _repo_at(find_repo(project, m.path), prefix) for m in moves for prefix in {"", *m.staged}
    )
    return [each.git_folder / "index.lock" for each in found if each and each.git_folder]


def _is_ours(lock: Path) -> bool:
    return read_plain(lock, len(_OURS) + 1) == _OURS


def _taken(lock: Path) -> Refused:
    return Refused(
        "index_locked",
        f"{lock} exists, so another git command is at work there. Nothing was changed.",
        "Let it finish and try again. If no git is running, remove that file yourself.",
    )
