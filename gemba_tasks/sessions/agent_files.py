"""What an agent is given: its folders, its helper commands and its variables."""

import json
import sys
from pathlib import Path

from gemba_tasks.backends.environment import mcp_command
from gemba_tasks.backends.script import exports
from gemba_tasks.core import caller
from gemba_tasks.core.files import write_atomically
from gemba_tasks.ledger.sessions import Session


def lay_out(session: Session, task: str) -> None:
    """Lay out the agent's files. Helpers are copied, so no upgrade or container takes them away."""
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
