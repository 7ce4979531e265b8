"""The empty files that Claude Code's sandbox lays in a worktree while a command runs."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gemba_tasks.core.files import write_atomically
from gemba_tasks.sandbox.variables import with_git_settings
from gemba_tasks.scm.git import try_git
from gemba_tasks.scm.sandboxed import PLACEHOLDERS, is_placeholder
from gemba_tasks.scm.user_config import users_file


def placeholders_in(worktree: Path) -> list[str]:
    """List those that are there now."""
    found = []
    for name in PLACEHOLDERS:
        with suppress(OSError):
            if is_placeholder(name, (worktree / name).lstat()):
                found.append(name)
    return found


def remove_placeholders(worktree: Path) -> None:
    """Remove those that a killed command has left."""
    if not (worktree / ".claude").is_symlink():
        for name in placeholders_in(worktree):
            (worktree / name).unlink(missing_ok=True)


def ignoring_placeholders(
    worktree: Path, ignore: Path, variables: Mapping[str, str], names: Iterable[str] = PLACEHOLDERS
) -> dict[str, str]:
    """Return `variables` with which git ignores these too, by way of the file `ignore`."""
    chosen = try_git(worktree, "config", "core.excludesFile")
    users = users_file({"core.excludesfile": chosen} if chosen else {}, "excludesfile", "ignore")
    # A folder of that name, such as `.vscode`, is somebody's work.
    own = os.fsencode("".join(f"\n/{name}\n!/{name}/" for name in names))
    write_atomically(ignore, (users.read_bytes() if users.is_file() else b"") + own, mode=0o644)
    return with_git_settings(variables, {"core.excludesFile": str(ignore)})
