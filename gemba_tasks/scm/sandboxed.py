"""Worktrees that a confined agent has written, where git on the host must run no filter.

A filter starts in the worktree, so `./clean.sh` or `python -m nbstripout` would run its files.
"""

import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from gemba_tasks.scm.git import git

MARK = "gemba-sandboxed"
_IN_CLAUDE = (
    *("agents", "commands", "hooks", "launch.json", "loop.md", "output-styles", "routines"),
    *("scheduled_tasks.json", "settings.json", "settings.local.json", "skills", "workflows"),
)
# Claude Code's sandbox lays an empty file at each of these that is missing, while a command runs.
PLACEHOLDERS = (
    *(".bash_profile", ".bashrc", ".gitconfig", ".gitmodules", ".idea", ".mcp.json", ".profile"),
    *(".ripgreprc", ".vscode", ".zprofile", ".zshrc", *(f".claude/{name}" for name in _IN_CLAUDE)),
)


def is_placeholder(name: str, status: os.stat_result) -> bool:
    """Say whether the file at this path in a worktree is a sandbox's, and nobody's work."""
    empty = stat.S_ISREG(status.st_mode) and not status.st_size
    return empty and not status.st_mode & 0o222 and name in PLACEHOLDERS


def mark_sandboxed(git_folder: Path) -> None:
    """`git_folder` is where the repository keeps the worktree's HEAD. The mark goes with it."""
    (git_folder / MARK).touch()


def without_filters(git_folder: Path) -> list[str]:
    """Options for git, to go before its command. None for a worktree that is not sandboxed."""
    if not (git_folder / MARK).exists():
        return []
    listing = git(git_folder, f"--git-dir={git_folder}", "config", "--list", "-z", "--name-only")
    return [
        option
        for name in filters_in(listing.split("\0"))
        for key in ("clean", "smudge", "process", "required")
        for option in ("-c", f"{name}.{key}=")
    ]


def filters_in(settings: Iterable[str]) -> set[str]:
    """Each configured filter, as `filter.NAME`."""
    return {key.rpartition(".")[0] for key in settings if re.match(r"filter\..+\.", key)}
