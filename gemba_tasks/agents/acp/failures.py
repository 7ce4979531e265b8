"""What an ACP agent's failure means: a limit to wait out, no credit, a lost login, or an error.

The protocol has few codes for these, and agents fewer, so their words are read too.
"""

import json
import re
import time
from contextlib import suppress

from gemba_tasks.agents.acp.connection import CallFailed, part
from gemba_tasks.agents.driver.pending_requests import Json
from gemba_tasks.core.errors import Refused

CHECK_IT = "Check that it runs by itself, and that its profile's args start it as an ACP agent."
_LOGIN_CODES = (-32000, 401)
# The protocol's codes for a spent quota and an overloaded model, then HTTP's.
_LIMIT_CODES = (-32003, -32004, 429, 503, 529)
_LOGIN = re.compile(r"(?i)\b401\b|unauthori[sz]ed|authenticat|api.key (is )?(not valid|invalid)")
_NO_CREDIT = re.compile(
    r"(?i)\b402\b|insufficient.(quota|credit|balance|funds)|credit balance|out of credit"
    r"|payment required|exceeded your (current|monthly) quota"
)
_LIMIT = re.compile(
    r"(?i)\b(429|529)\b|(rate|usage).?limit|too many requests|(?<!dis[kc] )quota|overloaded"
)
_WAIT = re.compile(r"(?i)(?:retry|again|resets?) (?:in|after) ((?:[\d.]{1,12} ?[a-z]+,? ?){1,4})")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_CUT_SHORT = {
    "max_tokens": "The model reached its limit of tokens.",
    "max_turn_requests": "The agent reached its limit of requests in one turn.",
    "refusal": "The agent refused to go on.",
}
_LONGEST_MESSAGE = 4000


def ending_of(result: Json) -> Json:
    """Return the data of `turn_ended`, for a turn whose call returned `result`."""
    reason = part(result, "stopReason", str)
    if reason in ("end_turn", "cancelled"):  # An agent may cancel its own turn at a refusal.
        return {"ending": "finished"}
    return {"ending": "error", "error": _CUT_SHORT.get(reason, f"It stopped with {reason!r:.80}.")}


def ending_for(message: str, code: object, login: str) -> Json:
    """Return the data of `turn_ended`, for a turn that failed with this message and error code."""
    message = message[:_LONGEST_MESSAGE]
    wait = _wait_in(message)
    # Google words a limit that lifts as others do an empty account, but says when it lifts.
    if code == 402 or (_NO_CREDIT.search(message) and not wait):
        return {"ending": "error", "error": message, "no_credit": True}
    if code in _LIMIT_CODES or _LIMIT.search(message):
        retry_at = time.time() + wait if wait else None
        return {"ending": "limited", "error": message, "retry_at": retry_at}
    if is_about_login(message, code):
        return {"ending": "error", "error": f"{message}\n{login}"}
    return {"ending": "error", "error": message}


def failed_start(agent: str, error: Refused, login: str) -> tuple[str, str]:
    """Return the kind and the prompt of the escalation for an agent that did not start."""
    if needs_login(error):
        cause = f"{agent} is not logged in: {message_of(error)}"
        return "login_required", f"{cause}\n{login}\nThen approve this."
    cause = f"{agent} could not start: {message_of(error)}"
    return "provider_error", f"{cause}\n{error.fix or CHECK_IT}\nThen approve this."


def needs_login(error: Refused) -> bool:
    return isinstance(error, CallFailed) and is_about_login(message_of(error), error.number)


def is_about_login(message: str, code: object) -> bool:
    return code in _LOGIN_CODES or bool(_LOGIN.search(message))


def message_of(error: Refused) -> str:
    """Return an error's words, with the cause that some agents give only in its data."""
    message = error.message
    with suppress(ValueError, RecursionError):  # Gemini CLI passes on the response's body.
        message = part(part(json.loads(message), "error", dict), "message", str) or message
    data = error.data if isinstance(error, CallFailed) else None
    details = part(data, "details", str) or part(data, "message", str)
    return (message if details in message else f"{message}: {details}")[:_LONGEST_MESSAGE]


def _wait_in(message: str) -> float:
    """Read a wait such as `retry in 1h5m3.5s` or `resets in 2 hours 10 minutes`, in seconds."""
    found = _WAIT.search(message)
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|[dhms])", found[1].lower() if found else "")
    return sum(float(number) * _SECONDS.get(unit, 0.001) for number, unit in parts)
