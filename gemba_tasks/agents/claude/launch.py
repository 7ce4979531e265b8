"""Claude Code's command line. Hooks and MCP go in by flags, so no worktree gains a file."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemba_tasks.agents.claude import sandbox
from gemba_tasks.agents.invoked import fill_placeholders
from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.environment import mcp_command
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_text, write_atomically
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox.enforcement import agent_policy

_REPORTED = (
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "PostToolBatch",
    "Stop",
    "StopFailure",
)
# When to look for token counts. The transcript is written a moment after the hook fires.
_USAGE_PAUSES = {
    "PostToolBatch": "0.15",
    "SubagentStop": "0.15 1",
    "Stop": "0 0.12 1",
    "StopFailure": "0.15",
}
# Just under the longest timer that Claude Code's runtime has.
_REQUEST_SECONDS = 24 * 86400
# With no sandbox, these alone run unasked.
_ALLOWED_COMMANDS = (
    *("gemba-state", "gemba-ask", "gemba-review", "gemba-plan"),
    *("git add", "git commit", "git mv", "git rm"),
    *(f"bd {verb}" for verb in ("blocked", "dep tree", "list", "prime", "ready", "search", "show")),
)
_NO_TERMINAL_OR_HOOKS = {"-p", "--print", "--bare", "--safe-mode", "--bg", "--background"}
_OWN_CONVERSATION = {"-c", "--continue", "-r", "--resume", "--session-id", "-w", "--worktree"}
_VARIABLES = {
    # The agent view moves a conversation to a daemon, where Gemba could not pause or end it.
    "CLAUDE_CODE_DISABLE_AGENT_VIEW": "1",
    # The full-screen renderer leaves no scrollback to peek at, and opens panels beside the text.
    "CLAUDE_CODE_DISABLE_ALTERNATE_SCREEN": "1",
    # A dispatch from inside another Claude Code must not make this one its child.
    "CLAUDECODE": "",
    "CLAUDE_CODE_CHILD_SESSION": "",
    "CLAUDE_CODE_MESSAGING_SOCKET": "",
    "CLAUDE_CODE_MESSAGING_TOKEN": "",
}
# A container's home starts empty, and the sandbox is what makes its folder safe to trust.
_SEED_HOME = (
    'state=${CLAUDE_CONFIG_DIR:-$HOME}/.claude.json; mkdir -p "${state%/*}";'
    ' [ -e "$state" ] || printf %s "$0" > "$state"; exec "$@"'
)


def check_arguments(profile: Profile) -> None:
    for flag in sorted(_flags(profile.args) & (_NO_TERMINAL_OR_HOOKS | _OWN_CONVERSATION)):
        raise Refused(
            "bad_agents",
            f'Gemba cannot follow "{profile.name}" with {flag} in its args.',
            'Remove it from .gemba/agents.toml, or set hooks = "none" to run the agent as Invoked.',
        )


def first_launch(session: Session, prompt: str) -> Launch:
    """Launch with the prompt on stdin, which takes any length and keeps it out of `ps`."""
    template = next((each for each in session.profile.args if "{{prompt}}" in each), "{{prompt}}")
    message = session.kit / "claude-message.md"
    write_atomically(message, as_text(template.replace("{{prompt}}", prompt)).encode(), mode=0o644)
    return replace(idle_launch(session), stdin=message)


def idle_launch(session: Session, *extra: str) -> Launch:
    profile = session.profile
    flags = [each for each in profile.args if "{{prompt}}" not in each and each != "--"]
    args = fill_placeholders(replace(session, profile=replace(profile, args=flags)), "")
    args, own_settings = _without_settings(session, args)
    folder = session.kit / "claude"
    folder.mkdir(exist_ok=True)
    for script in Path(__file__).parent.glob("*.sh"):
        write_atomically(folder / script.name, script.read_bytes(), mode=0o755)
    mode = _mode_in(args) or own_settings.get("permissions", {}).get("defaultMode")
    policy = agent_policy(session)
    # In the sandbox, a mode that the user chose for working by hand must not stop the night.
    if not mode and (policy or profile.container or not sandbox.users_mode(session)):
        args += ["--permission-mode", mode := "acceptEdits"]
    if profile.model and "--model" not in _flags(args):
        args += ["--model", profile.model]
    if not profile.container:
        servers = {"mcpServers": {"gemba": {"command": str(mcp_command(session))}}}
        args += ["--mcp-config", _saved(folder / "mcp.json", servers)]
    settings, variables = _merged(_settings(session), own_settings), dict(_VARIABLES)
    if policy:
        # Last, since a profile that switched only the sandbox off would leave Bash allowed.
        settings = _merged(settings, sandbox.settings(session, policy, mode, settings))
        variables |= sandbox.variables(session, policy)
    argv = [profile.binary, *args, "--settings", _saved(folder / "settings.json", settings), *extra]
    if profile.container:
        trusted = {session.cwd: {"hasTrustDialogAccepted": True}}
        state = json.dumps({"hasCompletedOnboarding": True, "projects": trusted})
        argv = ["sh", "-c", _SEED_HOME, state, *argv]
    return Launch(argv, env=variables, own_sandbox=True)


def as_text(message: str) -> str:
    """Keep Claude Code from running a leading `!` or `/`, even after invisible characters."""
    return f"Message: {message}" if re.match(r"[^!-~]*[!/]", message) else message


def hooks(kit: Path) -> dict[str, list[dict[str, Any]]]:
    def entry(program: str, words: str = "", **options: object) -> dict[str, Any]:
        # Exit status 2 would block the agent, and any other would show it an error.
        command = f"{shlex.quote(str(kit / program))} {words} 2>/dev/null || :"
        return {"hooks": [{"type": "command", "command": command, **options}]}

    table = {name: [entry("bin/gemba-report", "hook", timeout=10)] for name in _REPORTED}
    for name, pauses in _USAGE_PAUSES.items():
        table.setdefault(name, []).append(entry("claude/usage.sh", pauses, **{"async": True}))
    table["SessionStart"].append(entry("claude/usage.sh", "skip") | {"matcher": "resume|fork"})
    table["SessionEnd"] = [entry("claude/usage.sh", "0")]
    table["PermissionRequest"] = [entry("claude/request.sh", timeout=_REQUEST_SECONDS)]
    return table


def _settings(session: Session) -> dict[str, Any]:
    from gemba_tasks.ledger.session_settings import session_settings

    commands = [*_ALLOWED_COMMANDS, str(session.kit / "bin" / "gemba-state")]
    allowed = ["mcp__gemba", *(f"Bash({command} *)" for command in commands)]
    # Gemba runs the check on the agent's code anyway. In a rule, a star would match anything.
    if (check := session_settings(session).verify.command) and "*" not in check:
        allowed.append(f"Bash({check})")
    denied = ["AskUserQuestion"] if session.profile.interaction_mode == "dangerous" else []
    settings: dict[str, Any] = {"hooks": hooks(session.kit)}
    settings["permissions"] = {"allow": allowed, "deny": denied}
    if box := session.profile.container:
        settings["skipDangerousModePermissionPrompt"] = True
        # A secret is a file, never a variable.
        for name in box.secrets:
            if name.lower().replace("-", "_") == "anthropic_api_key":
                settings["apiKeyHelper"] = f"cat /run/secrets/{name}"
    return settings


def _without_settings(session: Session, args: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Split off the profile's `--settings`, to join Gemba's: Claude Code reads only the last."""
    kept: list[str] = []
    settings: dict[str, Any] = {}
    words = iter(args)
    for word in words:
        flag, _, value = word.partition("=")
        if flag == "--settings":
            settings = _read_settings(session, value or next(words, ""))
        else:
            kept.append(word)
    return kept, settings


def _read_settings(session: Session, given: str) -> dict[str, Any]:
    inline = given.lstrip().startswith("{")
    try:
        text = given if inline else read_text(session.project.root / Path(given).expanduser())
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise Refused(
            "bad_agents",
            f'the --settings of "{session.agent}", {given}, is missing or is not a JSON object.',
            "Correct it in .gemba/agents.toml. A path is read from the main checkout.",
        ) from error


def _merged(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
    return ours + theirs if isinstance(ours, list) and isinstance(theirs, list) else theirs


def _mode_in(args: list[str]) -> str | None:
    if "--dangerously-skip-permissions" in args:
        return "bypassPermissions"
    found = re.search(r"(?:^| )--permission-mode[= ](\S+)", " ".join(args))
    return found[1] if found else None


def _flags(args: list[str]) -> set[str]:
    return {argument.partition("=")[0] for argument in args}


def _saved(path: Path, value: object) -> str:
    write_atomically(path, json.dumps(value, indent=1).encode(), mode=0o644)
    return str(path)
