"""Making a plan. It changes nothing in any worktree."""

import os
from typing import Any

from gemba_tasks.agents.conversation import how_to_quiet
from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.objects import Objects, open_objects
from gemba_tasks.checkpoints.repos import Repo, find_repo
from gemba_tasks.checkpoints.scanner import lock_worktrees
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.times import local
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger import audit
from gemba_tasks.ledger.restores import Move, RestorePlan, audit_failure, save_plan
from gemba_tasks.ledger.sessions import live_sessions
from gemba_tasks.rollback import commits
from gemba_tasks.rollback.changes import (
    Changes,
    bead_changes,
    changes_to,
    digest_of,
    snapshot_now,
    snapshot_of_commit,
)
from gemba_tasks.rollback.request import Intent, RestoreRequest, neighbours, understand
from gemba_tasks.rollback.restore import check_unlocked, finish_interrupted
from gemba_tasks.scm.history import commits_between


def plan_restore(project: Project, request: RestoreRequest) -> dict[str, Any]:
    """Resolve the target and list what would change. The nonce in the result confirms it."""
    if warning := finish_interrupted(project):
        progress.report(warning)
    try:
        intent = understand(project, request)
        with open_objects(project) as objects:
            plan, shown = _Planner(project, objects, intent).plan(request.describe())
    except GembaError as error:
        audit_failure(project, "rollback plan", request.describe(), "", error)
        raise
    outcome = f"planned {count(plan.changed, 'change')}"
    audit.record(
        project, "rollback plan", asked=plan.asked, resolved=plan.resolved, outcome=outcome
    )
    return shown


class _Planner:
    def __init__(self, project: Project, objects: Objects, intent: Intent) -> None:
        self.project, self.objects, self.intent = project, objects, intent
        lists = ("changes", "untouched", "staged", "heads")
        self.shown: dict[str, list[dict[str, Any]]] = {name: [] for name in lists}
        self.notes = list(intent.notes)
        self.unmatched = set(intent.paths) - {""}

    def plan(self, asked: str) -> tuple[RestorePlan, dict[str, Any]]:
        intent, target = self.intent, self.intent.target
        moves = [self._move(find_repo(self.project, worktree)) for worktree in intent.worktrees]
        if self.unmatched:
            raise Refused(
                "no_such_path",
                f"{min(self.unmatched)} is neither in {target.kind} {target.id} nor saved now.",
                "Check the spelling. Ignored files are not in checkpoints.",
            )
        plan = RestorePlan(
            os.urandom(6).hex(), asked, target.describe(), intent.scope, intent.paths, moves
        )
        plan.session, plan.conversation = intent.session, intent.conversation
        plan.changed = len(self.shown["changes"])
        if intent.scope == "project" and not intent.paths and target.checkpoint:
            plan.beads = target.checkpoint.beads
            try:
                plan.bead_changes = bead_changes(self.project, self.objects, plan.beads)
            except GembaError as error:
                plan.beads = None
                self.notes.append(f"The beads stay as they are: {error.message}")
        for session in live_sessions(self.project):
            if session.worktree in intent.worktrees and session.state == "working":
                self.notes.append(
                    f"The agent of {session.bead} is working, and this plan is void once it writes."
                    f" To prevent that:  {how_to_quiet(session)}"
                )
        self.objects.flush()
        first = find_repo(self.project, intent.worktrees[0])
        return plan, {
            "nonce": plan.nonce,
            "expires_at": local(save_plan(self.project, plan)).isoformat(timespec="seconds"),
            "target": target.as_json(),
            **neighbours(self.project, first, target, intent.scope == "project"),
            "scope": intent.scope,
            "worktrees": [move.worktree for move in moves],
            **self.shown,
            "beads": [{"id": id_, "from": now, "to": then} for id_, now, then in plan.bead_changes],
            "conversation": plan.conversation is not None,
            "notes": self.notes,
        }

    def _move(self, repo: Repo) -> Move:
        objects, target = self.objects, self.intent.target
        with lock_worktrees(objects.store, [repo.worktree]):
            now = snapshot_now(self.project, objects, repo)
        part = target.checkpoint.part(repo.worktree) if target.checkpoint else None
        if part:
            wanted = part.snapshot
        else:
            current = Snapshot.load(objects, now)
            wanted = snapshot_of_commit(objects, repo, current, target.id).save(objects)
            objects.flush()
        changes = changes_to(self.project, objects, repo, now, wanted, self.intent.paths)
        move = Move(str(repo.worktree), now, wanted, *repo.head(), digest=digest_of(changes))
        move.staged = {prefix: [] for prefix in changes.staged}
        check_unlocked(self.project, move)
        then = (part.head, part.branch) if part else (target.id, move.branch)
        self._head(repo, move, *then)
        self._list(repo, changes, Snapshot.load(objects, wanted))
        return move

    def _head(self, repo: Repo, move: Move, head: str | None, branch: str | None) -> None:
        name = _short(move.branch)
        if not repo.git_folder:
            self._note(repo, "There is no git repository here now, so only the files come back.")
        elif repo.worktree in self.intent.move_heads and head != move.head:
            other = f"the checkpoint was taken on {_short(branch)}" if branch != move.branch else ""
            saved = Snapshot.load(self.objects, move.target).commits
            # Undo puts a collected commit back first; it drops none, having not moved since.
            lost = saved and head and not commits.has_commit(repo, head)
            if reason := other or (not lost and commits.why_branch_stays(repo, move.head, head)):
                raise Refused(
                    "branch_stays",
                    f"{name} cannot be moved back: {reason}.",
                    "Leave out --head, and the files come back as uncommitted changes.",
                )
            assert head and move.head
            move.new_head = head
            between = [] if lost else commits_between(self.project, [head], move.head)
            dropped = [f"{commit[:10]} {subject}" for commit, subject in reversed(between)]
            facts = {"branch": name, "from": move.head, "to": head, "dropped": dropped}
            self.shown["heads"].append(facts | {"worktree": move.worktree})
        elif head != move.head:
            self._note(
                repo,
                f"HEAD has moved since. {name} stays at {(move.head or 'no commit')[:10]}, "
                "and the files come back as uncommitted changes on top of it.",
            )
        if operation := commits.operation_in_progress(repo):
            self._note(repo, f"The {operation} that is in progress stays in progress.")

    def _list(self, repo: Repo, changes: Changes, target: Snapshot) -> None:
        where = {"worktree": str(repo.worktree)}
        files, kept = changes.files, sorted(changes.untouched.items())
        self.shown["changes"] += [{"path": s.path, "action": s.action, **where} for s in files]
        self.shown["untouched"] += [{"path": path, "reason": why, **where} for path, why in kept]
        for prefix, paths in changes.staged.items():
            self.shown["staged"] += [{"path": os.path.join(prefix, p), **where} for p in paths]
        if changes.staged and any(staged.conflicted for staged in target.staged.values()):
            self._note(repo, "The checkpoint has unresolved conflicts, which come back as such.")
        if not repo.worktree.is_dir():
            self._note(repo, "The worktree's folder is gone, and is made again.")
        for snapshot in (changes.before, target):
            lookup = trees.Lookup(self.objects, snapshot.files)
            known = {path for path in self.unmatched if lookup.get(path)}
            self.unmatched -= known | snapshot.skipped.keys()

    def _note(self, repo: Repo, note: str) -> None:
        several = len(self.intent.worktrees) > 1
        self.notes.append(f"{repo.worktree.name}: {note}" if several else note)


def _short(branch: str | None) -> str:
    return branch.removeprefix("refs/heads/") if branch else "the detached HEAD"
