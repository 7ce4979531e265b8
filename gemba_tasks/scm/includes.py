"""`.worktreeinclude`: files that git does not track but each worktree needs, such as `.env`."""

import os
import shutil
from pathlib import Path

from gemba_tasks.scm.git import git

INCLUDE_FILE = ".worktreeinclude"


def included_files(checkout: Path) -> list[str]:
    patterns = checkout / INCLUDE_FILE
    if not patterns.is_file():
        return []
    listing = git(checkout, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}")
    return [path for path in listing.split("\0") if path and not path.endswith("/")]


def included_signature(checkout: Path) -> str:
    """Return a text that changes when one of them does."""
    found = ((name, (checkout / name).lstat()) for name in included_files(checkout))
    return ascii([(name, status.st_size, status.st_mtime_ns) for name, status in found])


def copy_included(checkout: Path, worktree: Path) -> list[str]:
    """Copy them in, replacing nothing, and return the paths of all that are now there."""
    return copy_files(checkout, worktree, included_files(checkout))


def copy_files(checkout: Path, worktree: Path, names: list[str]) -> list[str]:
    """Copy the files that the worktree lacks, and return the paths of all that are now there."""
    present = []
    for name in (each for each in names if each and not each.endswith("/")):
        target = worktree / name
        if not target.parent.resolve().is_relative_to(worktree.resolve()):
            continue  # A symlink on this branch leads out of the worktree.
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(checkout / name, target, follow_symlinks=False)
        present.append(name)
    return present
