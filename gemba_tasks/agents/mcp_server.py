"""The `gemba` MCP server. It leaves the same reports as `gemba-state` and `gemba-ask`.

Every session has one, so it imports next to nothing: the SDK would take 70 MB. It speaks the
revisions that begin with `initialize`, to which newer clients fall back.
"""

import json
import os
import sys
import time

Json = dict[str, object]

_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_MAX_REPORT_BYTES = 8 * 1024 * 1024
_STATES = ("initializing", "ready", "working", "prompting", "stalled", "bead-done")
_TEXT: Json = {"type": "string"}
_ROLE: Json = {"type": "string", "enum": ("coach", "manager")}
_ASKING = {"text": _TEXT, "role": _ROLE, "title": _TEXT, "bead_id": _TEXT}
_LINES: Json = {"type": "array", "items": {"anyOf": [_TEXT, {"type": "object"}]}}
# The description, the required arguments and all arguments.
_TOOLS: dict[str, tuple[str, list[str], dict[str, Json]]] = {
    "report_state": (
        "Tell the operator where you stand. Report bead-done once your work is committed.",
        ["state"],
        {"state": {"type": "string", "enum": _STATES}, "bead_id": _TEXT, "note": _TEXT},
    ),
    "ask_question": (
        "Ask the operator a question. It returns at once; the answer comes as a later turn.",
        ["text"],
        _ASKING,
    ),
    "raise_blocker": (
        "Tell the operator what stops your work, then end your turn. The answer is your next turn.",
        ["text"],
        _ASKING,
    ),
    "emit_skill_output": (
        "Keep a skill's output, as lines of text or JSON objects, with the bead's evidence.",
        ["skill_id", "lines"],
        {"skill_id": _TEXT, "lines": _LINES},
    ),
}


class _ToolError(Exception):
    """A call that the model can mend."""


def main() -> None:
    for line in sys.stdin.buffer:
        if line.strip() and (reply := _reply_to(line)):
            print(json.dumps({"jsonrpc": "2.0", **reply}), flush=True)


def _reply_to(line: bytes) -> Json | None:
    try:
        message = json.loads(line)
    except ValueError:
        return _error(None, -32700, "That is not JSON.")
    match message:
        case {"id": id_, "method": "initialize", "params": {"protocolVersion": asked}}:
            result: Json = {
                "protocolVersion": asked if asked in _REVISIONS else _REVISIONS[-1],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "gemba", "version": "1"},
            }
        case {"id": id_, "method": "ping"}:
            result = {}
        case {"id": id_, "method": "tools/list"}:
            result = {"tools": list(map(_describe, _TOOLS))}
        case {"id": id_, "method": "tools/call", "params": {"name": str(name)} as params}:
            if name not in _TOOLS:
                return _error(id_, -32602, f"There is no tool {name}.")
            try:
                text, failed = _call(name, _checked(name, params.get("arguments"))), False
            except _ToolError as error:
                text, failed = str(error), True
            result = {"content": [{"type": "text", "text": text}], "isError": failed}
        case {"id": id_, "method": method}:
            return _error(id_, -32601, f"There is no method {method}.")
        case {}:  # A notification.
            return None
        case _:
            return _error(None, -32600, "That is not a request.")
    return {"id": id_, "result": result}


def _error(id_: object, code: int, message: str) -> Json:
    return {"id": id_, "error": {"code": code, "message": message}}


def _describe(name: str) -> Json:
    description, required, properties = _TOOLS[name]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "inputSchema": schema}


def _checked(tool: str, given: object) -> dict[str, str]:
    """Return each of the tool's arguments as text, which is empty for one that was left out."""
    _, required, properties = _TOOLS[tool]
    checked = {}
    for name, schema in properties.items():
        value = given.get(name) if isinstance(given, dict) else None
        if value is None and name not in required:
            value = ""
        elif schema is _LINES and isinstance(value, list):
            value = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in value)
        elif schema is _LINES or not isinstance(value, str):
            raise _ToolError(f"{name} must be of type {schema['type']}.")
        elif name in required and not value.strip():
            raise _ToolError(f"{name} is empty.")
        elif isinstance(choices := schema.get("enum"), tuple) and value not in choices:
            raise _ToolError(f"{name} must be one of {choices}.")
        checked[name] = value
    return checked


def _call(tool: str, given: dict[str, str]) -> str:
    own, mode = os.getenv("GEMBA_BEAD_ID", "no bead"), os.getenv("GEMBA_INTERACTION_MODE")
    if (bead_id := given.pop("bead_id", "")) not in ("", own):
        raise _ToolError(f"This session works on {own}, not {bead_id}.")
    if tool == "report_state":
        _report("state", **given)
        return f"Reported {given['state']}."
    if tool == "emit_skill_output":
        _report("output", name=given["skill_id"], text=given["lines"])
        return "Kept as evidence."
    if mode == "dangerous":
        raise _ToolError(
            "In dangerous mode nobody answers. Decide for yourself, and say what you assumed."
        )
    _report("ask", kind="blocker" if tool == "raise_blocker" else "question", **given)
    if tool == "raise_blocker" or mode == "cautious":
        return "Asked. End your turn now; the answer comes as your next turn."
    return "Asked. Carry on; any answer comes as a later turn."


def _report(channel: str, **fields: str) -> None:
    """Leave a report in the form that `sessions/spool.py` states."""
    if not os.path.isdir(spool := os.getenv("GEMBA_SPOOL", "")):
        raise _ToolError("This only works inside a session that Gemba started.")
    words = (word.replace("\0", "") for pair in fields.items() for word in pair)
    body = "".join(f"{word}\0" for word in words).encode(errors="replace")
    if len(body) > _MAX_REPORT_BYTES:
        raise _ToolError("A report is at most 8 MiB. Put the text in a file, and name that.")
    name = f"{channel}.{time.time_ns()}.{os.getpid()}"
    try:
        with open(f"{spool}/.{name}", "xb") as file:
            file.write(body)
        os.rename(f"{spool}/.{name}", f"{spool}/{name}")
    except OSError as error:
        raise _ToolError(f"The report could not be saved: {error}") from error


if __name__ == "__main__":
    main()
