"""Something that is wrong or unknown, with the command that fixes it."""

from dataclasses import dataclass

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
