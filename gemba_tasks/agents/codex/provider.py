"""Codex, Managed: Gemba's driver runs in the pane, and takes commands from the inbox."""

import json
import os
import sys
import sysconfig
from pathlib import Path

from gemba_tasks.agents.codex.asks import NAME
from gemba_tasks.agents.codex.options import DRIVER, parse_options
from gemba_tasks.agents.codex.sandbox import translated
from gemba_tasks.agents.driver import inbox
from gemba_tasks.agents.driver.provider import NO_CONTAINER, Managed, managed_traits
from gemba_tasks.agents.invoked import split_path
from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.environment import inherited_variables
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox.commands import opening_ports
from gemba_tasks.sandbox.enforcement import agent_policy
from gemba_tasks.sandbox.policy import Policy
from gemba_tasks.sandbox.variables import adapted


class Codex(Managed):
    def name(self, session: Session) -> str:
        return NAME

    def traits(self, profile: Profile) -> Traits:
        limitations = ["Codex does not always report a command that its sandbox blocks."]
        return managed_traits(profile, limitations, {}, reports_tokens=True)

    def program(self, profile: Profile) -> str:
        if profile.container:
            raise Refused(
                "driver_in_container",
                f'"{profile.name}" {NO_CONTAINER}.',
                "Remove [agent.container], to use Codex's own sandbox.\n"
                'Or run it as an Invoked agent:  binary = "codex", args = ["exec", '
                '"--sandbox", "danger-full-access", "{{prompt}}"]',
            )
        return parse_options(_arguments(profile), helpful=False).codex

    def launch(self, session: Session, prompt: str) -> Launch:
        inbox.clear(session.inbox)
        # This installation's own driver, which need not be on the caller's PATH.
        script = Path(sysconfig.get_path("scripts"), DRIVER)
        driver = [str(script)] if script.exists() else ["-m", f"{__package__}.driver"]
        arguments, env = _arguments(session.profile), {}
        if policy := agent_policy(session):
            options = parse_options(arguments)
            if options.sandbox == "read-only":
                policy = policy.read_only().writing(session.spool)
            variables = _command_variables(session, policy)
            env["PATH"], variables["PATH"] = split_path(session)
            settings = session.kit / "codex-sandbox.json"
            write_atomically(settings, json.dumps(translated(policy, options, variables)).encode())
            arguments.append(f"--policy={settings}")
        argv = [sys.executable, "-I", *driver, *arguments]
        return Launch(argv, env, own_sandbox=True, writes=(session.inbox,))


def _command_variables(session: Session, policy: Policy) -> dict[str, str]:
    """Name what commands need one by one, since the user's settings may let them inherit none."""
    given = inherited_variables(session) | session.profile.env
    variables = {
        name: value
        for name, value in adapted(policy, given).items()
        if value != given.get(name) or name.startswith("GIT_CONFIG_")
    }
    if ports := opening_ports(policy):
        # bash and zsh each read one file before a command. Only the outermost shell need do so.
        first = session.kit / ".zshenv"
        write_atomically(first, os.fsencode(f"unset BASH_ENV ZDOTDIR\n{ports}"))
        variables |= {"BASH_ENV": str(first), "ZDOTDIR": str(session.kit)}
    return variables


def _arguments(profile: Profile) -> list[str]:
    """The driver's arguments. A profile may name Codex itself as its binary."""
    codex = [] if Path(profile.binary).name == DRIVER else [f"--codex={profile.binary}"]
    model = [f"--model={profile.model}"] if profile.model else []
    return [*codex, *model, *profile.args]
