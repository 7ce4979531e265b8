"""Confirming a plan: check that it still holds, take the way back, journal it, carry it out."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemba_tasks.agents import controls, conversation
from gemba_tasks.agents.conversation import how_to_quiet
from gemba_tasks.beads.stores import open_store as open_beads
from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.capture import (
    capture_beads,
    capture_refs,
    checkpoint_main,
    checkpoint_project,
    checkpoint_worktree,
    record,
)
from gemba_tasks.checkpoints.health import DROP_DAMAGED, healing
from gemba_tasks.checkpoints.objects import Damaged, Objects, open_objects
from gemba_tasks.checkpoints.refs import Refs, has_whole_history
from gemba_tasks.checkpoints.repos import Repo, find_repo, nested_repo
from gemba_tasks.checkpoints.scanner import lock_worktrees
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.staged import Staged, differing_paths, write_staged
from gemba_tasks.checkpoints.store import restoring_marker
from gemba_tasks.checkpoints.trees import Difference
from gemba_tasks.checkpoints.writer import write_files
from gemba_tasks.core.errors import GembaError, Refused, explain
from gemba_tasks.core.files import read_plain, write_atomically
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import audit, checkpoints, database, landings, restores, turns
from gemba_tasks.ledger.checkpoints import Checkpoint, Part
from gemba_tasks.ledger.restores import Move, RestorePlan, audit_failure, update_plan
from gemba_tasks.ledger.sessions import find_session, live_sessions
from gemba_tasks.rollback import branches
from gemba_tasks.rollback.changes import (
    bead_changes,
    changes_to,
    digest_of,
    snapshot_now,
    staged_changes,
)
from gemba_tasks.rollback.request import repo_of
from gemba_tasks.rollback.wording import totals
from gemba_tasks.scm.epic_branches import merging_into
from gemba_tasks.sessions.freeze import freeze_agents
from gemba_tasks.work.epic_branch import accept_rollback
from gemba_tasks.worktrees.checkout import fill_checkout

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
            with _conversation_stopped(project, plan):
                plan, undo, surprises = _carry_out(project, plan)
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


def _carry_out(project: Project, planned: RestorePlan) -> tuple[RestorePlan, Checkpoint, list[str]]:
    """Restore, and return the journal, the way back and the paths that others wrote meanwhile."""

    def attempt() -> tuple[RestorePlan, Checkpoint, list[str]]:
        plan = deepcopy(planned)
        with _in_control(project, plan) as objects:
            undo = _prepare(project, objects, plan)
            return plan, undo, _apply(project, objects, plan, undo, again=False)

    try:
        return healing(project, attempt)
    except Damaged as error:
        raise Refused(error.code, f"{error.message} Nothing was restored.", error.fix) from error


@contextmanager
def _in_control(project: Project, plan: RestorePlan) -> Iterator[Objects]:
    worktrees = [move.path for move in plan.moves]
    with (
        _epics_held(project, plan),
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


@contextmanager
def _epics_held(project: Project, plan: RestorePlan) -> Iterator[None]:
    with ExitStack() as locks:
        for epic in sorted(plan.epics):
            locks.enter_context(merging_into(project, epic))
        yield


def _unmark(project: Project) -> None:
    if not restores.in_state(project, "applying"):
        restoring_marker(project).unlink(missing_ok=True)


def _prepare(project: Project, objects: Objects, plan: RestorePlan) -> Checkpoint:
    """Take the checkpoint that undoes the plan, read it back, and write the journal."""
    parts = _recheck_all(project, objects, plan)
    is_project = plan.scope == "project"
    beads, unread = capture_beads(project, objects) if is_project else (None, [])
    if unread and any(now != "deleted" for _, now, _ in plan.bead_changes):
        raise _stale(plan, unread[0]["reason"])
    moves_refs = bool(plan.counts["refs"]) and not plan.new_repository
    refs, unsaved = (
        capture_refs(project, objects, parts) if is_project or moves_refs else (None, [])
    )
    if unsaved and moves_refs:
        message = f"the restore could not be undone, for want of {unsaved[0]['reason']}."
        raise Refused(
            "no_way_back", f"{message} Nothing was restored.", "Mend that, and try again."
        )
    objects.flush()
    _read_back(objects, plan, beads, refs if moves_refs else None)
    facts = {"scope": plan.scope, "session_id": plan.session, "beads": beads, "refs": refs}
    undo = record(project, objects, parts, unread + unsaved, trigger="restore", **facts)
    update_plan(project, plan, "applying", started_at=time.time(), undo_checkpoint=undo.id)
    return undo


def _recheck_all(project: Project, objects: Objects, plan: RestorePlan) -> list[Part]:
    """Refuse a plan that no longer holds. Otherwise fill in its journal from the files now."""
    if what := branches.what_has_changed(project, plan):
        raise _stale(plan, what)
    if bead_changes(project, objects, plan.beads) != plan.bead_changes:
        raise _stale(plan, "a bead's status has changed")
    # Removed worktrees come last, since making one again is a change.
    in_order = sorted(plan.moves, key=lambda move: move.removed)
    parts = {move.path: _recheck(project, objects, plan, move) for move in in_order}
    return [parts[move.path] for move in plan.moves]


def _read_back(objects: Objects, plan: RestorePlan, beads: str | None, refs: str | None) -> None:
    """Raise `Damaged` unless the store gives back all that the restore will destroy or write."""
    needed = dict.fromkeys(filter(None, (beads, plan.beads)), "the beads")
    for move in plan.moves:
        before, after = Snapshot.load(objects, move.now), Snapshot.load(objects, move.target)
        list(trees.differences(objects, after.files, before.files))
        changed = [Difference(*step) for step in move.steps]
        for prefix, paths in move.staged.items():
            if (now := before.staged[prefix]).complete and (then := after.staged[prefix]).complete:
                pairs, chosen = zip(now.stages, then.stages, strict=True), set(paths)
                changed += [
                    d for p in pairs for d in trees.differences(objects, *p) if d.path in chosen
                ]
        for path, *entries in changed:
            blobs = (e[1] for e in entries if e and e[0] not in (trees.FOLDER, trees.SUBMODULE))
            needed |= dict.fromkeys(blobs, str(move.path / path))
    lost = [name for oid, name in needed.items() if not objects.holds(oid)]
    now_refs, then_refs = (Refs.load(objects, o) if o else None for o in (refs, plan.refs))
    pairs_of_refs = ((now_refs, then_refs), (then_refs if plan.ref_moves else None, now_refs))
    if not all(has_whole_history(objects.store, [a], since=b) for a, b in pairs_of_refs if a):
        lost.append("the branches' history")
    if lost:
        message = f"the store's copy of {lost[0]} is missing or damaged."
        raise Damaged("store_damaged", message, DROP_DAMAGED)


def _recheck(project: Project, objects: Objects, plan: RestorePlan, move: Move) -> Part:
    head = repo_of(project, move.path).head()
    if head != ((None, None) if move.attach else (move.head, move.branch)):
        raise _stale(plan, f"HEAD has moved in {move.path}")
    if is_revived := move.removed and not move.path.exists():
        fill_checkout(project, branches.attach(project, objects, move).worktree)
    repo = find_repo(project, move.path)
    now = snapshot_now(project, objects, repo)
    changes = changes_to(project, objects, repo, now, move.target, plan.paths)
    if not is_revived:
        snapshots = Snapshot.load(objects, move.now), Snapshot.load(objects, now)
        chosen = set(plan.paths or [""])
        for path, _, _ in trees.file_differences(objects, *(each.files for each in snapshots)):
            if trees.is_under(path, chosen) and not trees.is_under(path, changes.beads):
                raise _stale(plan, f"{move.path / path} has changed", _pausing(project, move))
        if staged_changes(objects, *snapshots, chosen):
            raise _stale(plan, f"what is staged in {move.path} has changed")
        if digest_of(changes) != move.digest:
            raise _stale(plan, f"ignored files in {move.path} have changed")
    borrowing = replace(repo, borrowed=objects.store.objects)
    can_check = move.new_head and branches.has_commit(borrowing, move.new_head)
    if can_check and (reason := branches.why_branch_stays(borrowing, move.head, move.new_head)):
        raise _stale(plan, f"the branch can no longer move, as {reason},")
    move.now, move.steps, move.staged = changes.before.save(objects), changes.steps, changes.staged
    return Part(move.path, move.now, *head)


def _write_index(objects: Objects, repo: Repo, goal: Snapshot) -> None:
    """Give a worktree that has no index its whole staged state."""
    if (staged := goal.staged.get("")) and (paths := differing_paths(objects, Staged(), staged)):
        write_staged(objects, repo, staged, paths)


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
    result["counts"] = plan.counts
    try:
        _move_conversation(project, plan)
    except Exception as error:
        _close(project, plan, "failed")
        raise GembaError(
            "conversation_stayed",
            f"the files went back, but the conversation did not: {explain(error).message}",
            "To bring the files forward again:  gemba rollback undo",
        ) from error
    outcome = f"restored {totals(plan.counts)}; undo with {undo.id}"
    with database.transaction(project):
        _close(project, plan, "done", result=json.dumps(result))
        audit.record(project, "rollback", asked=asked, resolved=plan.resolved, outcome=outcome)
    _unmark(project)
    with suppress(GembaError, OSError):  # The restore stands without it.
        _checkpoint_result(project, plan)
    return result


def _checkpoint_result(project: Project, plan: RestorePlan) -> None:
    """Keep what the restore made, or a time just after it would name the state before it."""
    trigger = "after-restore"
    if plan.scope == "project":
        checkpoint_project(project, trigger=trigger)
        return
    for move in plan.moves:
        if move.path == project.root:
            checkpoint_main(project, trigger)
        else:
            checkpoint_worktree(project, move.path, trigger=trigger, session_id=plan.session)


def _close(project: Project, plan: RestorePlan, state: str, **columns: object) -> None:
    moves = [replace(move, steps=[], staged={}) for move in plan.moves]
    update_plan(project, replace(plan, moves=moves), state, **columns)


@contextmanager
def _conversation_stopped(project: Project, plan: RestorePlan) -> Iterator[None]:
    """End a running turn, which would go on writing once the agent is thawed.

    A refusal says that nothing has changed, so the plan is checked before the turn is ended.
    """
    is_interrupted = False
    if talk := plan.conversation:
        session = find_session(project, talk.session)
        if json.loads(conversation.position(session))["turns"] != json.loads(talk.mark)["turns"]:
            raise _stale(plan, "the conversation has moved on")
        if (able := conversation.can_rewind(session)).available != talk.with_memory:
            raise _stale(plan, f"the agent's state has changed ({able.reason or 'it is awake'})")
        if is_interrupted := able.available and turns.turn_is_open(session):
            with _in_control(project, plan) as objects:
                _recheck_all(project, objects, deepcopy(plan))
            session = controls.interrupt(session)
        talk.mark = conversation.position(session)
    try:
        yield
    except Refused as error:
        if not is_interrupted:
            raise
        message = f"{error.message} The agent's turn had been interrupted by then."
        raise GembaError(error.code, message, error.fix) from error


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
            reopened = (bead for bead, _, then in plan.bead_changes if then != "closed")
            landings.forget_closings(project, reopened)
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
        goal = _goal(objects, move, back)
        found = write_files(objects, move.path, steps, goal, plan.nonce, again=again)
        surprises += [str(move.path / path) for path in found]
    return surprises


def _repositories(project: Project, objects: Objects, plan: RestorePlan, *, back: bool) -> None:
    """Move the refs, and give each worktree its staged state and HEAD."""
    if plan.new_repository and back:  # Git's objects are never deleted.
        return
    if plan.new_repository and plan.refs:
        branches.make_repository(project, objects, Refs.load(objects, plan.refs))
    if plan.ref_moves:
        moves = [move.reversed() for move in plan.ref_moves] if back else plan.ref_moves
        branches.move_refs(objects, find_repo(project, project.root), moves)
    for epic in plan.epics:
        accept_rollback(project, epic)
    for move in plan.moves:
        repo, goal = find_repo(project, move.path), _goal(objects, move, back)
        if move.attach and not back:
            repo = branches.attach(project, objects, move)
            _write_index(objects, repo, goal)
        for prefix, paths in move.staged.items():
            if inner := _repo_at(repo, prefix):
                write_staged(objects, inner, goal.staged[prefix], paths)
        if move.head and move.new_head:
            old, new = (move.new_head, move.head) if back else (move.head, move.new_head)
            branches.move_head(objects, repo, old, new, goal.commits)
        if not back:
            _reconnect(project, repo, goal, is_new=plan.new_repository)


def _reconnect(project: Project, repo: Repo, goal: Snapshot, *, is_new: bool) -> None:
    """Put back a missing `.git` file whose git folder is still there.

    If the repository `is_new`, one that leads nowhere is removed, since git would stop at it.
    """
    pointers = dict(goal.git_files)
    if repo.git_folder and repo.worktree != project.root:
        pointers[""] = f"gitdir: {repo.git_folder}\n"
    for prefix, text in pointers.items():
        folder = repo.worktree / prefix
        leads_to = folder / text.removeprefix("gitdir: ").rstrip("\r\n")
        if folder.resolve() != folder:
            continue
        if os.path.isdir(leads_to):
            with suppress(FileExistsError, FileNotFoundError), (folder / ".git").open("xb") as file:
                file.write(os.fsencode(text))
        elif is_new and read_plain(folder / ".git", 8192) == os.fsencode(text):
            (folder / ".git").unlink()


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
