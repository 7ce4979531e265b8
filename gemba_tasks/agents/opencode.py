"""OpenCode, Invoked: one `opencode run` for each start, with the `gemba` MCP server."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gemba_tasks.agents.invoked import (
    INVOKED_LACKS,
    INVOKED_LIMITATIONS,
    Invoked,
    fill_placeholders,
)
from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.environment import mcp_command
from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_STRING = r'("(?:[^"\\]|\\.)*")'
# OpenCode reads JSON with comments and trailing commas.
_NOT_JSON = (rf"{_STRING}|//[^\n]*|/\*[\s\S]*?\*/", rf"{_STRING}|,(?=\s*[}}\]])")


class OpenCode(Invoked):
    def traits(self, profile: Profile) -> Traits:
        limitations = [
            *INVOKED_LIMITATIONS,
            "It takes no turns: an answer or a failed check starts it again.",
            'It runs commands unasked, and refuses those that its own permissions set to "ask".',
        ]
        if profile.container:
            limitations.append("MCP is missing in a container; gemba-state and gemba-ask work.")
        return Traits(
            "Invoked",
            hooks="none",
            mcp=not profile.container,
            lacks=dict(INVOKED_LACKS),
            limitations=limitations,
            runs_to_exit=True,
        )

    def program(self, profile: Profile) -> str:
        _users_config(profile, caller.environment())
        return profile.binary

    def launch(self, session: Session, prompt: str) -> Launch:
        profile = session.profile
        # As an argument, the task would reach the model quoted and escaped.
        args = [each for each in fill_placeholders(session, "") if each not in ("", "--prompt")]
        if args[:1] == ["run"]:
            del args[0]
        if profile.model and not any(re.match(r"(-m|--model)(=|$)", each) for each in args):
            args = [f"--model={profile.model}", *args]
        config = _users_config(profile, session.caller_environment())
        # Otherwise a refused tool call ends the run with status 0, as if the work were finished.
        config["experimental"] = {"continue_loop_on_deny": True} | config.get("experimental", {})
        if session.traits.mcp:
            server = {"type": "local", "command": [str(mcp_command(session))], "enabled": True}
            config["mcp"] = config.get("mcp", {}) | {"gemba": server}
        env = {_CONFIG: json.dumps(config, ensure_ascii=False)}
        argv = [profile.binary, "run", *args]
        given = session.caller_environment() | profile.env
        writes = () if profile.container else own_folders(given)
        return Launch(argv, env, stdin=session.prompt_file, writes=writes)


def own_folders(given: Mapping[str, str]) -> tuple[Path, ...]:
    """Make the folders that OpenCode needs, and return those of its login and conversations."""
    usual = {"DATA": ".local/share", "STATE": ".local/state", "CONFIG": ".config"}
    home = Path(given.get("HOME") or Path.home())
    data, state, config = (
        Path(given.get(f"XDG_{kind}_HOME") or home / folder, "opencode")
        for kind, folder in usual.items()
    )
    for folder in (data, state, config):
        folder.mkdir(parents=True, exist_ok=True)
    # It writes this at its first start, and gives up if it cannot.
    with suppress(OSError), (config / ".gitignore").open("x") as ignore:
        ignore.write("node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore")
    return data, state


def _users_config(profile: Profile, callers: Mapping[str, str]) -> dict[str, Any]:
    passed = not profile.container or _CONFIG in profile.container.pass_env
    text = profile.env.get(_CONFIG, callers.get(_CONFIG, "") if passed else "")
    for pattern in _NOT_JSON:
        text = re.sub(pattern, r"\1", text)
    try:
        config = json.loads(text.lstrip("\ufeff").strip() or "{}")
        if not isinstance(config, dict):
            raise ValueError("it must start with {")
        if not all(isinstance(config.get(key, {}), dict) for key in ("mcp", "experimental")):
            raise ValueError("mcp and experimental must be objects")
    except (ValueError, RecursionError) as error:
        raise Refused(
            "bad_opencode_config",
            f"{_CONFIG} is not an OpenCode configuration: {error}.",
            "Correct it, or unset it.",
        ) from error
    return config
