"""The `gemba` MCP server. It leaves the same reports as `gemba-state` and `gemba-ask`."""

import json
import os
from pathlib import Path
from typing import Any, Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from gemba_tasks.sessions.spool import MAX_REPORT_BYTES, encode_fields, write_report

State = Literal["initializing", "ready", "working", "prompting", "stalled", "bead-done"]
Role = Literal["coach", "manager"]

NOBODY_ANSWERS = "In dangerous mode nobody answers. Decide for yourself, and say what you assumed."


def report_state(state: State, bead_id: str = "", note: str = "") -> str:
    """Tell the operator where you stand. Report bead-done once your work is committed."""
    _require_own(bead_id)
    _report("state", state=state, note=note)
    return f"Reported {state}."


def ask_question(text: str, role: Role | None = None, title: str = "", bead_id: str = "") -> str:
    """Ask the operator a question. It returns at once; the answer comes as a later turn."""
    return _ask("question", text, role, title, bead_id)


def raise_blocker(text: str, role: Role | None = None, title: str = "", bead_id: str = "") -> str:
    """Tell the operator what stops your work, then end your turn. The answer is your next turn."""
    return _ask("blocker", text, role, title, bead_id)


def emit_skill_output(skill_id: str, lines: list[str | dict[str, Any]]) -> str:
    """Keep a skill's output, as lines of text or JSON objects, with the bead's evidence."""
    if not skill_id.strip():
        raise ToolError("skill_id is empty; name the skill.")
    texts = (each if isinstance(each, str) else json.dumps(each) for each in lines)
    _report("output", name=skill_id, text="\n".join(texts))
    return "Kept as evidence."


def main() -> None:
    server = MCPServer("gemba", log_level="WARNING")
    for tool in (report_state, ask_question, raise_blocker, emit_skill_output):
        server.add_tool(tool, structured_output=False)
    server.run()


def _ask(kind: str, text: str, role: Role | None, title: str, bead_id: str) -> str:
    mode = os.environ.get("GEMBA_INTERACTION_MODE")
    if mode == "dangerous":
        raise ToolError(NOBODY_ANSWERS)
    if not text.strip():
        raise ToolError("text is empty; say what you need to know.")
    _require_own(bead_id)
    _report("ask", kind=kind, text=text, title=title, role=role or "")
    if kind == "blocker" or mode == "cautious":
        return "Asked. End your turn now; the answer comes as your next turn."
    return "Asked. Carry on; any answer comes as a later turn."


def _require_own(bead_id: str) -> None:
    own = os.environ.get("GEMBA_BEAD_ID", "no bead")
    if bead_id not in ("", own):
        raise ToolError(f"This session works on {own}, not {bead_id}.")


def _report(channel: str, **fields: str) -> None:
    spool = os.environ.get("GEMBA_SPOOL", "")
    if not os.path.isdir(spool):
        raise ToolError("This only works inside a session that Gemba started.")
    if len(body := encode_fields(**fields)) > MAX_REPORT_BYTES:
        raise ToolError("A report is at most 8 MiB. Put the text in a file, and name that.")
    try:
        write_report(Path(spool), channel, body)
    except OSError as error:
        raise ToolError(f"The report could not be saved: {error}") from error


if __name__ == "__main__":
    main()
