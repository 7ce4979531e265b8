"""Codex's requests for approval or input, as questions for the operator."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from gemba_tasks.agents.codex.app_server import Json
from gemba_tasks.agents.codex.items import plain_command
from gemba_tasks.core.text import spelled_out

WANTS_TO_RUN = "Codex wants to run: "
_SHOWN_WHOLE = 19_000
_REFUSALS = {"deny": "refuse it", "modify": "refuse, with TEXT"}


@dataclass(frozen=True)
class Ask:
    kind: str
    prompt: str
    result: Callable[[str, str], Json | None]
    """Codex's answer for a decision and its text; None while a request has more questions."""
    choices: list[str] = field(default_factory=list)
    answers: dict[str, str] | None = None
    command: str | None = None
    """What it wants to run outside the sandbox, if that is all that it asks."""
    key: str = field(default_factory=lambda: os.urandom(8).hex())
    """Codex numbers requests from 0 at each start, so a late answer could match its ids."""

    def as_event(self) -> Json:
        shown = {"kind": self.kind, "prompt": self.prompt, "choices": self.choices}
        data = {"command": self.command} if self.command else None
        return shown | {"answers": self.answers, "request": self.key, "data": data}


def asks_in(method: str, params: Json, item: Json) -> list[Ask]:
    """List what a request about `item` asks the operator. Empty if Gemba cannot serve it."""
    match method:
        case "item/commandExecution/requestApproval":
            ask = _permission(_command(params), params, _decision)
            command = plain_command(params.get("command") or "")
            leaves = params.get("reason") and _command(params) == WANTS_TO_RUN + command
            return [replace(ask, command=command) if leaves else ask]
        case "item/fileChange/requestApproval":
            return [_permission(_changes(item, params), params, _decision)]
        case "item/permissions/requestApproval":
            wanted = params["permissions"]
            prompt = f"Codex wants, for this turn: {json.dumps(wanted)}"
            return [_permission(prompt, params, lambda yes: {"permissions": wanted if yes else {}})]
        case "mcpServer/elicitation/request":
            return [_elicitation(params)]
        case "item/tool/requestUserInput":
            answers: Json = {}
            count = len(params["questions"])
            return [_question(each, answers, count) for each in params["questions"]]
    return []


def _permission(prompt: str, params: Json, result: Callable[[bool], Json]) -> Ask:
    # What is approved must be what was shown, and escalations drop escapes and cut long text.
    prompt = spelled_out(prompt)
    if len(prompt) > _SHOWN_WHOLE:
        prompt = f"This is too long to show whole. Read all of it in the pane first.\n{prompt}"
    reason = f"\nIts reason: {params['reason']}" if params.get("reason") else ""
    return Ask("permission_prompt", prompt + reason, lambda word, _: result(word == "approve"))


def _decision(approved: bool) -> Json:
    # The lasting kinds of approval would write rules into the user's Codex home.
    return {"decision": "accept" if approved else "decline"}


def _command(params: Json) -> str:
    lines = []
    if command := params.get("command"):
        lines.append(WANTS_TO_RUN + plain_command(command))
    if params.get("cwd") not in (None, os.getcwd()):
        lines.append(f"In the folder: {params['cwd']}")
    if network := params.get("networkApprovalContext"):
        lines.append(f"Codex wants to reach {network['host']} over {network['protocol']}.")
    if extra := params.get("additionalPermissions"):
        lines.append(f"With these permissions: {json.dumps(extra)}")
    return "\n".join(lines)


def _changes(item: Json, params: Json) -> str:
    changes = item.get("changes", [])
    moves = [each["kind"]["move_path"] for each in changes if each["kind"].get("move_path")]
    paths = [*(each["path"] for each in changes), *moves, *filter(None, [params.get("grantRoot")])]
    diffs = "\n".join(each["diff"] for each in changes)
    return f"Codex wants to change: {', '.join(paths) or 'files'}\n{diffs}".strip()


def _elicitation(params: Json) -> Ask:
    """Word an MCP question: whether a tool may run, or a form that the server wants filled."""
    arguments = (params.get("_meta") or {}).get("tool_params")
    details = [params.get("message"), params.get("url"), arguments and json.dumps(arguments)]
    prompt = f"MCP server {params['serverName']}: " + "\n".join(filter(None, details))
    if (params.get("requestedSchema") or {}).get("properties") or "challenge" in params:
        return Ask(
            "permission_prompt",
            f"{prompt}\nGemba cannot fill in its form. Refuse it, and give the facts as TEXT.",
            lambda *_: {"action": "decline"},
            answers=_REFUSALS,
        )
    accepted: Json = {"action": "accept", "content": {}}
    return _permission(prompt, {}, lambda yes: accepted if yes else {"action": "decline"})


def _question(question: Json, answers: Json, count: int) -> Ask:
    options = question.get("options") or []
    labels = [option["label"] for option in options]
    listed = [f"{n}. {each['label']}: {each['description']}" for n, each in enumerate(options, 1)]
    prompt = "\n".join([question["question"], *listed])
    result = partial(_answered, question["id"], labels, answers, count)
    meanings = {"modify": "answer with TEXT, or an option's number", "deny": "decline to answer"}
    usual = f"choose {labels[0]}" if labels else "say yes"
    return Ask("question", prompt, result, labels, {"approve": f"{usual}, or TEXT", **meanings})


def _answered(
    name: str, labels: list[str], answers: Json, count: int, decision: str, text: str
) -> Json | None:
    numbered = {str(number): label for number, label in enumerate(labels, 1)}
    if decision == "deny":
        text = f"The operator declines to answer. {text}".strip()
    elif text not in labels:
        text = numbered.get(text or "1", text or "Yes")
    answers[name] = {"answers": [text]}
    return {"answers": answers} if len(answers) == count else None
