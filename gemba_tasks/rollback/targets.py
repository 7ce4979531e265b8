"""Resolving what the user named to one checkpoint or one commit."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.times import local, read_moment
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger.checkpoints import Checkpoint, ambiguous, list_checkpoints, named

_PREAMBLE = re.compile(r"^((revert|restore|roll ?back|go back|back) )?(to )?", re.IGNORECASE)
_FORMS = 'A target is a checkpoint id or label, a commit, undo, or a time such as "2 hours ago".'


@dataclass(frozen=True)
class Target:
    kind: str
    """`checkpoint` or `commit`."""
    id: str
    created_at: float
    title: str
    checkpoint: Checkpoint | None = field(default=None, compare=False)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Target":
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


def without_preamble(asked: str) -> str:
    """ "revert to yesterday" is "yesterday"."""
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
        return earlier[-1]
    lines = [f"nothing is known from {local(moment).isoformat(timespec='seconds')} or before."]
    if known:
        lines += ["The earliest evidence is:", *(each.describe() for each in known[:3])]
    raise Refused("no_evidence", "\n  ".join(lines), "Name a later time, a checkpoint or a commit.")


def neighbours(project: Project, repo: Repo, target: Target, whole_project: bool) -> dict[str, Any]:
    """The evidence just before and just after the target."""
    known = evidence(project, repo, whole_project)
    others = [each for each in known if each.id != target.id]
    before = [each for each in others if each.created_at <= target.created_at]
    after = others[len(before) :]
    return {
        "before": before[-1].as_json() if before else None,
        "after": after[0].as_json() if after else None,
    }


def evidence(project: Project, repo: Repo, whole_project: bool) -> list[Target]:
    """Checkpoints, and the commits that the worktree has been on, oldest first."""
    checkpoints = reversed(list_checkpoints(project))
    found = [Target.of(each) for each in checkpoints if _covers(each, repo, whole_project)]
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
