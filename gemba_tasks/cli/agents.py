from typing import Any

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.agents.registry import is_installed, load_profiles
from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.settings import Settings, load_settings
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.sandbox.approvals import approvals, approvals_path
from gemba_tasks.sandbox.enforcement import enforcement_for
from gemba_tasks.sessions.capabilities import VERBS, profile_capability


def agents() -> None:
    project = context.project()
    settings, always = load_settings(project), approvals(project)
    listed = [_view(profile, settings, always) for profile in load_profiles(project)]
    remembered = {"Always allowed": "\n".join(always), "  Kept in": approvals_path(project)}
    last = [output.facts(remembered)] if always else []
    output.show(listed, lambda: "\n\n".join([*map(_describe, listed), *last]))


def _view(profile: Profile, settings: Settings, always: list[str]) -> dict[str, Any]:
    traits = provider_named(profile.provider).traits(profile)
    return {
        "name": profile.name,
        "provider": profile.provider,
        "model": profile.model or None,
        "fidelity": traits.fidelity,
        "backend": profile.backend,
        "fallback": profile.fallback,
        "installed": is_installed(profile),
        "fault": _fault_in(profile),
        "hooks": traits.hooks,
        "mcp": traits.mcp,
        "sandbox": enforcement_for(profile, settings).as_json(profile) | {"always": always},
        "capabilities": {
            name: profile_capability(profile.name, traits.lacks, name).as_json() for name in VERBS
        },
        "limitations": traits.limitations,
    }


def _fault_in(profile: Profile) -> str | None:
    try:
        provider_named(profile.provider).program(profile)
    except Refused as error:
        return str(error)
    return None


def _describe(agent: dict[str, Any]) -> str:
    able = [name for name, each in agent["capabilities"].items() if each["available"]]
    missing = "cannot start" if agent["fault"] else "not installed"
    facts = {
        agent["name"]: agent["fidelity"] + ("" if agent["installed"] else f", {missing}"),
        "  Fault": agent["fault"],
        "  Runs": f"provider {agent['provider']}, in {agent['backend']}",
        "  Model": agent["model"] or "its own default",
        "  Fallback": ", ".join(agent["fallback"]),
        "  Signals": f"hooks: {agent['hooks']}, MCP: {'yes' if agent['mcp'] else 'no'}",
        "  Sandbox": "\n".join(agent["sandbox"]["summary"]),
        "  Can": ", ".join(able),
        "  Cannot": ", ".join(name for name in VERBS if name not in able),
        "  Limits": "\n".join(agent["limitations"]),
    }
    return output.facts(facts)
