"""What the provider tells the driver of an ACP agent."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Habits:
    """Where an agent goes its own way, since the protocol leaves that open."""

    usage_is_total: bool = False
    """The `usage` of a turn's result counts all since the agent started. Others differ on it."""
    says_errors: bool = False
    """It ends a failed turn as a finished one, with a last message that starts `Error: `."""
    logged_error: str = ""
    """Finds the session and the message of a failed request that it logs, and silently retries."""


@dataclass(frozen=True)
class Options:
    confined: bool = False
    model: str = ""
    """The model to choose in each session, if the agent's arguments do not."""
    login: str = ""
    """How to log in."""
    mcp_servers: list[dict[str, Any]] = field(default_factory=list)
