"""Worktrees that a container has written, where git on the host must run no filter.

A filter starts in the worktree, so `./clean.sh` or `python -m nbstripout` would run its files.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from gemba_tasks.scm.git import git

_MARK = "gemba-sandboxed"


def mark_sandboxed(git_folder: Path) -> None:
    """`git_folder` is where the repository keeps the worktree's HEAD. The mark goes with it."""
    (git_folder / _MARK).touch()


def without_filters(git_folder: Path) -> list[str]:
    """Options for git, to go before its command. None for a worktree that is not sandboxed."""
    if not (git_folder / _MARK).exists():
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
