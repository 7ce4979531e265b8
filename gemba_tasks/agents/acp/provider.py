"""Any ACP agent, Managed: Gemba's driver runs in the pane, and starts the agent in the sandbox."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gemba_tasks.agents.acp.options import Options
from gemba_tasks.agents.acp.shipped import Abilities, cli_of
from gemba_tasks.agents.driver import inbox
from gemba_tasks.agents.driver.provider import NO_CONTAINER, Managed, managed_traits
from gemba_tasks.agents.invoked import has_placeholder
from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.environment import mcp_command, session_variables
from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home, state_folder
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox.enforcement import agent_policy
from gemba_tasks.sessions import events
from gemba_tasks.sessions.events import Event

_RECORDS = "abilities"
_FOR_THE_MCP_SERVER = ("GEMBA_BEAD_ID", "GEMBA_INTERACTION_MODE", "GEMBA_SPOOL")


class Acp(Managed):
    def traits(self, profile: Profile) -> Traits:
        return _traits(profile, known_abilities(profile))

    def program(self, profile: Profile) -> str:
        if profile.container:
            fix = "Remove [agent.container], to use Gemba's sandbox."
            raise Refused("driver_in_container", f'"{profile.name}" {NO_CONTAINER}.', fix)
        if has_placeholder(profile):
            message = f'"{profile.name}" gets its task over ACP, so its args cannot hold it.'
            fix = "Remove {{prompt}} and {{prompt_file}} from its args in .gemba/agents.toml."
            raise Refused("bad_agent_args", message, fix)
        return profile.binary

    def launch(self, session: Session, prompt: str) -> Launch:
        inbox.clear(session.inbox)
        profile, cli = session.profile, cli_of(session.profile)
        confined = agent_policy(session) is not None
        given = session.caller_environment() | profile.env
        launch = agent_launch(profile, given, confined=confined)
        command = str(mcp_command(session))
        passed = {name: session_variables(session)[name] for name in _FOR_THE_MCP_SERVER}
        if cli.mcp_option:
            servers = {"gemba": {"command": command, "args": [], "env": passed, "tools": ["*"]}}
            launch.argv.append(f"{cli.mcp_option}={json.dumps({'mcpServers': servers})}")
        listed = [{"name": name, "value": value} for name, value in passed.items()]
        server = {"name": "gemba", "command": command, "args": [], "env": listed}
        model = "" if cli.model_option else profile.model
        options = Options(confined, model, cli.login, [] if cli.mcp_option else [server])
        told = (json.dumps(asdict(each)) for each in (options, cli.habits))
        return replace(launch, driver=(sys.executable, "-I", "-m", f"{__package__}.driver", *told))

    def _read(self, session: Session, kind: str, data: dict[str, Any]) -> list[Event]:
        if kind != "abilities":
            return super()._read(session, kind, data)
        with caller.acting_for(session.caller_environment()):
            traits = _traits(session.profile, learn_abilities(session.profile, **data))
        capable = events.Capable("driver", traits.lacks, traits.limitations, traits.reports_tokens)
        return [capable, *_broken_budget(session, traits)]


def agent_launch(profile: Profile, given: Mapping[str, str], *, confined: bool) -> Launch:
    """Return how to start the agent itself, given its variables. This makes its folders."""
    cli = cli_of(profile)
    usual = () if {*cli.args[:1]} & {*profile.args} else cli.args
    model = [f"{cli.model_option}={profile.model}"] if cli.model_option and profile.model else []
    folders, variables = cli.folders(given), cli.confined if confined else cli.unconfined
    settings = tuple(folder / name for folder in folders for name in cli.settings)
    if confined:
        _make_guardable(settings)
    return Launch(
        [profile.binary, *usual, *model, *profile.args],
        {name: given.get(name, value) for name, value in variables.items()},
        writes=folders,
        reads=settings,
    )


def _make_guardable(settings: tuple[Path, ...]) -> None:
    """Make those that mean nothing when empty, since bubblewrap guards only what exists."""
    for path in (each for each in settings if not os.path.lexists(each)):
        if path.suffix == ".md":
            path.touch()
        elif "." not in path.name:
            path.mkdir(exist_ok=True)


def known_abilities(profile: Profile) -> Abilities | None:
    """Return what the installed agent last showed, or else what its tested release does."""
    with suppress(OSError, ValueError, TypeError):
        return Abilities(**json.loads((home() / _RECORDS / _record_name(profile)).read_bytes()))
    return cli_of(profile).abilities


def learn_abilities(profile: Profile, **shown: bool) -> Abilities:
    """Keep what an agent has shown, so that it is known before the agent next starts."""
    known = known_abilities(profile) or Abilities()
    abilities = replace(known, **{name: each is True for name, each in shown.items()})
    record = state_folder(_RECORDS) / _record_name(profile)
    write_atomically(record, json.dumps(asdict(abilities)).encode())
    return abilities


def _record_name(profile: Profile) -> str:
    with caller.acting_for(caller.environment() | profile.env):
        command = [caller.which(profile.binary) or profile.binary, *profile.args]
    return f"{hashlib.sha256(json.dumps(command).encode()).hexdigest()[:16]}.json"


def _traits(profile: Profile, known: Abilities | None) -> Traits:
    able, lacks = known or Abilities(), {}
    limitations = ["A turn takes no text while it runs: advice with a refusal is the next turn."]
    if not known:
        lacks["rollback_conversation"] = "has not yet said whether it can fork a conversation"
        limitations.append("What it can do is known once it has started, or after gemba doctor.")
    elif not able.forks:
        lacks["rollback_conversation"] = "cannot fork a conversation, so it cannot forget turns"
    if known and not able.resumes:
        limitations.append("After a crash it has its task and its worktree, but no conversation.")
    if able.counts_tokens:
        limitations.append("It may count a turn's tokens only at its end, past a token budget.")
    else:
        limitations.append("It has not been seen to count tokens, so a token budget is refused.")
    return managed_traits(profile, limitations, lacks, reports_tokens=able.counts_tokens)


def _broken_budget(session: Session, traits: Traits) -> list[Event]:
    """Ask the operator, if a token budget was accepted for an agent that turns out not to count."""
    from gemba_tasks.ledger.budgets import require_countable
    from gemba_tasks.ledger.session_settings import session_settings

    try:
        if session.traits.reports_tokens and not traits.reports_tokens:
            require_countable(session.profile, traits, session.epic, session_settings(session))
    except Refused as error:
        return [events.Asked("driver", "provider_error", f"{error.message}\n{error.fix}")]
    return []
