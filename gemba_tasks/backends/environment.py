"""The variables that a session's agent and commands are given."""

from pathlib import Path

from gemba_tasks.core.home import home
from gemba_tasks.ledger.sessions import Session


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
