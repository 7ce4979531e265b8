"""Trying an ACP agent as a session starts it. It is given no prompt, so no model is called."""

from collections.abc import Iterator
from pathlib import Path

from gemba_tasks.agents.acp import failures
from gemba_tasks.agents.acp.connection import Agent
from gemba_tasks.agents.acp.provider import agent_launch, learn_abilities
from gemba_tasks.agents.acp.shipped import cli_of
from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.home import state_folder
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.doctor.findings import Finding
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.sandbox.commands import confined_agent
from gemba_tasks.sandbox.enforcement import enforcement_for
from gemba_tasks.sandbox.policy import policy_for


def check_handshake(profile: Profile, project: Project | None) -> Iterator[Finding]:
    """Open a session in an empty folder, and keep what the agent says that it can do."""
    try:
        agent = _start(profile, project)
        try:
            agent.initialize()
            learn_abilities(profile, forks=agent.offers("fork"), resumes=bool(agent.way_to_resume))
            agent.call("session/new", cwd=str(_folder()), mcpServers=[])
        finally:
            agent.close()
    except Refused as error:
        check = "login" if failures.needs_login(error) else "acp"
        fix = cli_of(profile).login if check == "login" else error.fix or failures.CHECK_IT
        yield Finding(check, "problem", failures.message_of(error), fix)
    else:
        yield Finding("acp", "ok", "it opens a session, and asks for no login")


def _start(profile: Profile, project: Project | None) -> Agent:
    """Start it in the project's sandbox, which may hide a login that works outside."""
    variables, settings = caller.environment() | profile.env, load_settings(project)
    launch = agent_launch(profile, variables, confined=True)
    argv = launch.argv
    if project and (program := enforcement_for(profile, settings).program):
        place = (_folder(), state_folder("handshake", "tmp"))
        policy = policy_for(project, settings, *place, program=program, profile=profile)
        policy = policy.writing(*launch.writes).reading(*launch.reads)
        command = confined_agent(policy, argv, variables)
        argv, variables = command.argv, command.variables
    return Agent(profile.name, argv, cwd=_folder(), env=variables)


def _folder() -> Path:
    return state_folder("handshake", "work").resolve()
