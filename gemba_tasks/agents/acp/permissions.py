"""An ACP agent's requests for permission, and the options that answer them."""

import difflib
import json
import os
from dataclasses import replace
from functools import partial
from typing import Any

from gemba_tasks.agents.acp.connection import part
from gemba_tasks.agents.acp.progress import ToolCall
from gemba_tasks.agents.driver.pending_requests import Ask, Json, permission, wants_to_run

CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}
_MOST_COMPARED = 5000
_VERBS = {"execute": "run", "other": "use"}
_ANSWERS = {"deny": "refuse it", "modify": "refuse it, and send TEXT as its next turn"}


def outcome(options: list[Any], allowed: bool, *, may_last: bool = False) -> Json:
    """Choose an option by its kind. One that lasts is avoided, since agents save it as a rule."""
    for kind in ("allow_once", "allow_always")[: 1 + may_last] if allowed else ("reject_once",):
        for option in options:
            if part(option, "kind", str) == kind:
                return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
    return CANCELLED


def ask(agent: str, call: ToolCall, options: list[Any]) -> Ask:
    """Word a request, with all that the agent says of it."""
    if call.command:
        rest = {key: each for key, each in call.input.items() if _adds(key, each, call.command)}
        lines = [wants_to_run(agent, call.command), *([_plain(rest)] if rest else [])]
    else:
        title = part(call.fields, "title", str)
        details = [*map(_change, call.diffs)] or ([_plain(call.input)] if call.input else [])
        lines = [f"{agent} wants to {_VERBS.get(call.kind, call.kind)}: {title}"]
        lines += filter(None, (*call.files, call.output, *details))
    asked = permission("\n".join(lines), None, partial(outcome, options))
    if outcome(options, True) == CANCELLED:
        note = "\nIt offers no way to allow this just once."
        return replace(asked, prompt=asked.prompt + note, answers=_ANSWERS)
    only = call.command if len(lines) == 1 else None
    return replace(asked, answers={"approve": "allow it"} | _ANSWERS, command=only)


def _adds(key: str, value: object, command: str) -> bool:
    """Say whether a part of a command's input bears on what the command does."""
    return key not in ("command", "description") and value not in ([command], os.getcwd(), False)


def _change(diff: object) -> str:
    old, new = (part(diff, key, str).splitlines() for key in ("oldText", "newText"))
    if len(old) > _MOST_COMPARED:  # Comparing takes more than linear time.
        return "\n".join(["It replaces the file with:", *new])
    return "\n".join([*difflib.unified_diff(old, new, lineterm="")][2:])


def _plain(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
