"""Codex's requests for approval or input, as questions for the operator."""

import json
import os
from dataclasses import replace
from functools import partial

from gemba_tasks.agents.codex.items import plain_command
from gemba_tasks.agents.driver.pending_requests import Ask, Json, permission, wants_to_run

NAME = "Codex"
_REFUSALS = {"deny": "refuse it", "modify": "refuse, with TEXT"}


def asks_in(method: str, params: Json, item: Json) -> list[Ask]:
    """List what a request about `item` asks the operator. Empty if Gemba cannot serve it."""
    reason = params.get("reason")
    match method:
        case "item/commandExecution/requestApproval":
            ask = permission(_command(params), reason, _decision)
            command = plain_command(params.get("command") or "")
            leaves = reason and _command(params) == wants_to_run(NAME, command)
            return [replace(ask, command=command) if leaves else ask]
        case "item/fileChange/requestApproval":
            return [permission(_changes(item, params), reason, _decision)]
        case "item/permissions/requestApproval":
            wanted = params["permissions"]
            prompt = f"Codex wants, for this turn: {json.dumps(wanted)}"
            return [permission(prompt, reason, lambda yes: {"permissions": wanted if yes else {}})]
        case "mcpServer/elicitation/request":
            return [_elicitation(params)]
        case "item/tool/requestUserInput":
            answers: Json = {}
            count = len(params["questions"])
            return [_question(each, answers, count) for each in params["questions"]]
    return []


def _decision(approved: bool) -> Json:
    # The lasting kinds of approval would write rules into the user's Codex home.
    return {"decision": "accept" if approved else "decline"}


def _command(params: Json) -> str:
    lines = []
    if command := params.get("command"):
        lines.append(wants_to_run(NAME, plain_command(command)))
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
    return permission(prompt, None, lambda yes: accepted if yes else {"action": "decline"})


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
