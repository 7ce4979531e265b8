"""What an API error means for the session, and what the operator can do about it."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

_RESETS = re.compile(r"resets .*?(\d{1,2})(?::(\d\d))? ?([ap])m \(([\w/+-]+)\)", re.IGNORECASE)
# With a subscription Claude Code goes on by itself at the reset, and must get to do so first.
_MARGIN_SECONDS = 120
_FIXES = {
    "authentication_failed": "Claude Code is not logged in, or its key was refused. Attach and run"
    " /login, then approve this:  gemba attach {bead}\n"
    "To use another key, end the session and dispatch again with the key in your environment.",
    "billing_error": "Add credit to the account, then approve this.",
    "model_not_found": "Attach and pick one with /model, then approve this:  gemba attach {bead}",
}


def failed_turn(bead: str, error: str, message: str, at: float) -> dict[str, Any]:
    """The data of the `turn_ended` event."""
    if error in ("rate_limit", "overloaded"):
        return {"ending": "limited", "error": message, "retry_at": reset_time(message, at)}
    fix = _FIXES.get(error, "").format(bead=bead)
    no_credit = error == "billing_error"
    return {"ending": "error", "error": f"{message}\n{fix}".strip(), "no_credit": no_credit}


def reset_time(message: str, now: float) -> float | None:
    """Read when a limit resets, from Claude Code's message.

    The next such time of day. A limit that is days away is thus tried once a day.
    """
    with suppress(ValueError, LookupError):
        if found := _RESETS.search(message):
            hour, minute, half, zone = found.groups()
            today = datetime.fromtimestamp(now, ZoneInfo(zone))
            hour_of_day = int(hour) % 12 + (12 if half.lower() == "p" else 0)
            reset = today.replace(hour=hour_of_day, minute=int(minute or 0), second=0)
            # The time is rounded to minutes, so one that has just passed means now.
            if reset < today - timedelta(minutes=1):
                reset += timedelta(days=1)
            return reset.timestamp() + _MARGIN_SECONDS
    return None
