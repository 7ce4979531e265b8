"""What a checkout needs beyond its commit: the included files, and what the setup command makes."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from gemba_tasks.backends.backend import Finished
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.ledger.worktrees import save_setup_digest, setup_digest
from gemba_tasks.scm.includes import copy_included
from gemba_tasks.worktrees import workspace

# Manifests, lock files and the like, in any folder.
_MANIFEST = re.compile(
    r"""(.*/)?(
        .*\.lockb? | .*[-.]lock\.(json|ya?ml|toml) | npm-shrinkwrap\.json | pylock\..*toml
      | pyproject\.toml | setup\.(py|cfg) | Pipfile | environment\.ya?ml
      | .*(requirements|constraints).*\.(txt|in)
      | package\.json | pnpm-workspace\.yaml | \.npmrc | \.yarnrc(\.yml)?
      | Cargo\.toml | go\.(mod|sum|work) | Gemfile | composer\.json | mix\.exs
      | pom\.xml | .*\.gradle(\.kts)? | (GNUm|M|m)akefile | \.gitmodules
      | \.(python|node|ruby)-version | \.nvmrc | \.tool-versions
    )""",
    re.VERBOSE,
)


class SetupFailed(GembaError):
    def __init__(self, command: str, result: Finished) -> None:
        how = "ran out of time" if result.status is None else f"exited with {result.status}"
        super().__init__(
            "setup_failed",
            f"the setup command `{command}` {how}:\n{result.output[-2000:].rstrip()}",
            "Mend worktrees.setup in .gemba/config.toml, then dispatch again with --reuse.",
        )


def set_up(session: Session, settings: Settings) -> None:
    """Bring `session.worktree` up to date, or raise `SetupFailed`.

    Included files that it lacks are copied in. The setup command runs unless it has succeeded
    there before, with the same text, manifests and lock files.
    """
    project, folder = session.project, session.worktree
    included = copy_included(project.root, folder)
    workspace.mark_provided(session, while_unchanged=[], always=included)
    command = settings.worktrees.setup
    if not command or is_current(session, settings):
        return
    progress.report(f"Running the setup command: {command}")
    save_setup_digest(project, folder, None)  # A run that is cut short may have removed much.
    before = set(workspace.uncommitted_work(session))
    result = workspace.run_command(session, command, settings.worktrees.setup_minutes)
    made = [path for path in workspace.uncommitted_work(session) if path not in before]
    workspace.mark_provided(session, while_unchanged=made, always=[])
    if result.status != 0:
        raise SetupFailed(command, result)
    save_setup_digest(project, folder, _digest(session, command))


def is_current(session: Session, settings: Settings) -> bool:
    """Tell whether the setup command has succeeded in the worktree as it is now."""
    command, last = settings.worktrees.setup, setup_digest(session.project, session.worktree)
    return bool(command and last and last == _digest(session, command))


def setup_inputs(command: str, tracked: list[str]) -> list[str]:
    """Pick the files that decide what the setup makes: manifests, and those that it names."""
    named = {str(PurePosixPath(word)) for word in re.split(r"""[\s;&|()<>="']+""", command)}
    return [path for path in tracked if path in named or _MANIFEST.fullmatch(path)]


def touch_inputs(session: Session, settings: Settings) -> None:
    """Make the manifests look new, since uv reuses its last build of a project until they do."""
    if command := settings.worktrees.setup:
        for path in _inputs(session, command):
            with suppress(FileNotFoundError):  # A sparse checkout lacks some.
                os.utime(session.worktree / path, follow_symlinks=False)


def _inputs(session: Session, command: str) -> list[str]:
    return setup_inputs(command, workspace.worktree_git(session, "ls-files", "-z").split("\0"))


def _digest(session: Session, command: str) -> str:
    inputs = [(path, _hash(session.worktree / path)) for path in _inputs(session, command)]
    return hashlib.sha256(ascii([command, inputs]).encode()).hexdigest()


def _hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
