"""The policy as settings of Claude Code's own sandbox, and as answers to its requests."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gemba_tasks.agents.invoked import split_path
from gemba_tasks.backends.environment import inherited_variables
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_text, write_atomically
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox.commands import opening_ports
from gemba_tasks.sandbox.placeholders import ignoring_placeholders
from gemba_tasks.sandbox.policy import Policy
from gemba_tasks.sandbox.repository import Repository

EDITORS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
# A change to these would have Claude Code run something outside its sandbox.
_ITS_OWN_FILES = (".claude", ".mcp.json", ".git")
_MODES_THAT_ASK = ("default", "manual", "plan")
_LEAVING = "Bash(dangerouslyDisableSandbox:true)"


def settings(
    session: Session, policy: Policy, mode: str, profiles: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings that confine commands and, unless `mode` is one that asks, allow them.

    `profiles` are the settings that the profile gives.
    """
    excluded = [*profiles.get("sandbox", {}).get("excludedCommands", ()), *_excluded(session)]
    hosts = ["*"] if policy.domains is None else [_by_name(host) for host in policy.domains]
    write = [*policy.write, *(policy.repository.writable() if policy.repository else ())]
    # Here a denied folder has no writable parts. The rest is left to the guard around Claude Code.
    closed = [path for path in policy.read if not any(w.is_relative_to(path) for w in write)]
    inside_open = [
        path for path in closed if any(map(path.is_relative_to, [policy.folder, *write]))
    ]
    if policy.repository and not policy.has_guard:
        inside_open += _users_part_of(policy.repository)
    sandbox = {
        "enabled": True,
        "failIfUnavailable": True,
        "autoAllowBashIfSandboxed": mode not in ("default", "manual"),
        "allowUnsandboxedCommands": session.profile.interaction_mode != "dangerous",
        "filesystem": {
            "allowWrite": list(map(str, write)),
            "denyWrite": list(map(str, inside_open)),
            "denyRead": list(map(str, policy.hidden_whole())),
            "allowRead": [str(path) for path in policy.read if not _holds_a_secret(policy, path)],
        },
        "network": {"allowedDomains": hosts, "strictAllowlist": True, "allowLocalBinding": True},
        "credentials": {"envVars": [{"name": n, "mode": "deny"} for n in sorted(policy.withheld)]},
    }
    allow = ["Read", "WebSearch", *(f"WebFetch(domain:{h})" for h in hosts if ":" not in h)]
    permissions = {
        "allow": [] if mode in _MODES_THAT_ASK else ["Bash", *allow],
        # The rule that allows Bash would also cover the commands that run outside the sandbox.
        "ask": [_LEAVING, *(f"Bash({each})" for each in excluded)],
        "deny": [f"Read(/{path}{end})" for path in policy.hidden_whole() for end in ("", "/**")],
    }
    return {"sandbox": sandbox, "permissions": permissions}


def variables(session: Session, policy: Policy) -> dict[str, str]:
    """Return the variables for its temporary folder, its `PATH`, and a `git add -A` that works."""
    given = inherited_variables(session) | session.profile.env
    counted = {name: value for name, value in given.items() if name == "GIT_CONFIG_COUNT"}
    ignoring = ignoring_placeholders(session.worktree, session.kit / "ignored", counted)
    own, commands = split_path(session)
    # The project's hooks need its tools, and run its code outside the sandbox in any case.
    hooked = any("hooks" in each for each in _settings_in(session.worktree / ".claude"))
    users = read_text(Path(given["CLAUDE_ENV_FILE"])) if given.get("CLAUDE_ENV_FILE") else ""
    before_each_command = session.kit / "claude/environment.sh"
    script = f"export PATH={shlex.quote(commands)}\n{opening_ports(policy)}{users}"
    write_atomically(before_each_command, os.fsencode(script))
    return ignoring | {
        "CLAUDE_CODE_TMPDIR": str(policy.temporary),
        "CLAUDE_ENV_FILE": str(before_each_command),
        "PATH": commands if hooked else own,
    }


def users_mode(session: Session) -> str | None:
    """Return the permission mode that the user's own settings choose."""
    chosen = (each.get("permissions") for each in _settings_in(_users_folder(session)))
    return next((each.get("defaultMode") for each in chosen if isinstance(each, dict)), None)


def verdict(policy: Policy, hook: Mapping[str, Any]) -> dict[str, str] | None:
    """Answer for a tool that runs outside the sandbox as the sandbox would. None asks the user."""
    tool, arguments = hook["tool_name"], hook["tool_input"]
    if hook.get("permission_mode") in _MODES_THAT_ASK:
        return None
    if tool == "WebFetch":
        return _stopped(f"fetching {arguments['url']}", "Do without it")
    if tool not in EDITORS:
        return None
    path = (policy.folder / arguments.get("file_path", arguments.get("notebook_path"))).resolve()
    if not policy.may_write(path):
        return _stopped(f"writing {path}", f"Write in the worktree, or in {policy.temporary}")
    within = Path(os.path.relpath(path, policy.folder))
    return None if {*within.parts} & {*_ITS_OWN_FILES} else {"behavior": "allow"}


def _by_name(host: str) -> str:
    """Return a host as `ports.py` asks the proxy for it."""
    return host.replace("127.0.0.1:", "localhost:")


def _holds_a_secret(policy: Policy, path: Path) -> bool:
    return any(secret.is_relative_to(path) for secret in policy.hidden)


def _stopped(act: str, instead: str) -> dict[str, str]:
    advice = f"{instead}. If the task cannot be done without, ask with gemba-ask."
    return {"behavior": "deny", "message": f"The sandbox does not allow {act}.\n{advice}"}


def _excluded(session: Session) -> Iterator[str]:
    """Yield the commands that the user's or the project's settings take out of the sandbox."""
    projects = (folder / ".claude" for folder in (session.project.root, session.worktree))
    for folder in (_users_folder(session), *projects):
        for each in _settings_in(folder):
            with suppress(LookupError, TypeError):
                yield from each["sandbox"]["excludedCommands"]


def _users_folder(session: Session) -> Path:
    given = session.caller_environment() | session.profile.env
    return Path(given.get("CLAUDE_CONFIG_DIR") or Path(given.get("HOME", "/"), ".claude"))


def _settings_in(folder: Path) -> Iterator[dict[str, Any]]:
    for name in ("settings.json", "settings.local.json"):
        with suppress(ValueError, Refused):
            if isinstance(found := json.loads(read_text(folder / name)), dict):
                yield found


def _users_part_of(repository: Repository) -> list[Path]:
    """List all that a commit does not need. Claude Code opens git's whole folder by itself."""
    shared = repository.shared
    needed = [*repository.writable(), shared / "logs"]
    folders = (shared, shared / "refs", shared / "refs/heads")
    present = [path for folder in folders if folder.is_dir() for path in folder.iterdir()]
    unneeded = [path for path in present if not any(n.is_relative_to(path) for n in needed)]
    return [*unneeded, shared / "packed-refs", shared / "refs/stash", *repository.guarded()]
