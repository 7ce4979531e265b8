"""Whether a control works here and, if it does not, why."""

from typing import NamedTuple


class Capability(NamedTuple):
    available: bool
    reason: str | None = None
    fix: str = ""

    def as_json(self) -> dict[str, object]:
        return {"available": self.available, "reason": self.reason}
