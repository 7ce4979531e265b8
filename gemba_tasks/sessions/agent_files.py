"""What an agent is given: its folders, its helper commands and its variables."""

import json
import shlex
import shutil
import sys
from pathlib import Path

from gemba_tasks.backends.docker.layout import container_folder
from gemba_tasks.backends.environment import mcp_command
from gemba_tasks.core import caller
from gemba_tasks.core.files import write_atomically
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox.enforcement import temporary_folder

# Without `site`, Python holds a megabyte less.
MCP_SERVER = (sys.executable, "-I", "-S", str(Path(__file__).parents[1] / "agents/mcp_server.py"))


def lay_out(session: Session, task: str) -> None:
    """Lay out the agent's files. Helpers are copied, so no upgrade or container takes them away."""
    for folder in (session.spool, session.inbox, session.kit / "bin"):
        folder.mkdir(parents=True, exist_ok=True)
    for helper in Path(__file__).with_name("bin").iterdir():
        write_atomically(session.kit / "bin" / helper.name, helper.read_bytes(), mode=0o755)
    if not session.profile.container:
        script = f"#!/bin/sh\nexec {shlex.join(MCP_SERVER)}\n"
        write_atomically(mcp_command(session), script.encode(), mode=0o755)
    write_atomically(session.folder / "environment.json", json.dumps(caller.environment()).encode())
    write_atomically(session.folder / "task.md", task.encode())


def lay_out_again(session: Session, task: str) -> None:
    """Lay the files out for the session's next agent, leaving it nothing of the last one's."""
    for folder in (session.kit, temporary_folder(session)):
        shutil.rmtree(folder, ignore_errors=True)
    (session.folder / "sandbox.json").unlink(missing_ok=True)
    # A container's git folder is kept, for its reflog.
    container = container_folder(session)
    old = container.with_suffix(f".{len(session.earlier)}")
    if container.exists() and not old.exists():
        container.rename(old)
    lay_out(session, task)


def account_file(session: Session, earlier: int) -> Path:
    """Return the file that tells later agents what `session.earlier[earlier]` did."""
    return session.folder / f"account-{earlier}.md"
