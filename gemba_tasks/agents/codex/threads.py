"""Opening Codex threads, always with the session's sandbox, approvals and MCP server."""

import os
from pathlib import Path
from typing import Any

from gemba_tasks.agents.codex.app_server import AppServer
from gemba_tasks.agents.codex.options import Options
from gemba_tasks.agents.codex.sandbox import permissions
from gemba_tasks.agents.driver.conversation import interaction_mode
from gemba_tasks.agents.driver.pending_requests import Json

_PASSED = (
    "GEMBA_AGENT_TYPE",
    "GEMBA_BEAD_ID",
    "GEMBA_INTERACTION_MODE",
    "GEMBA_MCP_COMMAND",
    "GEMBA_PROCESS_MARK",
    "GEMBA_PROMPT_FILE",
    "GEMBA_SESSION_ID",
    "GEMBA_SPOOL",
    "GEMBA_STATE_COMMAND",
    "PATH",
)


def needs_login(server: AppServer) -> bool:
    status = server.call("account/read")
    return bool(status["requiresOpenaiAuth"] and not status.get("account"))


def users_config(server: AppServer) -> Json:
    """Read the user's configuration. A broken one fails, where the server would use defaults."""
    config: Json = server.call("config/read", cwd=os.getcwd())["config"]
    return config


def thread_settings(users: Json, options: Options) -> Json:
    """Arguments for `thread/start`, `thread/resume` and `thread/fork`.

    They leave out `cwd`, so threads take the server's. Given one, Codex would write to the user's
    `config.toml` that the repository is trusted, and then run its project hooks.
    """
    for key, value in options.config:
        _assign(users, key, value)
    variables = {name: os.environ[name] for name in _PASSED}
    mode = interaction_mode()
    config: Json = {
        # A login shell would reset PATH, which holds the caller's tools and Gemba's helpers.
        "allow_login_shell": False,
        **{f"shell_environment_policy.set.{name}": value for name, value in variables.items()},
        "mcp_servers.gemba": {
            "command": variables["GEMBA_MCP_COMMAND"],
            "env": variables,
            "default_tools_approval_mode": "approve",
            # Otherwise the first turn may start without its tools.
            "required": True,
            "startup_timeout_sec": 120,
        },
    }
    if mode == "cautious":  # Codex's own question tool stops the turn until it is answered.
        config["features.default_mode_request_user_input"] = True
    sandbox = permissions(options, Path(variables["GEMBA_SPOOL"]), users)
    # Under "never" Codex refuses every `rm -f`, so with a policy the driver answers instead.
    usual = "never" if mode == "dangerous" and not options.policy else "on-request"
    return {
        "model": options.model,
        "approvalPolicy": options.ask_for_approval or usual,
        # Only the model's own call says whether a command is to leave the sandbox.
        "experimentalRawEvents": bool(options.policy),
        "approvalsReviewer": "user",
        "config": config | dict(options.config) | sandbox,
    }


def _assign(table: Json, dotted: str, value: Any) -> None:
    *parents, name = dotted.split(".")
    for parent in parents:
        if not isinstance(table.get(parent), dict):
            table[parent] = {}
        table = table[parent]
    table[name] = value
