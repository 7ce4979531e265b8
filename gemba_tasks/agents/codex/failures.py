"""What a failed Codex turn means: a limit to wait out, a lost login, or an error."""

import json
import re
import time
from contextlib import suppress

from gemba_tasks.agents.driver.pending_requests import Json

LOGIN_FIX = (
    "Log in:                codex login\n"
    "Or, with an API key:   printenv OPENAI_API_KEY | codex login --with-api-key"
)
_LIMITS = ("usageLimitExceeded", "rateLimitExceeded", "serverOverloaded", "flexUnavailable", 429)


def ending_of(error: Json, rate_limits: Json) -> Json:
    """The data of the `turn_ended` event. `rate_limits` is Codex's latest word on them."""
    message = _message(error)
    if is_unauthorized(error):
        return {"ending": "error", "error": f"{message}\n{LOGIN_FIX}"}
    # An account with no credit has the code of a usage limit, but waiting does not mend it.
    if message.startswith("Quota exceeded"):
        return {"ending": "error", "error": message, "no_credit": True}
    if _cause(error) not in _LIMITS:
        return {"ending": "error", "error": message}
    windows = filter(None, (rate_limits.get("primary"), rate_limits.get("secondary")))
    resets = [each.get("resetsAt") or 0 for each in windows if each["usedPercent"] >= 100]
    retry_at = max((moment for moment in resets if moment > time.time()), default=None)
    return {"ending": "limited", "error": message, "retry_at": retry_at or _reset_in(message)}


def is_unauthorized(error: Json) -> bool:
    return _cause(error) in ("unauthorized", 401)


def _reset_in(message: str) -> float | None:
    """Read the local time that Codex names. It drops the seconds, and today's date."""
    if found := re.search(r"(?i)try again at (.{1,40}? [ap]m)\b", message):
        from dateutil.parser import parse

        with suppress(ValueError, OverflowError):
            moment = parse(found[1]).timestamp() + 60
            return moment if moment > time.time() else None
    return None


def _cause(error: Json) -> object:
    """The error's name or HTTP status. Codex gives a name, or `{name: {"httpStatusCode": N}}`."""
    info = error.get("codexErrorInfo")
    if isinstance(info, dict):
        details = (each for each in info.values() if isinstance(each, dict))
        return next(details, {}).get("httpStatusCode")
    return info


def _message(error: Json) -> str:
    with suppress(ValueError, LookupError, TypeError):  # For a 400 it is the response's body.
        return str(json.loads(error["message"])["error"]["message"])
    return "\n".join(filter(None, (error["message"], error.get("additionalDetails"))))
