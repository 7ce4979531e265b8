"""Sorting ignored files: installed, cached, built from the source, or found nowhere else."""

import filecmp
import fnmatch
import json
import math
import os
import re
import stat
from collections.abc import Container, Iterable
from contextlib import suppress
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
# What installers leave that no edit of the source outdates.
_NOT_BUILT = re.compile(
    r"__pycache__|.*\.egg-info|\.husky|\.yarn|\.pnp\..*|vendor|.*\.lockb?|.*-lock\.(json|yaml)"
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
        return max(tools_until(path.parent), _last_install(path))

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


def first_built(worktree: Path, names: Iterable[str], copied: Container[str]) -> str | None:
    """Return a file at or below `names` that may have been built from the checkout's source.

    That is any but those that were `copied` in, and the packages that an installer fetched.
    """
    waiting = [(worktree / name, 0.0) for name in names]
    while waiting:
        path, installed_until = waiting.pop()
        if _NOT_BUILT.fullmatch(path.name):
            continue
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            installed_until = installed_until or _last_install(path)
            waiting += ((each, installed_until) for each in path.iterdir())
        elif stat.S_ISREG(status.st_mode) and (status.st_mtime > installed_until or _is_copy(path)):
            name = str(path.relative_to(worktree))
            if name not in copied:
                return name
    return None


def _is_copy(path: Path) -> bool:
    """Say whether this records that a Python package was copied from a folder (PEP 610)."""
    if path.name == "direct_url.json":
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            return not json.loads(read_plain(path, 65536))["dir_info"].get("editable")
    return False


def _is_tagged(folder: Path) -> bool:
    """Say whether it calls itself a cache. uv marks a virtualenv so, but people edit those."""
    is_tagged = read_plain(folder / "CACHEDIR.TAG", len(_CACHE_TAG)) == _CACHE_TAG
    return is_tagged and not (folder / "pyvenv.cfg").is_file()


def _last_install(folder: Path) -> float:
    """Return when packages were last installed in the folder. 0 if it is no environment."""
    if folder.name != "node_modules" and not os.path.isfile(folder / "pyvenv.cfg"):
        return 0.0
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
