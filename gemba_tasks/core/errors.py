"""Expected failures. Each carries its cause and its fix."""

from collections.abc import Mapping
from typing import Any

from gemba_tasks.core.masking import masked


class GembaError(Exception):
    """Something is wrong. `fix` says what to do about it, a line for each way.

    It is raised, or held as a value where a report lists what it found.
    """

    exit_status = 1

    def __init__(self, code: str, message: str, fix: str = "") -> None:
        super().__init__(code, message, fix)
        self.code = code
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        # Prefect keeps this text, and a cause may quote what a command printed.
        return masked("\n  ".join([self.message, *self.fix.splitlines()]))

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message, "fix": self.fix}


class UsageError(GembaError):
    """The command line makes no sense."""

    exit_status = 2


class Refused(GembaError):
    """Gemba declined, and changed nothing."""

    exit_status = 3


class TransientError(GembaError):
    """A fault that may go away. A Prefect task retries it, after `retry_after` seconds."""

    def __init__(self, code: str, message: str, fix: str = "", retry_after: float = 0) -> None:
        super().__init__(code, message, fix)
        self.retry_after = retry_after


def explain(error: BaseException) -> GembaError:
    """Give any exception a cause and a fix."""
    if isinstance(error, GembaError):
        return error
    if isinstance(error, OSError):
        return GembaError("system", str(error), "Check free disk space and permissions, and retry.")
    return GembaError(
        "internal",
        f"unexpected {type(error).__name__}: {error}",
        "Check the machine:  gemba doctor\nSet GEMBA_DEBUG=1 for a traceback.",
    )


def error_from_json(fields: Mapping[str, Any], exit_status: int) -> GembaError:
    kind = {2: UsageError, 3: Refused}.get(exit_status, GembaError)
    return kind(fields["code"], fields["message"], fields["fix"])
