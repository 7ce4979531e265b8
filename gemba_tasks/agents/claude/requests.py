"""Permission requests and structured questions: how they read, and how they are answered.

Each has a hook process that waits for a file of the request's own name in the inbox, so an answer
can reach no other request.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from gemba_tasks.agents.claude import sandbox
from gemba_tasks.core.errors import UsageError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.text import spelled_out
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox import approvals
from gemba_tasks.sandbox.enforcement import agent_policy, recorded_enforcement
from gemba_tasks.sandbox.explanation import stopped_in
from gemba_tasks.sessions.provider import Decision

REQUEST_NAME = re.compile(r"[0-9]{1,20}\.[0-9]{1,20}")
_QUESTION_ANSWERS = {
    "approve": "take the first option, or TEXT",
    "deny": "decline to answer",
    "modify": "answer with TEXT: an option, its number or your own words",
}
_SHOWN_CHARACTERS = 10_000


def describe(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The data of the `asked` event."""
    if tool == "AskUserQuestion":
        questions = arguments["questions"]
        single = len(questions) == 1
        prompt = "\n\n".join(map(_question_text, questions))
        return {
            "kind": "question",
            "prompt": prompt if single else f"{prompt}\n\nAnswer with a line for each question.",
            "answers": _QUESTION_ANSWERS,
            "choices": _labels(questions[0]) if single else [],
            "data": {"input": arguments},
        }
    # Claude Code takes a plan as approved only if it is handed back.
    asked = {"kind": "permission_prompt", "prompt": _call_text(tool, arguments)}
    if tool == "ExitPlanMode":
        return asked | {"data": {"input": arguments}}
    return asked | {"answers": approvals.WITH_ALWAYS, "data": {"rule": _rule(tool, arguments)}}


def answer_unasked(session: Session, request: str, hook: dict[str, Any]) -> dict[str, str] | None:
    """Give the answer that the user has remembered or the sandbox implies, if there is one."""
    verdict = None
    if approvals.is_approved(session, _rule(hook["tool_name"], hook["tool_input"])):
        verdict = {"behavior": "allow"}
    elif policy := agent_policy(session):
        verdict = sandbox.verdict(policy, hook)
    if verdict:
        _deliver(session, request, verdict)
    return verdict


def stopped_in_result(session: Session, hook: dict[str, Any]) -> str:
    """Return what the sandbox stopped in a command that has ended."""
    enforced = recorded_enforcement(session)
    if hook["tool_name"] != "Bash" or not (enforced and enforced.confines_agent):
        return ""
    result = hook.get("tool_response") or {}
    texts = (hook.get("error"), result.get("stdout"), result.get("stderr"))
    return stopped_in("\n".join(filter(None, texts)))


def answer(session: Session, escalation: Escalation, decision: Decision, text: str) -> None:
    arguments = escalation.data.get("input")
    verdict: dict[str, Any]
    if escalation.kind == "question" and arguments and decision != "deny":
        answers = _answers(arguments["questions"], text)
        verdict = {"behavior": "allow", "updatedInput": arguments | {"answers": answers}}
    elif decision in ("approve", "always"):
        if decision == "always":
            approvals.remember(session, escalation.data["rule"])
        verdict = {"behavior": "allow"} | ({"updatedInput": arguments} if arguments else {})
    else:
        verdict = {"behavior": "deny", "message": f"The operator declined. {text}".strip()}
    _deliver(session, str(escalation.request), verdict)


def release(session: Session, request: str) -> None:
    """Let the hook go. Claude Code leaves it running when the answer is given in the pane."""
    if not (session.inbox / request).exists():
        (session.inbox / request).touch(0o644)


def _deliver(session: Session, request: str, verdict: Mapping[str, Any]) -> None:
    output = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": verdict}}
    write_atomically(session.inbox / request, json.dumps(output).encode(), mode=0o644)


def _rule(tool: str, arguments: dict[str, Any]) -> str:
    """Name a request as `always` remembers it, without what changes from one call to the next."""
    if tool == "Bash" and arguments.get("dangerouslyDisableSandbox"):
        return approvals.to_leave(arguments["command"])
    if tool == "Bash":
        return f"run: {arguments.get('command')}"
    if tool in sandbox.EDITORS:
        return f"edit: {arguments.get('file_path', arguments.get('notebook_path'))}"
    return f"{tool}: {json.dumps(arguments, sort_keys=True, ensure_ascii=False)}"


def _call_text(tool: str, arguments: dict[str, Any]) -> str:
    lines = [f"Allow {tool}?", *(f"{name}: {_visible(each)}" for name, each in arguments.items())]
    text = "\n".join(lines)
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[:_SHOWN_CHARACTERS]}\n… This is only the start. Attach to read all of it."


def _visible(value: object) -> str:
    return spelled_out(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _question_text(question: dict[str, Any]) -> str:
    options = [
        f"  {number}. {option['label']}: {option.get('description', '')}".rstrip(": ")
        for number, option in enumerate(question.get("options", ()), 1)
    ]
    several = ["  Name one or more, with commas between."] if question.get("multiSelect") else []
    return "\n".join([question["question"], *options, *several])


def _labels(question: dict[str, Any]) -> list[str]:
    return [option["label"] for option in question.get("options", ())]


def _answers(questions: list[dict[str, Any]], text: str) -> dict[str, str]:
    given = [line for line in text.splitlines() if line.strip()]
    if len(questions) == 1 or not given:
        given = [text] * len(questions)
    if len(given) != len(questions):
        raise UsageError(
            "wrong_answer_count",
            f"there are {len(questions)} questions, and {len(given)} of them answered.",
            "Give one line of TEXT for each question, in order.",
        )
    pairs = zip(questions, given, strict=True)
    return {question["question"]: _chosen(question, line.strip()) for question, line in pairs}


def _chosen(question: dict[str, Any], text: str) -> str:
    labels = _labels(question)
    known = {str(number): label for number, label in enumerate(labels, 1)}
    known |= {label.casefold(): label for label in labels} | {"": "".join(labels[:1])}
    parts = text.split(",") if question.get("multiSelect") else [text]
    picked = [known.get(part.strip().casefold(), "") for part in parts]
    return ", ".join(picked) if all(picked) else text
