"""Reading `.gemba/agents.toml`, with all its errors reported together."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gemba_tasks.agents.acp.shipped import SHIPPED
from gemba_tasks.agents.providers import PROVIDERS, provider_named
from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_toml
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.core.validation import checked_domain, plain_keys, problems
from gemba_tasks.ledger.profile import Container, Grants, Profile

_PROVIDER_OF_BINARY = {"claude": "claude", "gemba-codex-driver": "codex", "opencode": "opencode"}
_SHELLS = {"bash", "dash", "fish", "ksh", "sh", "zsh"}
_CHOICES = ("provider", "preamble", "hooks", "interaction_mode", "mode", "surface_mode")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SIZE = re.compile(r"\d+(\.\d+)?([kmg]b?|b)?", re.IGNORECASE)
_PROFILE = TypeAdapter(Profile)


def registry_path(project: Project) -> Path:
    return project.config / "agents.toml"


def built_in_profiles() -> list[Profile]:
    shell = os.path.basename(caller.environment().get("SHELL") or "bash")
    return [
        Profile("claude", "claude", "claude", max_parallel=4),
        Profile("codex", "gemba-codex-driver", "codex", max_parallel=4),
        Profile("opencode", "opencode", "opencode", max_parallel=4),
        *(Profile(cli.name, binary, "acp", max_parallel=4) for binary, cli in SHIPPED.items()),
        Profile("shell", shell if shell in _SHELLS else "sh", "shell"),
    ]


def load_profiles(project: Project) -> list[Profile]:
    path = registry_path(project)
    document = {key.lower(): value for key, value in read_toml(path).items()}
    tables = document.pop("agent", [])
    found = [f"{key}: unknown key; each agent starts with [[agent]]" for key in document]
    profiles: list[Profile] = []
    for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
        label = f"agent {number}"
        try:
            table = _normalised(table)
            label = f'agent "{table["name"]}"' if "name" in table else label
            profile = _with_provider(_PROFILE.validate_python(table))
        except ValidationError as error:
            faults = problems(error, Profile, {"command": "binary", "cmd": "binary"})
        except ValueError as error:
            faults = [str(error)]
        else:
            faults = list(_faults(profile))
            if any(_plain(other.name) == _plain(profile.name) for other in profiles):
                faults.append("name: used twice; give each agent its own")
            profiles.append(profile)
        found += [f"{label}: {fault}" for fault in faults]
    found = found or list(_fallback_faults(profiles))
    if found:
        raise Refused(
            "bad_agents", "\n  ".join([f"{path} has errors:", *found]), "Correct them and retry."
        )
    names = {_plain(profile.name): profile.name for profile in profiles}
    spelled = [replace(it, fallback=[names[_plain(n)] for n in it.fallback]) for it in profiles]
    return spelled or built_in_profiles()


def is_installed(profile: Profile) -> bool:
    """Whether its program is on the caller's `PATH`. A container brings its own."""
    try:
        program = provider_named(profile.provider).program(profile)
    except Refused:
        return False
    return bool(profile.container or caller.which(program))


def choose_profile(project: Project, name: str | None) -> Profile:
    """The named agent or, with no name, the first installed one that is not a shell."""
    profiles = load_profiles(project)
    names = ", ".join(profile.name for profile in profiles)
    if name is None:
        agents = [profile for profile in profiles if profile.provider != "shell"] or profiles
        if chosen := next(filter(is_installed, agents), None):
            return chosen
        if len(agents) == 1:
            return agents[0]
        raise Refused(
            "no_agent",
            f"none of these agents is installed: {', '.join(agent.name for agent in agents)}.",
            f"Install one, or add your own to {registry_path(project)}",
        )
    for profile in profiles:
        if _plain(profile.name) == _plain(name):
            return profile
    raise Refused(
        "unknown_agent",
        f'there is no agent "{name}". The agents are: {names}.',
        f"Use one of those, or add it to {registry_path(project)}",
    )


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _normalised(table: Any) -> Any:
    """The same table, whatever the letter case of its keys and choices."""
    if not isinstance(table, dict):
        raise ValueError("not a table; each agent starts with [[agent]]")
    table = {
        key: value for key, value in plain_keys(table).items() if value != "" or key == "image"
    }
    for key in _CHOICES:
        if isinstance(table.get(key), str):
            table[key] = table[key].strip().lower().replace("-", "_")
    if isinstance(box := table.get("container"), list) and len(box) == 1:
        table["container"] = box[0]  # Written as [[agent.container]].
    if isinstance(table.get("fallback"), str):
        table["fallback"] = [table["fallback"]]
    if isinstance(table.get("sandbox"), bool):
        table["sandbox"] = {"enabled": table["sandbox"]}
    for key in ("container", "sandbox"):
        if isinstance(table.get(key), dict):
            table[key] = _normalised(table[key])
    if isinstance(table.get("mounts"), list):
        table["mounts"] = [_normalised(mount) for mount in table["mounts"]]
    return table


def _with_provider(profile: Profile) -> Profile:
    binary = Path(profile.binary).name
    if profile.provider:
        provider = profile.provider
    elif profile.hooks == "claude_code":
        provider = "claude"
    elif binary == "codex" and not (profile.args or profile.preamble):
        provider = "codex"  # As it stands, it would be started with no task.
    elif binary in _PROVIDER_OF_BINARY:
        provider = _PROVIDER_OF_BINARY[binary]
    elif profile.hooks == "prompt_command" or (binary in _SHELLS and _is_interactive(profile)):
        provider = "shell"
    else:
        provider = "generic"
    if provider == "claude" and (profile.hooks == "none" or {"-p", "--print"} & {*profile.args}):
        # Without hooks or its TUI it is one more CLI, which takes its task as an argument.
        given = any("{{" in argument for argument in profile.args)
        model = ["--model", profile.model] if profile.model else []
        args = [*model, *profile.args, *([] if given else ["--", "{{prompt}}"])]
        return replace(profile, provider="generic", args=args, preamble=None)
    if provider == "codex" and re.search("danger.full.access", " ".join(profile.args), re.I):
        profile = replace(profile, sandbox=Grants(enabled=False))
    return replace(profile, provider=provider, binary=os.path.expanduser(profile.binary))


def _is_interactive(profile: Profile) -> bool:
    return all(argument.startswith("-") for argument in profile.args)


def _faults(profile: Profile) -> Iterator[str]:
    if not re.fullmatch(r"\w[\w. -]*", _plain(profile.name)):
        yield "name: use letters, digits, spaces, dots, dashes and underscores"
    if profile.provider not in PROVIDERS:
        yield f"provider: use one of {', '.join(PROVIDERS)}"
    if profile.max_parallel is not None and profile.max_parallel < 1:
        yield "max_parallel: must be 1 or more; leave it out for no limit"
    if profile.provider == "generic" and profile.preamble in ("claude_md", "codex_exec"):
        yield f"preamble: {profile.preamble} is for another agent; use first_message or none"
    for domain in profile.sandbox.domains:
        try:
            checked_domain(domain)
        except ValueError as error:
            yield f"sandbox.domains: {error}"
    passed = profile.container.pass_env if profile.container else []
    for name in [*profile.env, *passed]:
        if not _VARIABLE.fullmatch(name):
            yield f'env: "{name}" is not the name of a variable'
    if profile.container:
        yield from (f"container.{fault}" for fault in _container_faults(profile.container))


def _fallback_faults(profiles: list[Profile]) -> Iterator[str]:
    names = {_plain(profile.name): profile.name for profile in profiles}
    for profile in profiles:
        label, listed = f'agent "{profile.name}": fallback:', list[str]()
        for given in profile.fallback:
            if not (name := names.get(_plain(given))):
                known = ", ".join(names.values())
                yield f'{label} this file has no agent "{one_line(given, 100)}"; it has {known}'
            elif name == profile.name:
                yield f"{label} names the agent itself; list only others"
            elif name in listed:
                yield f'{label} "{name}" is listed twice'
            else:
                listed.append(name)


def _container_faults(box: Container) -> Iterator[str]:
    if not box.image.strip():
        yield "image: empty; name the image to run in"
    if not box.cwd.startswith("/"):
        yield "cwd: must be an absolute path"
    if not re.fullmatch(r"none|host|bridge:\w[\w.-]*", box.network):
        yield "network: use none, bridge:NAME or host"
    if box.network == "host" and not box.unsafe:
        yield "network: host opens the sandbox; add unsafe = true, or use bridge:NAME"
    if not _SIZE.fullmatch(box.memory):
        yield 'memory: give a size such as "4g"'
    if box.pids_limit < 1 or (box.cpus is not None and box.cpus <= 0):
        yield "pids_limit, cpus: must be above 0"
    for secret in box.secrets:
        if not re.fullmatch(r"\w[\w.-]*", secret):
            yield f'secrets: "{secret}" must be a plain name'
    for mount in box.mounts:
        if not mount.dst.startswith("/"):
            yield f'mounts: dst "{mount.dst}" must be an absolute path'
        if mount.mode != "tmpfs" and not mount.src:
            yield f'mounts: "{mount.dst}" needs a src, or mode = "tmpfs"'
        if mount.size and not _SIZE.fullmatch(mount.size):
            yield 'mounts: give a size such as "64m"'
