"""Telling the ignored files that a tool would make again from those that exist nowhere else."""

import filecmp
import fnmatch
import math
import os
import re
import stat
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from gemba_tasks.core.files import read_plain
from gemba_tasks.scm.sandboxed import is_placeholder

_CACHES = (
    *("__pycache__", "*.py[co]", "*.egg-info", ".*_cache", ".hypothesis", ".tox", ".nox"),
    *(".coverage", ".coverage.*", "htmlcov", ".nyc_output", ".eslintcache", "*.tsbuildinfo"),
    *(".cache", ".next", ".turbo", ".parcel-cache", ".vite", ".gradle", "*.o", "*.class"),
    ".DS_Store",
)
_CACHE = re.compile("|".join(map(fnmatch.translate, _CACHES)))
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"  # https://bford.info/cachedir/
# What npm, pnpm and yarn, and then venv and pip, write last when they install into a folder.
_INSTALL_RECORDS = (
    *(".package-lock.json", ".modules.yaml", ".pnpm-workspace-state*", ".yarn-integrity"),
    *(".yarn-state.yml", "bin/[Aa]ctivate*", "lib/*/site-packages/*.dist-info/RECORD"),
)


def first_unique(
    worktree: Path, main: Path, names: Iterable[str], setups: list[tuple[float, float]]
) -> str | None:
    """Return a file at or below `names` that would be lost with the worktree, if there is one.

    None is lost that is in a cache, was installed by a package manager, was written during one of
    the `setups`, or has its twin in the `main` checkout.
    """

    @cache
    def tools_until(path: Path) -> float:
        """Return the time up to which only tools have written at or below a path."""
        if path == worktree or path.name == ".git":  # Commits are work, even in a cache.
            return 0.0
        if _CACHE.match(path.name) or _is_tagged(path):
            return math.inf
        is_environment = path.name == "node_modules" or os.path.isfile(path / "pyvenv.cfg")
        return max(tools_until(path.parent), _last_install(path) if is_environment else 0.0)

    waiting = [worktree / name for name in names]
    while waiting:
        path = waiting.pop()
        if not os.path.lexists(path):
            continue
        status, name = path.lstat(), str(path.relative_to(worktree))
        if stat.S_ISDIR(status.st_mode):
            waiting += path.iterdir()
        elif stat.S_ISREG(status.st_mode) and not (
            status.st_mtime <= tools_until(path.parent)
            or _CACHE.match(path.name)
            or _is_of_a_setup(status, setups)
            or is_placeholder(name, status)
            or ((main / name).is_file() and filecmp.cmp(path, main / name, shallow=False))
        ):
            return name
    return None


def _is_tagged(folder: Path) -> bool:
    """Say whether it calls itself a cache. uv marks a virtualenv so, but people edit those."""
    is_tagged = read_plain(folder / "CACHEDIR.TAG", len(_CACHE_TAG)) == _CACHE_TAG
    return is_tagged and not (folder / "pyvenv.cfg").is_file()


def _last_install(folder: Path) -> float:
    records = (
        each for pattern in (*_INSTALL_RECORDS, "pyvenv.cfg") for each in folder.glob(pattern)
    )
    return max((each.lstat().st_ctime for each in records), default=0.0)


def _is_of_a_setup(status: os.stat_result, setups: list[tuple[float, float]]) -> bool:
    # Installers keep a file's old time, or link it from their own store.
    times, is_linked = (status.st_mtime, status.st_ctime), status.st_nlink > 1
    return any(
        any(start <= each <= end for each in times) or (is_linked and status.st_mtime <= end)
        for start, end in setups
    )
