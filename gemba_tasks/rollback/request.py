"""What a rollback asks for, and what that comes to: a target, worktrees, perhaps a conversation."""

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from gemba_tasks.agents import conversation
from gemba_tasks.checkpoints.capture import project_worktrees, sync_branches
from gemba_tasks.checkpoints.repos import Repo, find_repo, worktree_at
from gemba_tasks.checkpoints.times import local, read_moment
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line
from gemba_tasks.ledger import epics, landings, restores
from gemba_tasks.ledger.checkpoints import (
    AUTO,
    Checkpoint,
    ambiguous,
    find_checkpoint,
    latest_of,
    list_checkpoints,
    named,
)
from gemba_tasks.ledger.restores import RefMove, Restore, Rewind
from gemba_tasks.ledger.sessions import Session, all_sessions, find_session
from gemba_tasks.ledger.turns import list_turns
from gemba_tasks.rollback.branches import why_branch_stays
from gemba_tasks.rollback.wording import MAX_TARGET, check_length
from gemba_tasks.scm.git import commit_of

_PREAMBLE = re.compile(r"^((revert|restore|roll ?back|go back|back) )?(to )?", re.IGNORECASE)
_FORMS = 'A target is a checkpoint id or label, a commit, undo, or a time such as "2 hours ago".'


@dataclass(frozen=True)
class AskedTime:
    """What else is known of a time that came to a commit, which has no uncommitted edits."""

    moment: float
    before: Checkpoint | None
    after: Checkpoint | None
    was_reset: bool
    """Whether a `git reset` since `before` may have discarded its edits."""


@dataclass(frozen=True)
class Target:
    kind: str
    """`checkpoint` or `commit`."""
    id: str
    created_at: float
    title: str
    checkpoint: Checkpoint | None = field(default=None, compare=False)
    asked_time: AskedTime | None = field(default=None, compare=False)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Target:
        title = checkpoint.label or checkpoint.trigger
        return cls("checkpoint", checkpoint.id, checkpoint.created_at, title, checkpoint)

    def describe(self) -> str:
        return f"{self.kind} {self.id} ({self.title}, {self.as_json()['created_at']})"

    def as_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "id": self.id,
            "created_at": local(self.created_at).isoformat(timespec="seconds"),
            "age_seconds": round(time.time() - self.created_at),
            "title": self.title,
        }


@dataclass(frozen=True)
class RestoreRequest:
    target: str | None = None
    worktree: Path | None = None
    """Where the user stands. Default: the main checkout."""
    session: str | None = None
    whole_project: bool = False
    paths: Sequence[str] = ()
    """From the worktree's root."""
    head: bool = False
    turns: int | None = None
    epic: str | None = None

    def describe(self) -> str:
        words = [self.target] if self.target else []
        words += ["--session", self.session] if self.session else []
        words += ["--turns", str(self.turns)] if self.turns is not None else []
        words += [word for path in self.paths for word in ("--path", path)]
        words += ["--project"] if self.whole_project else []
        words += ["--epic", self.epic] if self.epic else []
        words += ["--head"] if self.head else []
        return shlex.join(w[:MAX_TARGET] for w in words).encode(errors="replace").decode()


@dataclass
class Intent:
    target: Target
    worktrees: list[Path]
    scope: str = "worktree"
    paths: list[str] = field(default_factory=list)
    session: str | None = None
    move_heads: set[Path] = field(default_factory=set)
    conversation: Rewind | None = None
    notes: list[str] = field(default_factory=list)
    head: bool = False
    undoing: list[RefMove] | None = None
    """For `undo`, what that restore did to the refs."""
    epic: str | None = None
    """Of the project, only this epic's branches, worktrees and beads go back."""


def repo_of(project: Project, worktree: Path) -> Repo:
    """Find a worktree's repository. One that git has removed stands where its branch is now."""
    repo = find_repo(project, worktree)
    if repo.git_folder or not repo.common or worktree.exists():
        return repo
    last = latest_of(project, worktree)
    if not (part := last.part(worktree) if last else None) or not part.head:
        return repo
    tip = commit_of(project.root, part.branch) if part.branch else None
    return replace(repo, last_head=(tip or part.head, part.branch))


def understand(project: Project, request: RestoreRequest) -> Intent:
    """Resolve a request to its target and worktrees, or refuse it."""
    _check(request)
    if request.epic:
        return _epic(project, request.epic)
    session = find_session(project, request.session) if request.session else None
    here = session.worktree if session else worktree_at(project, request.worktree or project.root)
    here = project.root if request.whole_project else here
    sync_branches(project, project_worktrees(project) if request.whole_project else [here])
    if session and request.turns:
        intent = _turns(project, session, request.turns)
    elif without_preamble(request.target or "").lower() == "undo":
        intent = _undo(project, here, request)
    else:
        intent = _named(project, here, request)
    intent.paths = [_inside(path) for path in request.paths] or intent.paths
    intent.session = intent.session or (session.id if session else None)
    if request.paths:
        intent.move_heads, intent.conversation = set(), None
    if request.head:
        intent.head, intent.move_heads = True, set(intent.worktrees)
    return intent


def _check(request: RestoreRequest) -> None:
    check_length(request.target or "")
    turns = request.turns is not None
    mistakes = {
        "name a target, an --epic, or --session with --turns": not (turns or request.epic)
        and not (request.target or "").strip(),
        "--epic takes no target and no other option": bool(request.epic)
        and request != RestoreRequest(worktree=request.worktree, epic=request.epic),
        "--turns needs --session": turns and not request.session,
        "--turns takes no target and no --path": turns and bool(request.target or request.paths),
        "--turns is 1 or more": request.turns is not None and request.turns < 1,
        "choose --session or --project, not both": bool(request.session and request.whole_project),
        "--head moves the whole branch, so it takes no --path": bool(
            request.head and request.paths
        ),
    }
    for mistake, made in mistakes.items():
        if made:
            raise UsageError("usage", f"{mistake}.", "For example:  gemba rollback yesterday")


def _inside(path: str) -> str:
    parts = Path(path).parts
    if Path(path).is_absolute() or ".." in parts:
        raise Refused("bad_path", f"{path} is outside the worktree.", "Name a path inside it.")
    return "/".join(parts)


def _named(project: Project, here: Path, request: RestoreRequest) -> Intent:
    assert request.target
    target = resolve(project, find_repo(project, here), request.target, request.whole_project)
    intent, checkpoint = Intent(target, [here]), target.checkpoint
    if not checkpoint:
        intent.notes.append(
            "The newest evidence is a commit. Edits that are known to have been there then are "
            "kept, and other untracked files are left alone."
            if target.asked_time
            else "This is a commit, so untracked files are left alone."
        )
        if request.whole_project:
            intent.notes.append("A commit covers the main checkout only: no worktree, no bead.")
            if target.asked_time and (last := target.asked_time.before):
                way = f"gemba rollback {last.id} --project"
                intent.notes.append(f"The checkpoint before it has those, and the refs:  {way}")
    elif request.whole_project and (
        checkpoint.scope == "project" or _has_main(project, checkpoint)
    ):
        intent.scope, intent.worktrees = "project", _still_there(project, intent)
    elif request.whole_project or not checkpoint.part(here):
        place = checkpoint.parts[0].worktree
        way = f"--session {checkpoint.session_id}" if checkpoint.session_id else f"-C {place}"
        raise Refused(
            "other_scope",
            f"{checkpoint.describe()} is of {place}, "
            f"not of {'the whole project' if request.whole_project else here}.",
            f"Restore that:  gemba rollback {checkpoint.id} {way}\n"
            f"Or copy it out:  gemba checkpoint export {checkpoint.id} FOLDER",
        )
    elif checkpoint.scope == "project":
        intent.notes.append("It covers the whole project; --project restores the rest too.")
    if checkpoint and checkpoint.id in request.target.lower() and not request.paths:
        done = restores.in_state(project, "done")
        undone = [each for each in done if each.undo_checkpoint == checkpoint.id]
        if undone and undone[0].plan.conversation:
            # The files, commits and conversation went back as one, so they return as one.
            _reverse(project, undone[0], intent)
    return intent


def _epic(project: Project, asked: str) -> Intent:
    """Resolve an epic to the last checkpoint of the project from before its first bead began."""
    record = epics.find(project, asked.strip())
    sessions = [each for each in all_sessions(project) if record and each.epic == record.id]
    landed = landings.of_epic(project, record.id) if record else []
    if not record or not (times := [s.created_at for s in sessions] + [e.at for e in landed]):
        message = f'no epic called "{one_line(asked, 100)}" has done any work here.'
        raise Refused("unknown_epic", message, "See the epics:  gemba status --all")
    whole = (e for e in list_checkpoints(project) if e.scope == "project" and e.refs and e.beads)
    if not (before := next((each for each in whole if each.created_at <= min(times)), None)):
        raise Refused(
            "no_checkpoint",
            f"no checkpoint of the project from before {record.id} is left.",
            "Take its beads back one by one:  gemba walk BEAD reject --take-back",
        )
    own = {each.worktree for each in sessions if each.worktree.is_dir()}
    sync_branches(project, own)
    worktrees = [project.root, *(part.worktree for part in before.parts if part.worktree in own)]
    return Intent(Target.of(before), worktrees, "project", epic=record.id)


def _has_main(project: Project, checkpoint: Checkpoint) -> bool:
    """Whether it holds the main checkout with its refs, which is all that some projects have."""
    return bool(checkpoint.refs and checkpoint.part(project.root))


def _still_there(project: Project, intent: Intent) -> list[Path]:
    """List the worktrees to restore. One deleted by hand comes back; one that git removed not."""
    assert intent.target.checkpoint
    found = []
    for place, *_ in intent.target.checkpoint.parts:
        if place.is_dir() or find_repo(project, place).git_folder:
            found.append(place)
        else:
            export = f"gemba checkpoint export {intent.target.id} FOLDER --worktree {place}"
            intent.notes.append(f"{place} has been removed, and stays so. For its files:  {export}")
    return found


def _undo(project: Project, here: Path, request: RestoreRequest) -> Intent:
    done = restores.in_state(project, "done", "failed")
    last = next((each for each in done if _touched(each, here, request.whole_project)), None)
    if not last and done and not request.session and here == project.root:
        last = done[0]
    if not last or not last.undo_checkpoint:
        raise Refused(
            "nothing_to_undo",
            f"no recent restore has changed {here}.",
            "See the restores:  gemba audit\n"
            "Each first took a checkpoint with the trigger restore:  gemba checkpoint list",
        )
    plan, target = last.plan, Target.of(find_checkpoint(project, last.undo_checkpoint))
    intent = Intent(target, [here], paths=plan.paths, session=plan.session)
    intent.notes.append(f"This undoes:  gemba rollback {plan.asked}")
    if not request.session:
        intent.scope, intent.worktrees = plan.scope, [move.path for move in plan.moves]
    # A repository that was made again stays, since undo deletes none of git's objects.
    intent.undoing = [] if plan.new_repository else plan.ref_moves
    intent.epic = plan.epic
    _reverse(project, last, intent)
    return intent


def _reverse(project: Project, restore: Restore, intent: Intent) -> None:
    """Also give back what the plan moved besides files: branches and a conversation."""
    for move in restore.plan.moves:
        if move.new_head and repo_of(project, move.path).head() == (move.new_head, move.branch):
            intent.move_heads.add(move.path)
    if talk := restore.plan.conversation:
        session = find_session(project, talk.session)
        if any((each.ended_at or 0) > (restore.started_at or 0) for each in session.earlier):
            intent.notes.append(f"The turns stay as they are: {session.agent} has taken over.")
            return
        able, mark = conversation.can_rewind(session), conversation.position(session)
        intent.conversation = Rewind(session.id, mark, able.available, return_to=talk.mark)
        intent.notes.append("The turns go back to how they were before that restore.")
        if talk.with_memory and not able.available:
            intent.notes.append(f"The agent's memory stays as it is: {able.reason}.")


def _touched(restore: Restore, here: Path, whole_project: bool) -> bool:
    if whole_project:
        return restore.plan.scope == "project"
    return any(move.path == here for move in restore.plan.moves)


def _turns(project: Project, session: Session, back: int) -> Intent:
    can_forget, mark = conversation.can_rewind(session), conversation.position(session)
    turns = list_turns(session)
    if back > len(turns):
        raise Refused(
            "too_few_turns",
            f"{session.bead} has had {count(len(turns), 'turn')}, so {back} cannot be taken back.",
            f"See them:  gemba thread {session.bead}",
        )
    # The present agent's first turn holds its task, and it knows of none before that.
    theirs = sum(each.turns for each in session.earlier)
    if theirs and back >= len(turns) - theirs:
        raise Refused(
            "other_agents_turns",
            f"{session.agent} took {session.bead} over from {session.earlier[-1].agent} at turn"
            f" {theirs + 1}, so only later turns can be taken back.",
            f"Find an earlier checkpoint:  gemba evidence {session.bead}\n"
            f"Restore its files:           gemba rollback CHECKPOINT --session {session.bead}",
        )
    if not (start := turns[-back].start_checkpoint):
        raise Refused(
            "no_checkpoint",
            f"no checkpoint was taken before turn {turns[-back].number} of {session.bead}.",
            f"See which turns have one:  gemba thread {session.bead}",
        )
    checkpoint = find_checkpoint(project, start)
    talk = Rewind(session.id, mark, can_forget.available, keep_turns=len(turns) - back)
    intent = Intent(Target.of(checkpoint), [session.worktree], conversation=talk)
    if can_forget.available:
        intent.notes.append(f"The agent forgets its last {count(back, 'turn')}.")
    else:
        intent.notes.append(f"Only the files go back, not the conversation: {can_forget.reason}")
    repo, then = repo_of(project, session.worktree), checkpoint.parts[0]
    head, branch = repo.head()
    if head != then.head:
        other = "the worktree is on another branch now" if branch != then.branch else None
        if reason := other or why_branch_stays(repo, head, then.head):
            intent.notes.append(f"The branch stays where it is: {reason}.")
        else:
            intent.move_heads.add(session.worktree)
    return intent


def without_preamble(asked: str) -> str:
    """Turn "revert to yesterday" into "yesterday"."""
    return _PREAMBLE.sub("", " ".join(asked.split()))


def resolve(project: Project, repo: Repo, asked: str, whole_project: bool) -> Target:
    words = without_preamble(asked)
    checkpoints = named(project, asked) or named(project, words)
    in_scope = [each for each in checkpoints if _covers(each, repo, whole_project)]
    found = [Target.of(each) for each in in_scope or checkpoints] + _commit(repo, words)
    if len(found) > 1:
        raise ambiguous(asked, [each.describe() for each in found])
    if found:
        return found[0]
    if (moment := read_moment(words, time.time())) is None:
        raise Refused(
            "unknown_target",
            f'"{asked}" names no checkpoint, commit or time.',
            f"{_FORMS}\nList the checkpoints:  gemba checkpoint list",
        )
    known = evidence(project, repo, whole_project)
    if earlier := [each for each in known if each.created_at <= moment]:
        return earlier[-1] if earlier[-1].checkpoint else _with_time(known, earlier, moment)
    lines = [f"nothing is known from {local(moment).isoformat(timespec='seconds')} or before."]
    if known:
        lines += ["The earliest evidence is:", *(each.describe() for each in known[:3])]
    raise Refused("no_evidence", "\n  ".join(lines), "Name a later time, a checkpoint or a commit.")


def _with_time(known: list[Target], earlier: list[Target], moment: float) -> Target:
    commits = list(takewhile(lambda each: not each.checkpoint, reversed(earlier)))
    before = next((each.checkpoint for each in reversed(earlier) if each.checkpoint), None)
    after = next((each.checkpoint for each in known[len(earlier) :] if each.checkpoint), None)
    was_reset = any(each.title.startswith("reset") for each in commits)
    return replace(earlier[-1], asked_time=AskedTime(moment, before, after, was_reset))


def neighbours(project: Project, repo: Repo, target: Target, whole_project: bool) -> dict[str, Any]:
    """Find the evidence just before and just after the target."""
    known = evidence(project, repo, whole_project)
    others = [each for each in known if each.id != target.id]
    before = [each for each in others if each.created_at <= target.created_at]
    after = others[len(before) :]
    return {
        "before": before[-1].as_json() if before else None,
        "after": after[0].as_json() if after else None,
    }


def evidence(project: Project, repo: Repo, whole_project: bool) -> list[Target]:
    """List the checkpoints, and the commits that the worktree has been on, oldest first."""
    checkpoints = reversed(list_checkpoints(project))
    # With no bead worktree to restore, an automatic checkpoint is as good as one of the project.
    is_alone = whole_project and len(project_worktrees(project)) == 1
    found = [
        Target.of(each)
        for each in checkpoints
        if _covers(each, repo, whole_project) or (is_alone and each.trigger == AUTO and each.refs)
    ]
    asked = ("log", "-g", "--no-show-signature", "--date=unix", "--format=%H %gd %gs", "HEAD", "--")
    moves = re.findall(r"^(\w+) HEAD@\{(\d+)\} ?(.*)", repo.ask(*asked) or "", re.MULTILINE)
    heads = {int(t.created_at): t for t in found}
    for position, (commit, second, title) in enumerate(reversed(moves)):
        # `git stash` logs a move to the same commit, which says nothing about the files.
        if position and moves[-position][0] == commit:
            continue
        # The reflog counts whole seconds; a checkpoint's HEAD shows which of the two came first.
        rival = heads.get(int(second))
        part = rival and rival.checkpoint and rival.checkpoint.part(repo.worktree)
        later = part and position and part.head != commit and part.head == moves[-position][0]
        moment = rival.created_at + 1e-6 if rival and later else float(second)
        found.append(Target("commit", commit, moment, one_line(title)))
    return sorted(found, key=lambda each: each.created_at)


def _covers(checkpoint: Checkpoint, repo: Repo, whole_project: bool) -> bool:
    if whole_project and checkpoint.scope != "project":
        return False
    return checkpoint.part(repo.worktree) is not None


def _commit(repo: Repo, words: str) -> list[Target]:
    # A colon would ask git for a path or a search, and "14:00" is a time.
    if not words or ":" in words or not words.isprintable():
        return []
    name = repo.ask("rev-parse", "-q", "--verify", "--end-of-options", f"{words}^{{commit}}")
    if not name or not name.isalnum():
        return []
    facts = repo.ask("rev-list", "-1", "--no-commit-header", "--format=%ct %s", name, "--") or "0"
    second, _, title = facts.partition(" ")
    return [Target("commit", name, float(second), one_line(title))]
