"""Trying the setup and the check in a fresh worktree, as a bead would meet them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gemba_tasks.backends.confined import run_in_folder
from gemba_tasks.backends.environment import worktree_variables
from gemba_tasks.core import caller, progress
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings
from gemba_tasks.scm import worktrees
from gemba_tasks.scm.branches import default_branch
from gemba_tasks.scm.includes import copy_included
from gemba_tasks.worktrees.checkout import fill_checkout
from gemba_tasks.worktrees.workspace import host_git

# What a shell exits with for a program that it cannot run or find.
_CANNOT_START = (126, 127)


@dataclass(frozen=True)
class Attempt:
    name: str
    command: str
    status: int | None
    """None if it ran out of time."""
    output: str


@dataclass
class Trial:
    attempts: list[Attempt] = field(default_factory=list)
    unignored: list[str] = field(default_factory=list)
    """What they left that git does not ignore, and an agent might commit."""

    @property
    def usable(self) -> bool:
        """Whether a bead could pass. A check that merely fails may be what it is to mend."""
        return not any(
            each.status in (None, *_CANNOT_START) or (each.name == "setup" and each.status)
            for each in self.attempts
        )


def try_commands(project: Project, settings: Settings) -> Trial:
    """Run the setup and then the check, confined, on the default branch."""
    steps = (
        ("setup", settings.worktrees.setup, settings.worktrees.setup_minutes),
        ("check", settings.verify.command, settings.verify.minutes),
    )
    trial = Trial()
    with _fresh_worktree(project, settings) as folder:
        included = copy_included(project.root, folder)
        variables = worktree_variables(
            caller.environment(),
            checkout=project.root,
            worktree=folder,
            links=folder.parent / "bin",
        )
        for name, command, minutes in steps:
            if command and trial.usable:
                progress.report(f"Trying the {name} in a fresh worktree:  {command}")
                done = run_in_folder(
                    project, folder, ["sh", "-c", command], variables, minutes * 60
                )
                trial.attempts.append(Attempt(name, command, done.status, done.output[-2000:]))
        others = ("ls-files", "-z", "--others", "--exclude-standard", "--directory")
        left = host_git(project, folder, *others, "--no-empty-directory").split("\0")
        trial.unignored = [path for path in left if path and path not in included]
    return trial


@contextmanager
def _fresh_worktree(project: Project, settings: Settings) -> Iterator[Path]:
    start = default_branch(project)
    root = worktrees.worktree_root(project, settings.worktrees.root)
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="trial-", dir=root) as parent:
        folder = Path(parent, project.name)
        worktrees.add_worktree(project, folder, None, start)
        try:
            fill_checkout(project, folder)
            yield folder
        finally:
            worktrees.remove_worktree(project, folder)
