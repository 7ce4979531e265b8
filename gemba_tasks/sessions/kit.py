"""What an agent is given: its folders, its helper commands and its variables."""

import json
import sys
from pathlib import Path

from gemba_tasks import caller
from gemba_tasks.backends.script import exports
from gemba_tasks.files import write_atomically
from gemba_tasks.home import home
from gemba_tasks.sessions.model import Session


def lay_out(session: Session, task: str) -> None:
    """The helpers are copied, so that an upgrade or a container cannot take them away."""
    for folder in (session.spool, session.inbox, session.kit / "bin"):
        folder.mkdir(parents=True, exist_ok=True)
    for helper in Path(__file__).with_name("bin").iterdir():
        write_atomically(session.kit / "bin" / helper.name, helper.read_bytes(), mode=0o755)
    if not session.profile.container:
        server = exports({"GEMBA_PYTHON": sys.executable})
        script = f'#!/bin/sh\n{server}exec "$GEMBA_PYTHON" -I -m gemba_tasks.agents.mcp_server\n'
        write_atomically(mcp_command(session), script.encode(), mode=0o755)
    write_atomically(session.folder / "environment.json", json.dumps(caller.environment()).encode())
    write_atomically(session.folder / "task.md", task.encode())


def mcp_command(session: Session) -> Path:
    """The `gemba` MCP server. It needs Python, so a container has none."""
    return session.kit / "bin" / "gemba-mcp"


def session_variables(session: Session) -> dict[str, str]:
    variables = {
        "GEMBA_SESSION_ID": session.id,
        "GEMBA_AGENT_TYPE": session.agent,
        "GEMBA_BEAD_ID": session.bead,
        "GEMBA_INTERACTION_MODE": session.profile.interaction_mode,
        "GEMBA_STATE_COMMAND": str(session.kit / "bin" / "gemba-state"),
        "GEMBA_PROMPT_FILE": str(session.prompt_file),
        "GEMBA_SPOOL": str(session.spool),
        "GEMBA_INBOX": str(session.inbox),
    }
    if not session.profile.container:
        variables |= {"GEMBA_MCP_COMMAND": str(mcp_command(session)), "GEMBA_HOME": str(home())}
    return session.profile.env | variables
