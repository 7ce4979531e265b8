"""Whether a provider has a login. Each CLI is asked; no model is called and no key is read."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from gemba_tasks.agents.codex.failures import LOGIN_FIX
from gemba_tasks.core import caller
from gemba_tasks.core.files import read_toml
from gemba_tasks.doctor.findings import State
from gemba_tasks.doctor.probes import probe
from gemba_tasks.ledger.profile import Profile

Login = tuple[State, str, str]
_CLAUDE_FIX = "Log in:  claude auth login\nOr set ANTHROPIC_API_KEY."


def _claude(program: str, profile: Profile) -> Login:
    _, printed = probe(program, "auth", "status", env=profile.env)
    try:
        status = json.loads(printed)
        if status["loggedIn"]:
            return "ok", f"Claude Code has a login ({status.get('authMethod')})", ""
    except ValueError, LookupError, TypeError:
        return "unknown", "Claude Code did not say", "Ask it:  claude auth status"
    if any(argument.startswith("--settings") for argument in profile.args):
        return "unknown", "Claude Code has no login, unless its --settings give one", _CLAUDE_FIX
    return "problem", "Claude Code is not logged in.", _CLAUDE_FIX


def _codex(program: str, profile: Profile) -> Login:
    variables = caller.environment() | profile.env
    config = read_toml(
        Path(variables.get("CODEX_HOME") or os.path.expanduser("~/.codex")) / "config.toml"
    )
    name = config.get("model_provider", "openai")
    provider = config.get("model_providers", {}).get(name, {})
    if any("model_provider" in argument for argument in profile.args):
        return "unknown", "the profile's args choose the model provider", "Ask Codex:  codex doctor"
    if name != "openai" and not provider.get("requires_openai_auth"):
        if (key := provider.get("env_key")) and not variables.get(key):
            return "problem", f'Codex\'s provider "{name}" has no key.', f"Set {key}."
        return "ok", f'Codex uses the provider "{name}", which needs no login', ""
    status, _ = probe(program, "login", "status", env=profile.env)
    if status == 0:
        return "ok", "Codex has a login", ""
    if status == 1:
        return "problem", "Codex is not logged in.", LOGIN_FIX
    return "unknown", "Codex did not say", "Ask it:  codex login status"


def _opencode(program: str, profile: Profile) -> Login:
    _, printed = probe(program, "auth", "list", env=profile.env)
    if found := re.findall(r"\b[1-9]\d* (?:credential|environment variable)s?", printed):
        return "ok", f"OpenCode has {' and '.join(found)}", ""
    # It also runs models that need no key, and those whose key is in its configuration.
    return "unknown", "OpenCode lists no login, which most models need", "opencode auth login"


LOGINS: dict[str, Callable[[str, Profile], Login]] = {
    "claude": _claude,
    "codex": _codex,
    "opencode": _opencode,
}
