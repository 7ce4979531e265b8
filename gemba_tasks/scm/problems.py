"""Something that is wrong or unknown, with the command that fixes it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.core.errors import GembaError


@dataclass(frozen=True)
class Problem:
    code: str
    message: str
    fix: str

    @classmethod
    def of(cls, error: GembaError) -> "Problem":
        return cls(error.code, error.message, error.fix)

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message, "fix": self.fix}


def git_command(folder: Path, *words: str) -> str:
    """A command for the operator to paste."""
    return shlex.join(["git", "-C", str(folder), *words])
