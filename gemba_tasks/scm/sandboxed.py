"""Worktrees that a confined agent has written, where git on the host must run no filter of theirs.

A filter starts in the worktree, so `./clean.sh` or `python -m nbstripout` would run its files.
"""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from gemba_tasks.scm.git import git

MARK = "gemba-sandboxed"
# As `git lfs install` and `git-crypt unlock` write them. Neither program runs anything.
_STANDARD_FILTER = re.compile(r'"?(/[\w/.@+-]*/)?git-(lfs|crypt)"? [a-z-]+( --skip)?( -- %f)?')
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
    """Switch filters off for the worktree that has this git folder, for as long as it exists."""
    (git_folder / MARK).touch()


def without_filters(git_folder: Path) -> list[str]:
    """Options for git, to go before its command. None for a worktree that is not sandboxed."""
    if not (git_folder / MARK).exists():
        return []
    listing = git(git_folder, f"--git-dir={git_folder}", "config", "--list", "-z").split("\0")
    return switched_off(untrusted_filters(dict(each.partition("\n")[::2] for each in listing)))


def untrusted_filters(settings: Mapping[str, str]) -> set[str]:
    """Name each filter, as `filter.NAME`, that could run a file of the worktree."""
    commands = (key for key in settings if key.endswith((".clean", ".smudge", ".process")))
    return filters_in(key for key in commands if not _STANDARD_FILTER.fullmatch(settings[key]))


def switched_off(filters: Iterable[str]) -> list[str]:
    """Return the options that keep git from running these filters."""
    return [
        option
        for name in filters
        for key in ("clean", "smudge", "process", "required")
        for option in ("-c", f"{name}.{key}=")
    ]


def filters_in(settings: Iterable[str]) -> set[str]:
    """Each configured filter, as `filter.NAME`."""
    return {key.rpartition(".")[0] for key in settings if re.match(r"filter\..+\.", key)}
