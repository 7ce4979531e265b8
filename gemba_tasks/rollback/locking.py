"""Git's `index.lock`: held while a restore works, and never taken from anyone else."""

import os
from collections.abc import Iterable
from pathlib import Path

from gemba_tasks.checkpoints.repos import Repo, nested_repo
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_plain

_OURS = b"Held by gemba rollback. If that has stopped, the next gemba command removes this.\n"


def repo_at(repo: Repo, prefix: str) -> Repo | None:
    """The worktree's own repository or a nested one, if it has an index to write."""
    folder = repo.worktree / prefix
    found = repo if not prefix else folder.resolve() == folder and nested_repo(repo, folder)
    return found if found and found.git_folder else None


def check_unlocked(repo: Repo, prefixes: Iterable[str]) -> None:
    for lock in _locks(repo, prefixes):
        if os.path.lexists(lock):
            raise _taken(lock)


def lock_indexes(repo: Repo, prefixes: Iterable[str]) -> None:
    for lock in _locks(repo, prefixes):
        try:
            with lock.open("xb") as file:
                try:
                    os.write(file.fileno(), _OURS)
                except OSError:
                    lock.unlink()
                    raise
        except FileExistsError:
            if not _is_ours(lock):
                raise _taken(lock) from None


def unlock_indexes(repo: Repo, prefixes: Iterable[str]) -> None:
    for lock in filter(_is_ours, _locks(repo, prefixes)):
        lock.unlink()


def _locks(repo: Repo, prefixes: Iterable[str]) -> list[Path]:
    found = (repo_at(repo, prefix) for prefix in {"", *prefixes})
    return [each.git_folder / "index.lock" for each in found if each and each.git_folder]


def _is_ours(lock: Path) -> bool:
    return read_plain(lock, len(_OURS) + 1) == _OURS


def _taken(lock: Path) -> Refused:
    return Refused(
        "index_locked",
        f"{lock} exists, so another git command is at work there. Nothing was changed.",
        "Let it finish and try again. If no git is running, remove that file yourself.",
    )
