"""The files and the patch between two trees, read so that no file or total is too large for it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gemba_tasks.scm.git import run_git

LARGEST_FILE_MB = 4
_PATHS_A_COMMAND = 500
_ACTIONS = {"A": "create", "D": "delete", "R": "rename"}
# Git takes a file above the threshold for a binary one, and does not read it.
_COMPARE = (
    *("-c", "core.quotePath=false", "-c", f"core.bigFileThreshold={LARGEST_FILE_MB}m"),
    *("--literal-pathspecs", "diff-tree", "-r", "-M", "--ignore-submodules=none"),
)


@dataclass(frozen=True)
class ChangedFile:
    path: str
    action: str
    """`create`, `modify`, `delete` or `rename`."""
    added: int | None
    removed: int | None
    """Both are None for a file that is binary or too large."""
    size: int
    """In bytes, of the larger side."""
    old_path: str | None = None


@dataclass(frozen=True)
class Diff:
    root: Path
    old: str
    new: str
    env: Mapping[str, str] = field(default_factory=dict)
    """For git, where some objects are not the repository's."""

    def files(self) -> list[ChangedFile]:
        listing = self._git(*_COMPARE, "-z", "--raw", "--numstat", self.old, self.new)
        fields = iter(os.fsdecode(listing).split("\0")[:-1])
        entries, counts = [], []
        for head in fields:
            if head.startswith(":"):
                *_, before, after, status = head.split()
                old_path = next(fields) if status[0] == "R" else None
                entries.append((next(fields), status[0], old_path, before, after))
            else:
                *numbers, path = head.split("\t", 2)
                counts.append([int(each) if each != "-" else None for each in numbers])
                if not path:  # A rename's two paths follow.
                    next(fields), next(fields)
        size = self._sizes({blob for entry in entries for blob in entry[3:]})
        return [
            ChangedFile(
                path, _ACTIONS.get(status, "modify"), added, removed, max(size[a], size[b]), old
            )
            for (path, status, old, a, b), (added, removed) in zip(entries, counts, strict=True)
        ]

    def patch(self, files: Sequence[ChangedFile]) -> str:
        parts = []
        for start in range(0, len(files), _PATHS_A_COMMAND):
            some = files[start : start + _PATHS_A_COMMAND]
            paths = [path for each in some for path in (each.old_path, each.path) if path]
            parts.append(self._git(*_COMPARE, "-p", self.old, self.new, "--", *paths))
        return b"".join(parts).decode(errors="replace")

    def _sizes(self, names: set[str]) -> dict[str, int]:
        asked = "".join(f"{name}\n" for name in names).encode()
        lines = self._git("cat-file", "--batch-check", stdin=asked).decode().splitlines()
        return {
            name: int(rest[-1]) if rest[0] == "blob" else 0 for name, *rest in map(str.split, lines)
        }

    def _git(self, *args: str, stdin: bytes = b"") -> bytes:
        return run_git(self.root, *args, stdin=stdin, env=self.env).stdout
