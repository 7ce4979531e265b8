"""What a restore does to branches, tags and the stash, and to git's folders if they are gone.

A deleted ref comes back. One of the user's that has moved goes back only with `--head`, and one
made since stays. An epic's branch goes back with its beads, and their branches with it.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gemba_tasks.beads.stores import open_store
from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.refs import STASH, Refs
from gemba_tasks.checkpoints.repos import Repo, find_repo
from gemba_tasks.checkpoints.staged import nul_separated
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger import epics, landings
from gemba_tasks.ledger.checkpoints import Checkpoint
from gemba_tasks.ledger.restores import Move, RefMove, RestorePlan
from gemba_tasks.ledger.sessions import all_sessions
from gemba_tasks.scm.branches import bead_branch, epic_branch
from gemba_tasks.scm.git import run_git
from gemba_tasks.scm.status import operation_in
from gemba_tasks.scm.worktrees import add_worktree, all_checkouts

HEADS, REMOTES = "refs/heads/", "refs/remotes/"


@dataclass
class RefChanges:
    moves: list[RefMove] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Each ref that differs from the checkpoint and stays as it is, with the reason."""
    heads: set[Path] = field(default_factory=set)
    """The checkpoint's worktrees whose branches go back with their files."""
    resets: dict[Path, str] = field(default_factory=dict)
    """The bead worktrees made since, each with the commit that it goes back to."""
    epics: list[str] = field(default_factory=list)
    """Those whose branches move."""
    reopened: set[str] = field(default_factory=set)
    """Beads whose work is taken away."""
    frozen: set[str] = field(default_factory=set)
    """Beads that keep their status, as their epic's branch cannot go back."""


class RefPlanner:
    """Sets the refs as they are against a checkpoint's. `repo` must borrow the store's objects."""

    def __init__(
        self,
        project: Project,
        repo: Repo,
        then: Refs,
        checkpoint: Checkpoint,
        worktrees: Sequence[Path],
        *,
        head: bool,
        undoing: Sequence[RefMove] | None,
    ) -> None:
        self.project, self.repo, self.then, self.now = project, repo, then, Refs.read(repo)
        self.worktrees, self.head, self.undoing = worktrees, head, undoing
        self.checkpoint, self.checkouts = checkpoint, _checkouts(project)
        self.sessions = {HEADS + each.branch: each for each in all_sessions(project) if each.branch}
        self.changes = RefChanges()
        self.forgotten: dict[str, set[str]] = {}
        """The beads of each epic that only the tracker knows, since the ledger was lost."""

    def plan(self) -> RefChanges:
        """Plan every ref of the project."""
        names = self._differing()
        known = {each.epic for each in self.sessions.values() if each.epic}
        known |= {each.id for each in epics.recent_epics(self.project, 0)}
        known |= set(landings.epics_with_tips(self.project))
        unknown = names - {HEADS + epic_branch(epic) for epic in known}
        self.forgotten = _epics_with_branches(self.project, unknown)
        of_epics = {HEADS + epic_branch(epic): epic for epic in (*known, *self.forgotten)}
        for name, epic in sorted(of_epics.items()):
            landed = [each for each in landings.of_epic(self.project, epic) if not each.undone_by]
            # The ledger would put back a branch that was deleted or moved back by hand.
            has_landed = self.undoing is None and any(
                each.at > self.checkpoint.created_at for each in landed
            )
            if name in names and not self.checkpoint.beads:
                self.changes.kept[name] = "it goes back only with its beads, which this lacks"
            elif self.checkpoint.beads and (name in names or has_landed):
                self._epic(name, epic, {each.bead for each in landed})
        self._others(names - of_epics.keys())
        self._stash()
        return self.changes

    def plan_epic(self, epic: str) -> RefChanges:
        """Plan only the branches of one epic and its beads."""
        name = HEADS + epic_branch(epic)
        landed = [each for each in landings.of_epic(self.project, epic) if not each.undone_by]
        brought = [each.commit for each in landed if each.commit != each.onto]
        if brought and self.undoing is None:
            asked = ("for-each-ref", "--format=%(refname)", "--contains", brought[-1], HEADS)
            if holder := next(filter(_is_users, (self.repo.ask(*asked) or "").split()), None):
                raise Refused(
                    "epic_merged",
                    f"the work of {epic} is in {short_name(holder)}, where this would leave it.",
                    "Undo that merge first, or revert it there with git.",
                )
        self._epic(name, epic, {epic, *(each.bead for each in landed)})
        self._others(self._differing() & {n for n, s in self.sessions.items() if s.epic == epic})
        return self.changes

    def _differing(self) -> set[str]:
        names = {name for name, _ in self.now.named.items() ^ self.then.named.items()}
        if self.undoing is not None:
            names &= {move.name for move in self.undoing}
        return {name for name in names if not name.startswith(REMOTES)}

    def _others(self, names: set[str]) -> None:
        for name in sorted(names):
            if reason := self._why_unasked(name) or self._take(name):
                self.changes.kept[name] = reason

    def _epic(self, name: str, epic: str, beads: set[str]) -> None:
        if (record := epics.find(self.project, epic)) and not record.ended_at:
            raise Refused(
                "epic_running",
                f"the epic {epic} is running, and this would move its branch.",
                f"End it first:  gemba end {epic}",
            )
        beads |= {each.bead for each in self.sessions.values() if each.epic == epic}
        beads |= self.forgotten.get(epic, set())
        if reason := self._take(name):
            self.changes.kept[name] = f"{reason}; its beads stay as they are"
            self.changes.frozen |= beads
        else:
            self.changes.epics.append(epic)
            self.changes.reopened |= beads

    def _why_unasked(self, name: str) -> str | None:
        old, new = self.now.named.get(name), self.then.named.get(name)
        session = self.sessions.get(name)
        if not old or any(move.name == name and move.new == old for move in self.undoing or ()):
            return None
        if session and not session.ended_at and not (self.head and new):
            return "its agent is at work"
        lone = self.head and self.checkpoint.beads
        if session and (session.epic in self.changes.epics if session.epic else lone):
            return None
        beads = (bead for epic in self.changes.epics for bead in self.forgotten.get(epic, ()))
        if any(name == HEADS + bead_branch(bead) for bead in beads):
            return None
        if not new:
            return "made since"
        return None if self.head else "moved since; --head moves it back"

    def _take(self, name: str) -> str | None:
        """Add the ref to the changes, or else say why it cannot move."""
        old, new = self.now.named.get(name), self.then.named.get(name)
        if old == new:
            return None
        place = self.checkouts.get(name) if old else None
        if not old:
            rivals = (
                n for n in self.now.named if n.startswith(f"{name}/") or name.startswith(f"{n}/")
            )
            if rival := next(rivals, None):
                return f"{short_name(rival)} is in its way"
        elif place:
            return self._take_checkout(name, place, old, new)
        elif name.startswith(HEADS) and not any(
            m.new == old and not m.old for m in self.undoing or ()
        ):
            users = (o for n, o in self.now.named.items() if _is_users(n) and not _is_users(name))
            if reason := why_pushed_stays(
                self.repo, old, [new] if new else [*self.then.tips, *users]
            ):
                return reason
        self.changes.moves.append(RefMove(name, old, new))
        if session := self.sessions.get(name):
            self.changes.reopened.add(session.bead)
        return None

    def _take_checkout(self, name: str, place: Path, old: str, new: str | None) -> str | None:
        """Move a branch that is checked out, which can only go together with the files there."""
        session = self.sessions.get(name)
        if not session or session.worktree != place:
            is_main_move = new and self.head and place in self.worktrees
            return None if is_main_move else f"it is checked out in {place}"
        branches = {oid for each, oid in self.then.named.items() if each.startswith(HEADS)}
        wanted = new or self.repo.ask("merge-base", old, *branches)
        repo = replace(find_repo(self.project, place), borrowed=self.repo.borrowed)
        if reason := why_branch_stays(repo, old, wanted):
            return reason
        assert wanted
        if place in self.worktrees:
            self.changes.heads.add(place)
        else:
            self.changes.resets[place] = wanted
        self.changes.reopened.add(session.bead)
        return None

    def _stash(self) -> None:
        now = {commit for commit, _ in self.now.stash}
        if self.undoing is None:
            wanted = [RefMove(STASH, None, commit, message) for commit, message in self.then.stash]
        else:
            wanted = [move.reversed() for move in self.undoing if move.name == STASH]
        self.changes.moves += [m for m in wanted if m.old in now or (m.new and m.new not in now)]


def short_name(ref: str | None) -> str:
    return ref.removeprefix(HEADS) if ref else "the detached HEAD"


def operation_in_progress(repo: Repo) -> str | None:
    return operation_in(repo.git_folder) if repo.git_folder else None


def has_commit(repo: Repo, commit: str) -> bool:
    return repo.ask("cat-file", "-e", f"{commit}^{{commit}}") is not None


def why_branch_stays(repo: Repo, head: str | None, wanted: str | None) -> str | None:
    """Say why the branch may not move from `head` to `wanted`, if there is a reason."""
    if not head or not wanted:
        return "it had no commit then, or has none now"
    if operation := operation_in_progress(repo):
        return f"a {operation} is in progress"
    if not has_commit(repo, wanted):
        return f"commit {wanted[:10]} is no longer in the repository"
    return why_pushed_stays(repo, head, [wanted])


def why_pushed_stays(repo: Repo, head: str, kept: Iterable[str]) -> str | None:
    """Say which pushed commits `head` reaches and none of `kept` does, if there are any.

    Work that was published from a branch of its own, and only merged into this one, is not counted.
    """
    span = "".join([f"{head}\n", *(f"^{oid}\n" for oid in kept)]).encode()
    asked = ("rev-list", "--no-commit-header", "--format=%h %s", "--ignore-missing", "--stdin")

    def commits(*options: str) -> list[bytes]:
        return repo.git(*asked, *options, "--", stdin=span).stdout.splitlines()

    dropped, unpushed = commits(), set(commits("--not", "--remotes"))
    if len(unpushed) < len(dropped):
        only_published = commits("--not", "--exclude=*/bead/*", "--exclude=*/epic/*", "--remotes")
        unpushed |= set(only_published) - set(commits("--first-parent"))
    if pushed := [line.decode(errors="replace") for line in dropped if line not in unpushed]:
        return f"it would lose {count(len(pushed), 'pushed commit')}, the newest being {pushed[0]}"
    return None


def remote_tips(refs: Refs) -> list[str]:
    return sorted({oid for name, oid in refs.named.items() if name.startswith(REMOTES)})


def what_has_changed(project: Project, plan: RestorePlan) -> str | None:
    """Say what has happened to the refs since the plan, if that voids it."""
    repo = find_repo(project, project.root)
    if plan.new_repository or not (plan.ref_moves or plan.epics):
        return "a repository has been made" if plan.new_repository and repo.common else None
    if not repo.common:
        return "the repository has been deleted"
    now, checkouts = Refs.read(repo), _checkouts(project)
    for move in plan.ref_moves:
        if move.name != STASH and now.named.get(move.name) != move.old:
            return f"{short_name(move.name)} has moved"
        if move.old and move.name in checkouts:
            return f"{short_name(move.name)} has been checked out"
        if move.old and move.name.startswith(HEADS) and remote_tips(now) != plan.remote_tips:
            return "something has been pushed or fetched"
    running = {each.id for each in epics.running_epics(project)} & set(plan.epics)
    return f"the epic {min(running)} has started" if running else None


def make_repository(project: Project, objects: Objects, saved: Refs) -> None:
    """Make git's folder again, with its settings and no refs. It may be half made."""
    folder = project.root / ".git"
    had_settings = (folder / "config").exists()
    # The saved settings must not name another way of keeping refs than the one made here.
    config = re.sub(r"(?im)^\s*refstorage\s*=.*\n", "", saved.config)
    files = {"config": config, "shallow": saved.shallow, "info/exclude": saved.excludes}
    for name, text in files.items() if not had_settings else ():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text:
            write_atomically(folder / name, os.fsencode(text), mode=0o644)
    variables = {"GIT_DEFAULT_REF_FORMAT": "files", "GIT_DEFAULT_HASH": objects.store.algorithm}
    run_git(project.root, "init", "-q", env=variables)


def move_refs(objects: Objects, repo: Repo, moves: Sequence[RefMove]) -> None:
    """Take the moves that have not been taken, all or none, then those of the stash."""
    now = Refs.read(repo)
    left = [m for m in moves if m.name != STASH and now.named.get(m.name) != m.new]
    now.export_history(objects.store, repo, {move.new for move in moves if move.new})
    nothing = "0" * len(objects.name(b""))
    lines = (f"update {m.name}\0{m.new or nothing}\0{m.old or nothing}" for m in left)
    repo.git("update-ref", "-m", "gemba rollback", "-z", "--stdin", stdin=nul_separated(lines))
    stash = [commit for commit, _ in now.stash]
    for move in (each for each in moves if each.name == STASH):
        if move.new and move.new not in stash:
            repo.git(
                "update-ref", "--create-reflog", "-m", move.message or "stash", STASH, move.new
            )
            stash.append(move.new)
        elif [move.old] == stash:
            repo.git("update-ref", "-d", STASH, stash.pop())
        elif move.old and move.old in stash:
            entry = f"{STASH}@{{{stash[::-1].index(move.old)}}}"
            repo.git("reflog", "delete", "--updateref", "--rewrite", entry)
            stash.remove(move.old)


def move_head(objects: Objects, repo: Repo, old: str, new: str, pack: str | None) -> None:
    """Move a worktree's branch. `pack` holds the commits, in an undo checkpoint of format 1."""
    if repo.head()[0] == new:
        return
    if pack and not has_commit(repo, new):
        repo.git("index-pack", "--stdin", stdin=objects.read(pack))
    _bring_back(objects, repo, new)
    repo.git("update-ref", "-m", "gemba rollback", "HEAD", new, old)


def attach(project: Project, objects: Objects, move: Move) -> Repo:
    """Make git know a folder as a worktree again, on the move's branch. It gets no index."""
    main, head, branch = find_repo(project, project.root), move.head, move.branch
    if head:
        _bring_back(objects, main, head)
    if move.path == project.root:
        main.git(
            *(
                ("symbolic-ref", "HEAD", branch)
                if branch
                else ("update-ref", "--no-deref", "HEAD", str(head))
            )
        )
    elif head and not find_repo(project, move.path).git_folder:
        # Git adds a worktree only in an empty folder, so one is added elsewhere and pointed here.
        with objects.store.scratch() as scratch:
            place = (scratch / move.path.name).resolve()
            free = branch and branch not in _checkouts(project)
            add_worktree(project, place, short_name(branch) if free else None, head)
            own = find_repo(project, place).git_folder
            assert own
            move.path.mkdir(parents=True, exist_ok=True)
            write_atomically(move.path / ".git", os.fsencode(f"gitdir: {own}\n"), mode=0o644)
            (own / "gitdir").write_bytes(os.fsencode(f"{move.path}/.git\n"))
    return find_repo(project, move.path)


def _bring_back(objects: Objects, repo: Repo, commit: str) -> None:
    """Copy a commit from the store, if the repository has collected it as garbage."""
    if not has_commit(repo, commit) and objects.holds(commit):
        Refs.read(repo).export_history(objects.store, repo, [commit])
    if not has_commit(repo, commit):
        raise GembaError("commit_lost", f"commit {commit} is no longer in the repository.")


def _epics_with_branches(project: Project, names: set[str]) -> dict[str, set[str]]:
    """Find the tracker's epics whose branches are among these refs, each with its beads."""
    if any(name.startswith(f"{HEADS}epic/") for name in names):
        with suppress(GembaError):
            graph = open_store(project).load()
            found = (each for each in graph.beads if HEADS + epic_branch(each) in names)
            return {epic: {bead.id for bead in graph.descendants(epic)} for epic in found}
    return {}


def _checkouts(project: Project) -> dict[str, Path]:
    return {
        HEADS + e.branch: e.path for e in all_checkouts(project) if e.branch and e.path.exists()
    }


def _is_users(name: str) -> bool:
    return name.startswith(HEADS) and not name.startswith((f"{HEADS}bead/", f"{HEADS}epic/"))
