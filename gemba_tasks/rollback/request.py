"""What a rollback asks for, and what that comes to: a target, worktrees, perhaps a conversation."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gemba_tasks.agents import conversation
from gemba_tasks.checkpoints.capture import project_worktrees, sync_branches
from gemba_tasks.checkpoints.repos import find_repo
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger.checkpoints import find_checkpoint
from gemba_tasks.ledger.restores import Conversation, Plan, Restore, find_restores
from gemba_tasks.ledger.sessions import Session, find_session
from gemba_tasks.ledger.turns import list_turns
from gemba_tasks.rollback import targets
from gemba_tasks.rollback.commits import why_branch_stays
from gemba_tasks.rollback.places import worktree_at
from gemba_tasks.rollback.targets import Target


@dataclass(frozen=True)
class Request:
    target: str | None = None
    worktree: Path | None = None
    """Where the user stands. Default: the main checkout."""
    session: str | None = None
    whole_project: bool = False
    paths: Sequence[str] = ()
    """From the worktree's root."""
    head: bool = False
    turns: int | None = None

    def describe(self) -> str:
        words = [self.target] if self.target else []
        words += ["--session", self.session] if self.session else []
        words += ["--turns", str(self.turns)] if self.turns is not None else []
        words += [word for path in self.paths for word in ("--path", path)]
        words += ["--project"] * self.whole_project + ["--head"] * self.head
        return shlex.join(words).encode(errors="replace").decode()


@dataclass
class Intent:
    target: Target
    worktrees: list[Path]
    scope: str = "worktree"
    paths: list[str] = field(default_factory=list)
    session: str | None = None
    move_heads: set[Path] = field(default_factory=set)
    conversation: Conversation | None = None
    notes: list[str] = field(default_factory=list)


def understand(project: Project, request: Request) -> Intent:
    _check(request)
    session = find_session(project, request.session) if request.session else None
    here = session.worktree if session else worktree_at(project, request.worktree or project.root)
    here = project.root if request.whole_project else here
    sync_branches(project, project_worktrees(project) if request.whole_project else [here])
    if session and request.turns:
        intent = _turns(project, session, request.turns)
    elif targets.without_preamble(request.target or "").lower() == "undo":
        intent = _undo(project, here, request)
    else:
        intent = _named(project, here, request)
    intent.paths = [_inside(path) for path in request.paths] or intent.paths
    intent.session = intent.session or (session.id if session else None)
    if request.paths:
        intent.move_heads, intent.conversation = set(), None
    if request.head:
        intent.move_heads = set(intent.worktrees)
    return intent


def _check(request: Request) -> None:
    turns = request.turns is not None
    mistakes = {
        "name a target, or --session with --turns": not turns
        and not (request.target or "").strip(),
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


def _named(project: Project, here: Path, request: Request) -> Intent:
    assert request.target
    target = targets.resolve(
        project, find_repo(project, here), request.target, request.whole_project
    )
    intent, checkpoint = Intent(target, [here]), target.checkpoint
    if not checkpoint:
        intent.notes.append("This is a commit, so untracked files are left alone.")
        if request.whole_project:
            intent.notes.append("A commit covers the main checkout only: no worktree, no bead.")
    elif request.whole_project and checkpoint.scope == "project":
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
        undone = find_restores(project, "undo_checkpoint = ? AND state = 'done'", checkpoint.id)
        if undone and undone[0].plan.conversation:
            # The files, commits and conversation went back as one, so they return as one.
            _reverse(project, undone[0].plan, intent)
    return intent


def _still_there(project: Project, intent: Intent) -> list[Path]:
    """A worktree that was deleted by hand comes back; one that git has removed does not."""
    assert intent.target.checkpoint
    found = []
    for place, *_ in intent.target.checkpoint.parts:
        if place.is_dir() or find_repo(project, place).git_folder:
            found.append(place)
        else:
            export = f"gemba checkpoint export {intent.target.id} FOLDER --worktree {place}"
            intent.notes.append(f"{place} has been removed, and stays so. For its files:  {export}")
    return found


def _undo(project: Project, here: Path, request: Request) -> Intent:
    done = find_restores(project, "state IN ('done', 'failed')")
    last = next((each for each in done if _touched(each, here, request.whole_project)), None)
    if not last and done and not request.session and here == project.root:
        last = done[0]
    if not last or not last.undo_checkpoint:
        raise Refused(
            "nothing_to_undo",
            f"no recent restore has changed {here}.",
            "See the restores:  gemba audit",
        )
    plan, target = last.plan, Target.of(find_checkpoint(project, last.undo_checkpoint))
    intent = Intent(target, [here], paths=plan.paths, session=plan.session)
    intent.notes.append(f"This undoes:  gemba rollback {plan.asked}")
    if not request.session:
        intent.scope, intent.worktrees = plan.scope, [move.path for move in plan.moves]
    _reverse(project, plan, intent)
    return intent


def _reverse(project: Project, plan: Plan, intent: Intent) -> None:
    """Also give back what the plan moved besides files: branches and a conversation."""
    for move in plan.moves:
        if move.new_head and find_repo(project, move.path).head() == (move.new_head, move.branch):
            intent.move_heads.add(move.path)
    if talk := plan.conversation:
        session = find_session(project, talk.session)
        able, mark = conversation.can_rewind(session), conversation.position(session)
        intent.conversation = Conversation(session.id, mark, able.available, return_to=talk.mark)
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
    if not (start := turns[-back].start_checkpoint):
        raise Refused(
            "no_checkpoint",
            f"no checkpoint was taken before turn {turns[-back].number} of {session.bead}.",
            f"See which turns have one:  gemba thread {session.bead}",
        )
    checkpoint = find_checkpoint(project, start)
    talk = Conversation(session.id, mark, can_forget.available, keep_turns=len(turns) - back)
    intent = Intent(Target.of(checkpoint), [session.worktree], conversation=talk)
    if can_forget.available:
        intent.notes.append(f"The agent forgets its last {count(back, 'turn')}.")
    else:
        intent.notes.append(f"Only the files go back, not the conversation: {can_forget.reason}")
    repo, then = find_repo(project, session.worktree), checkpoint.parts[0]
    head, branch = repo.head()
    if head != then.head:
        other = "the worktree is on another branch now" if branch != then.branch else None
        if reason := other or why_branch_stays(repo, head, then.head):
            intent.notes.append(f"The branch stays where it is: {reason}.")
        else:
            intent.move_heads.add(session.worktree)
    return intent
