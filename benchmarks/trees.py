"""Repositories to measure on, built once from Debian's `linux-source-6.1` and kept in `.tools`.

A benchmark that changes files should work in a `copy_of` one.
"""

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from gemba_tasks.core.locks import locked

TREES = Path(__file__).resolve().parents[1] / ".tools" / "trees"
SMALL_FILES = 2386
_GIT = ("git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")


def large_tree() -> Path:
    """The kernel's source, about 78,700 files, in one commit on `main`."""
    return _cached("large", _unpack_kernel)


def small_tree() -> Path:
    """The first 2,386 files of the kernel's `fs` and `kernel` folders."""
    return _cached("small", _take_some_files)


def copy_of(tree: Path, place: Path) -> Path:
    """A repository of its own with the same commit, and no remote."""
    _run(place.parent, *_GIT, "clone", "-q", tree, place)
    _run(place, *_GIT, "remote", "remove", "origin")
    return place.resolve()


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    TREES.mkdir(parents=True, exist_ok=True)
    tree, draft = TREES / name, TREES / f"{name}.draft"
    with locked(TREES / f"{name}.lock"):
        if not tree.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill(draft)
            _run(draft, *_GIT, "init", "-q", "-b", "main")
            # Every file goes straight into one pack, as in a clone.
            _run(draft, *_GIT, "-c", "core.bigFileThreshold=0", "add", "--all", "--force")
            _run(draft, *_GIT, "commit", "-q", "-m", "Start")
            _run(draft, *_GIT, "repack", "-q", "-d")
            draft.rename(tree)
    return tree


def _unpack_kernel(place: Path) -> None:
    if not any(TREES.glob("linux-source-6.1_*.deb")):
        _run(TREES, "apt-get", "download", "linux-source-6.1")
    package, unpacked = max(TREES.glob("linux-source-6.1_*.deb")), TREES / "package"
    _run(TREES, "dpkg-deb", "--extract", package, unpacked)
    _run(place, "tar", "-xf", unpacked / "usr/src/linux-source-6.1.tar.xz", "--strip-components=1")
    shutil.rmtree(unpacked)
    # Debian's packaging adds two rules that ignore everything but `debian/`.
    rules = (place / ".gitignore").read_text().splitlines(keepends=True)
    kept = (rule for rule in rules if rule.strip() not in ("/*", "!/debian/"))
    (place / ".gitignore").write_text("".join(kept))


def _take_some_files(place: Path) -> None:
    source = large_tree()
    for name in _run(source, "git", "ls-files", "fs", "kernel").splitlines()[:SMALL_FILES]:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, place / name, follow_symlinks=False)


def _run(folder: Path, *command: str | Path) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
