"""Making a plan. It changes nothing in any worktree."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemba_tasks.agents.conversation import how_to_quiet
from gemba_tasks.beads.lines import read_lines
from gemba_tasks.beads.stores import open_store as open_beads
from gemba_tasks.checkpoints import catalog, trees
from gemba_tasks.checkpoints.health import healing
from gemba_tasks.checkpoints.objects import Objects, open_objects
from gemba_tasks.checkpoints.refs import STASH, Refs
from gemba_tasks.checkpoints.repos import Repo, find_repo
from gemba_tasks.checkpoints.scanner import lock_worktrees
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.times import local
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import audit, landings
from gemba_tasks.ledger.checkpoints import Checkpoint, latest_of
from gemba_tasks.ledger.restores import Move, RefMove, RestorePlan, audit_failure, save_plan
from gemba_tasks.ledger.sessions import live_sessions
from gemba_tasks.rollback import branches
from gemba_tasks.rollback.branches import RefChanges, RefPlanner, short_name
from gemba_tasks.rollback.changes import (
    Changes,
    bead_changes,
    changes_to,
    digest_of,
    snapshot_now,
    snapshot_of_commit,
    with_edits_of_the_time,
)
from gemba_tasks.rollback.request import Intent, RestoreRequest, neighbours, repo_of, understand
from gemba_tasks.rollback.restore import check_unlocked, finish_interrupted
from gemba_tasks.rollback.wording import totals
from gemba_tasks.scm.branches import epic_branch
from gemba_tasks.scm.history import commits_between


def plan_restore(project: Project, request: RestoreRequest) -> dict[str, Any]:
    """Resolve the target and list what would change. The nonce in the result confirms it."""
    if warning := finish_interrupted(project):
        progress.report(warning)

    def attempt() -> tuple[RestorePlan, dict[str, Any]]:
        with open_objects(project) as objects:
            return _Planner(project, objects, intent, request.describe()).run()

    try:
        catalog.reconcile(project)
        intent = understand(project, request)
        plan, shown = healing(project, attempt)
    except GembaError as error:
        audit_failure(project, "rollback plan", request.describe(), "", error)
        raise
    outcome = f"planned {totals(plan.counts)}"
    audit.record(
        project, "rollback plan", asked=plan.asked, resolved=plan.resolved, outcome=outcome
    )
    return shown


class _Planner:
    def __init__(self, project: Project, objects: Objects, intent: Intent, asked: str) -> None:
        self.project, self.objects, self.intent = project, objects, intent
        nonce, resolved = os.urandom(6).hex(), intent.target.describe()
        self.plan = RestorePlan(nonce, asked, resolved, intent.scope, intent.paths, [])
        self.plan.session, self.plan.conversation = intent.session, intent.conversation
        self.plan.epic = intent.epic
        lists = ("changes", "untouched", "staged", "heads", "commits")
        self.shown: dict[str, list[dict[str, Any]]] = {name: [] for name in lists}
        self.notes = list(intent.notes)
        self.unmatched = set(intent.paths) - {""}
        self.refs = RefChanges()

    def run(self) -> tuple[RestorePlan, dict[str, Any]]:
        intent, target, plan = self.intent, self.intent.target, self.plan
        if target.checkpoint and not intent.paths:
            self._plan_refs(target.checkpoint)
        plan.moves = [self._move(each) for each in (*intent.worktrees, *self.refs.resets)]
        if self.unmatched:
            raise Refused(
                "no_such_path",
                f"{min(self.unmatched)} is neither in {target.kind} {target.id} nor saved now.",
                "Check the spelling. Ignored files are not in checkpoints.",
            )
        plan.changed = len(self.shown["changes"])
        if intent.scope == "project" and not intent.paths and target.checkpoint:
            self._plan_beads(target.checkpoint.beads)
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
            "epic": intent.epic,
            "worktrees": [move.worktree for move in plan.moves],
            **self.shown,
            "refs": [
                {"ref": each.name, "from": each.old, "to": each.new, "message": each.message}
                for each in plan.ref_moves
            ],
            "refs_untouched": [{"ref": n, "reason": why} for n, why in self.refs.kept.items()],
            "beads": [{"id": id_, "from": now, "to": then} for id_, now, then in plan.bead_changes],
            "conversation": plan.conversation is not None,
            "repository": plan.new_repository or any(m.attach or m.removed for m in plan.moves),
            "counts": plan.counts,
            "notes": self.notes,
        }

    def _plan_refs(self, checkpoint: Checkpoint) -> None:
        project, intent, plan = self.project, self.intent, self.plan
        if not checkpoint.refs or project.root not in intent.worktrees:
            if intent.scope == "project":
                self.notes.append("This checkpoint holds no branches, so they stay as they are.")
            return
        repo, then = self._repo(project.root), Refs.load(self.objects, checkpoint.refs)
        if not repo.common and intent.epic:
            fix = f"Bring it back with the rest:  gemba rollback {checkpoint.id} --project"
            raise Refused("no_repository", "the git repository is gone.", fix)
        if not repo.common:
            if then.folder == ".git" and not (project.root / ".git").is_file():
                plan.refs, plan.new_repository = checkpoint.refs, True
                plan.ref_moves = [RefMove(name, None, oid) for name, oid in then.named.items()]
                plan.ref_moves += [RefMove(STASH, None, *entry) for entry in then.stash]
                held = (
                    e
                    for e in landings.epics_with_tips(project)
                    if branches.HEADS + epic_branch(e) in then.named
                )
                plan.epics = list(held)
                self.notes.append("The git repository is gone, and is made again with its history.")
        elif intent.scope == "project":
            options: dict[str, Any] = {"head": intent.head, "undoing": intent.undoing}
            planner = RefPlanner(project, repo, then, checkpoint, intent.worktrees, **options)
            self.refs = planner.plan_epic(intent.epic) if intent.epic else planner.plan()
            plan.refs, plan.ref_moves, plan.epics = (
                checkpoint.refs,
                self.refs.moves,
                self.refs.epics,
            )
            plan.remote_tips = branches.remote_tips(planner.now)
        elif intent.undoing is None and checkpoint.scope != "project":
            now = Refs.read(repo)
            names = (name for name in then.named if not name.startswith(branches.REMOTES))
            if any(name not in now.named for name in names) or len(then.stash) > len(now.stash):
                way = f"gemba rollback {checkpoint.id} --project"
                self.notes.append(f"It also holds branches, tags or stashes that are gone:  {way}")

    def _plan_beads(self, saved: str | None) -> None:
        try:
            if saved and (self.refs.frozen or self.refs.reopened or self.intent.epic):
                saved = self._with_branches(saved)
            self.plan.bead_changes = bead_changes(self.project, self.objects, saved)
            self.plan.beads = saved
        except GembaError as error:
            if self.plan.epics:
                raise
            self.notes.append(f"The beads stay as they are: {error.message}")

    def _with_branches(self, saved: str) -> str:
        """Make the saved beads agree with what happens to their branches, as a new blob."""
        then = read_lines(self.objects.read(saved), "the saved beads").graph.beads
        try:
            now = open_beads(self.project).load()
        except GembaError as error:
            if error.code != "bd_no_database":
                raise
            return saved
        wanted = {id_: bead.fields for id_, bead in then.items()}
        if epic := self.intent.epic:
            own = {epic, *(each.id for each in (*now.ancestors(epic), *now.descendants(epic)))}
            wanted = {id_: fields for id_, fields in wanted.items() if id_ in own}
        for id_ in (self.refs.reopened & now.beads.keys()) - then.keys():
            wanted[id_] = now.beads[id_].fields | {"status": "open", "closed_at": None}
        for id_ in self.refs.frozen & now.beads.keys():
            for bead in (now.beads[id_], *now.ancestors(id_)):
                wanted.pop(bead.id, None)
        oid = self.objects.add(
            "".join(f"{json.dumps(each)}\n" for each in wanted.values()).encode()
        )
        self.objects.flush()
        return oid

    def _repo(self, worktree: Path) -> Repo:
        return replace(repo_of(self.project, worktree), borrowed=self.objects.store.objects)

    def _move(self, worktree: Path) -> Move:
        objects, target, repo = self.objects, self.intent.target, self._repo(worktree)
        plain = replace(repo, borrowed=None)
        last = latest_of(self.project, worktree) if repo.last_head else None
        if last and (removed := last.part(worktree)):
            now = removed.snapshot
        else:
            with lock_worktrees(objects.store, [worktree]):
                now = snapshot_now(self.project, objects, plain)
        head, branch = repo.head()
        if self.intent.epic and worktree == self.project.root:
            wanted, then = now, (head, branch)
        elif part := target.checkpoint.part(worktree) if target.checkpoint else None:
            wanted, then = part.snapshot, (part.head, part.branch)
        else:
            commit, current = self.refs.resets.get(worktree, target.id), Snapshot.load(objects, now)
            clean = worktree in self.refs.resets
            snapshot = snapshot_of_commit(objects, plain, current, commit, clean=clean)
            if target.asked_time:
                snapshot = with_edits_of_the_time(objects, plain, current, snapshot, target)
            wanted, then = snapshot.save(objects), (commit, branch)
            objects.flush()
        changes = changes_to(self.project, objects, plain, now, wanted, self.intent.paths)
        move = Move(str(worktree), now, wanted, head, branch, digest=digest_of(changes))
        move.staged, move.removed = {prefix: [] for prefix in changes.staged}, bool(last)
        check_unlocked(self.project, move)
        if repo.git_folder or move.removed:
            self._head(repo, move, *then)
            self._list_commits(repo, move, then[0], changes)
        elif self._can_attach(repo) and (then[0] or worktree == self.project.root):
            move.attach, move.head, move.branch = True, *then
        else:
            self._note(repo, "There is no git repository here now, so only the files come back.")
        self._list(repo, move, changes, Snapshot.load(objects, wanted))
        return move

    def _can_attach(self, repo: Repo) -> bool:
        has_repository = repo.common or self.plan.new_repository
        is_own = repo.worktree != self.project.root and (repo.worktree / ".git").is_dir()
        return bool(has_repository) and not (self.intent.paths or is_own)

    def _head(self, repo: Repo, move: Move, head: str | None, branch: str | None) -> None:
        name = short_name(move.branch)
        moving = self.intent.move_heads | self.refs.heads | self.refs.resets.keys()
        comes_back = any(each.name == move.branch for each in self.plan.ref_moves)
        if head != move.head and repo.worktree in moving and not comes_back:
            other = branch != move.branch and f"the checkpoint was taken on {short_name(branch)}"
            saved = Snapshot.load(self.objects, move.target).commits
            # An undo checkpoint of format 1 has its commits in a pack, which git cannot see yet.
            in_pack = saved and head and not branches.has_commit(repo, head)
            if reason := other or (
                not in_pack and branches.why_branch_stays(repo, move.head, head)
            ):
                raise Refused(
                    "branch_stays",
                    f"{name} cannot be moved back: {reason}.",
                    "Leave out --head, and the files come back as uncommitted changes.",
                )
            move.new_head = head
            dropped = [] if in_pack else self._commits(repo, head, move.head)
            facts = {"branch": name, "from": move.head, "to": head, "dropped": dropped}
            self.shown["heads"].append(facts | {"worktree": move.worktree})
        elif head != move.head and not comes_back:
            self._note(
                repo,
                f"HEAD has moved since. {name} stays at {(move.head or 'no commit')[:10]}, "
                "and the files come back as uncommitted changes on top of it.",
            )
        if operation := branches.operation_in_progress(repo):
            self._note(repo, f"The {operation} that is in progress stays in progress.")

    def _commits(self, repo: Repo, older: str | None, newer: str | None) -> list[str]:
        """List the commits since `older` that touch the chosen paths, newest first."""
        if not older or not newer or older == newer or not branches.has_commit(repo, older):
            return []
        assert repo.borrowed
        paths = [path for path in self.intent.paths if path]
        found = commits_between(self.project, [older], newer, paths=paths, borrowed=repo.borrowed)
        return [f"{commit[:10]} {subject}" for commit, subject in reversed(found)]

    def _list_commits(self, repo: Repo, move: Move, then: str | None, changes: Changes) -> None:
        for line in self._commits(repo, then, move.head) if changes.files else ():
            commit, _, subject = line.partition(" ")
            facts = {"commit": commit, "subject": subject, "dropped": bool(move.new_head)}
            self.shown["commits"].append(facts | {"worktree": move.worktree})

    def _list(self, repo: Repo, move: Move, changes: Changes, target: Snapshot) -> None:
        where = {"worktree": str(repo.worktree)}
        files, kept = changes.files, sorted(changes.untouched.items())
        self.shown["changes"] += [{"path": s.path, "action": s.action, **where} for s in files]
        self.shown["untouched"] += [{"path": path, "reason": why, **where} for path, why in kept]
        for prefix, paths in changes.staged.items():
            self.shown["staged"] += [{"path": os.path.join(prefix, p), **where} for p in paths]
        if changes.staged and any(staged.conflicted for staged in target.staged.values()):
            self._note(repo, "The checkpoint has unresolved conflicts, which come back as such.")
        for path in target.git_files if self.plan.new_repository else ():
            lost = f"The history of the submodule {path} is gone, so only its files are left."
            self._note(repo, f"{lost} Move them aside, then:  git submodule update --init")
        if move.removed:
            self._note(repo, "The worktree has been removed. It is first checked out again.")
        elif not repo.worktree.is_dir():
            self._note(repo, "The worktree's folder is gone, and is made again.")
        for snapshot in (changes.before, target):
            lookup = trees.Lookup(self.objects, snapshot.files)
            known = {path for path in self.unmatched if lookup.get(path)}
            self.unmatched -= known | snapshot.skipped.keys()

    def _note(self, repo: Repo, note: str) -> None:
        several = len(self.intent.worktrees) + len(self.refs.resets) > 1
        self.notes.append(f"{repo.worktree.name}: {note}" if several else note)
