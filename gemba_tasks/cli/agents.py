from typing import Any

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.agents.registry import is_installed, load_profiles
from gemba_tasks.cli import context, output
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.sessions.capabilities import VERBS, profile_capability


def agents() -> None:
    listed = [_view(profile) for profile in load_profiles(context.project())]
    output.show(listed, lambda: "\n\n".join(map(_describe, listed)))


def _view(profile: Profile) -> dict[str, Any]:
    traits = provider_named(profile.provider).traits(profile)
    return {
        "name": profile.name,
        "provider": profile.provider,
        "model": profile.model or None,
        "fidelity": traits.fidelity,
        "backend": profile.backend,
        "installed": is_installed(profile),
        "hooks": traits.hooks,
        "mcp": traits.mcp,
        "capabilities": {
            name: profile_capability(profile.name, traits.lacks, name).as_json() for name in VERBS
        },
        "limitations": traits.limitations,
    }


def _describe(agent: dict[str, Any]) -> str:
    able = [name for name, each in agent["capabilities"].items() if each["available"]]
    facts = {
        agent["name"]: agent["fidelity"] + ("" if agent["installed"] else ", not installed"),
        "  Runs": f"provider {agent['provider']}, in {agent['backend']}",
        "  Model": agent["model"] or "its own default",
        "  Signals": f"hooks: {agent['hooks']}, MCP: {'yes' if agent['mcp'] else 'no'}",
        "  Can": ", ".join(able),
        "  Cannot": ", ".join(name for name in VERBS if name not in able),
        "  Limits": "\n".join(agent["limitations"]),
    }
    return output.facts(facts)
