"""Asking git which paths its ignore rules match."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from gemba_tasks.checkpoints.staged import nul_separated
from gemba_tasks.checkpoints.store import WORKTREE_SECONDS, IsolatedGit, Store
from gemba_tasks.core.errors import TransientError

_PIPE_BYTES = 4096


class Ignores:
    """The rules of one worktree: its `.gitignore` files, and `excludes` below them."""

    def __init__(self, store: Store, worktree: Path, excludes: bytes, any_case: bool) -> None:
        self._store = store
        self._worktree = worktree
        self._excludes = excludes
        self._any_case = any_case
        self._cleanup = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def matching(self, paths: Iterable[str]) -> set[str]:
        return {path for batch in _batches(paths) for path in self._ask(batch)}

    def named_by(self, patterns: bytes) -> list[str]:
        """List every file that `patterns` match, ignored or not."""
        view = self._view()
        (view.folder / "patterns").write_bytes(patterns)
        asked = ("ls-files", "-z", "--others", "--ignored", "-X", view.folder / "patterns")
        return os.fsdecode(view.run(*asked, timeout=WORKTREE_SECONDS)).split("\0")[:-1]

    def close(self) -> None:
        self._cleanup.close()

    def _view(self) -> IsolatedGit:
        folder = self._cleanup.enter_context(self._store.scratch())
        view = IsolatedGit.create(folder, self._store.algorithm, GIT_WORK_TREE=str(self._worktree))
        (folder / "info/exclude").write_bytes(self._excludes)
        return view

    def _ask(self, paths: Sequence[str]) -> list[str]:
        if not self._process:
            asked = ("check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching")
            started = self._view().start("-c", f"core.ignoreCase={self._any_case}", *asked)
            self._process = self._cleanup.enter_context(started)
        assert self._process.stdin and self._process.stdout
        # "./" keeps a leading colon from being read as pathspec magic.
        self._process.stdin.write(nul_separated(f"./{path}" for path in paths))
        self._process.stdin.flush()
        answer = b""
        while answer.count(0) < 4 * len(paths):
            if not (more := os.read(self._process.stdout.fileno(), 65536)):
                raise TransientError(
                    "ignore_rules",
                    f"git could not apply the ignore rules in {self._worktree}, near {paths[0]}.",
                    "Try again once that folder has stopped changing.",
                )
            answer += more
        verdicts = zip(paths, answer.split(b"\0")[2::4], strict=True)
        return [path for path, pattern in verdicts if pattern and not pattern.startswith(b"!")]


def _batches(paths: Iterable[str]) -> Iterator[list[str]]:
    """Split the paths into lots that fit a pipe, so that answers cannot block questions."""
    batch: list[str] = []
    size = 0
    for path in paths:
        batch.append(path)
        if (size := size + len(path) + 3) > _PIPE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
