"""The items of a Codex turn, as tool events and as lines of the transcript."""

import json
import os
import shlex
from contextlib import suppress

from gemba_tasks.agents.driver import pane
from gemba_tasks.agents.driver.pending_requests import Json

_STATUS = {"inProgress": "started", "completed": "finished"}


def tool_use(item: Json, *, ended: bool) -> Json | None:
    """The data of a `tool` event, or None for an item that is no tool call."""
    files: list[str] = []
    match item["type"]:
        case "commandExecution":
            name, summary = "shell", plain_command(item["command"])
        case "fileChange":
            files = [_relative(change["path"]) for change in item["changes"]]
            name, summary = "edit", ", ".join(files)
        case "mcpToolCall":
            name = f"{item['server']}.{item['tool']}"
            summary = json.dumps(item["arguments"], ensure_ascii=False)
        case "webSearch":
            name, summary = "search", item["query"]
        case "imageView":
            name, summary = "view", item["path"]
        case "collabAgentToolCall":
            name, summary = item["tool"], item.get("prompt") or ""
        case _:
            return None
    status = _STATUS.get(item.get("status", "completed"), "failed") if ended else "started"
    return {"name": name, "summary": summary, "files": files, "status": status}


def outcome(item: Json) -> str:
    """The end of what a finished tool call printed, and how it failed if it did."""
    printed = item.get("aggregatedOutput") or (item.get("error") or {}).get("message") or ""
    lines = pane.last_lines(printed)
    if item.get("exitCode"):
        lines.append(f"(exit status {item['exitCode']})")
    elif item.get("status", "completed") != "completed":
        lines.append(f"({item['status']})")
    return "\n".join(lines)


def stays_in_sandbox(call: Json) -> bool:
    """Say whether an item of the model's reply runs a command and asks for no more access."""
    with suppress(ValueError, AttributeError):
        if call.get("name") in ("exec_command", "shell", "shell_command"):
            arguments = json.loads(call.get("arguments", ""))
            wider = {"additional_permissions", "with_escalated_permissions"} & arguments.keys()
            return not wider and arguments.get("sandbox_permissions") in (None, "use_default")
    return False


def plain_command(command: str) -> str:
    """What the model wrote, without the system shell that Codex wraps it in."""
    with suppress(ValueError):
        match shlex.split(command):
            case [shell, "-c" | "-lc", script] if os.path.dirname(shell) in ("/bin", "/usr/bin"):
                if os.path.basename(shell) in ("bash", "sh", "zsh"):
                    return script
    return command


def _relative(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)
