"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal

from gemba_tasks.core.errors import GembaError

State = Literal["ok", "warning", "problem", "unknown", "none"]


@dataclass(frozen=True)
class Finding:
    """One line of the report.

    A `problem` stops work or risks it. A `warning` does neither, and `none` means not in use.
    """

    check: str
    state: State
    detail: str
    fix: str = ""
    subject: str | None = None
    """The agent or the bead that it is about."""


def failed(
    check: str, error: GembaError, subject: str | None = None, state: State = "problem"
) -> Finding:
    return Finding(check, state, error.message, error.fix, subject)
