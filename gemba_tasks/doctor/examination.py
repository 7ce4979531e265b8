"""Running every check, side by side. One that breaks is a finding, and stops no other."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from gemba_tasks.agents.registry import (
    built_in_profiles,
    choose_profile,
    is_installed,
    load_profiles,
    registry_path,
)
from gemba_tasks.core.errors import Refused, explain
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.doctor import agents, machine, project_checks, versions
from gemba_tasks.doctor.findings import Finding, failed
from gemba_tasks.worktrees.location import open_project

Check = tuple[str, Callable[[], Iterable[Finding]]]
_OF_A_PROJECT = {
    "beads": project_checks.check_beads,
    "checkout": project_checks.check_checkout,
    "worktree": project_checks.check_worktrees,
    "bridge": project_checks.check_sessions,
    "checkpoints": project_checks.check_checkpoints,
    "nightly": project_checks.check_nightly,
}


def examine(folder: Path) -> list[Finding]:
    project, outside = None, []
    try:
        project = open_project(folder)
    except Refused as error:
        if error.code == "no_such_folder":
            raise
        message = "not in a git checkout, so only the machine was checked."
        outside = [Finding("project", "none", message, "Name one:  gemba -C PATH doctor")]
    checks: list[Check] = [
        ("git", machine.check_git),
        ("tmux", machine.check_tmux),
        *(("version", partial(versions.check_version, program)) for program in versions.TESTED),
        ("settings", partial(_check_settings, project)),
        *_agent_checks(project),
        ("mcp", agents.check_mcp),
        ("service", machine.check_service),
        ("notify", machine.check_notifications),
        ("sleep", machine.check_sleep),
        *((name, partial(check, project)) for name, check in _OF_A_PROJECT.items() if project),
    ]
    with ThreadPoolExecutor(8) as pool:
        found = [finding for findings in pool.map(_run, checks) for finding in findings]
    return [*found, *outside]


def _run(check: Check) -> list[Finding]:
    name, findings = check
    try:
        return list(findings())
    except Exception as error:
        return [failed(name, explain(error))]


def _check_settings(project: Project | None) -> Iterator[Finding]:
    chosen = load_settings(project).dispatch.agent
    if project and chosen:
        choose_profile(project, chosen)
    yield Finding("settings", "ok", "valid")


def _agent_checks(project: Project | None) -> Iterator[Check]:
    try:
        profiles = load_profiles(project) if project else built_in_profiles()
    except Refused as error:
        yield "agent", partial(list, [failed("agent", error)])
        return
    listed = bool(project and registry_path(project).exists())
    installed = [it for it in profiles if it.provider != "shell" and is_installed(it)]
    usual = installed[0].name if installed else None
    with suppress(Refused):  # Wrong settings have a line of their own.
        usual = (load_settings(project).dispatch.agent or usual or "").lower()
    for profile in profiles:
        wanted = listed or profile.name == usual
        yield "agent", partial(agents.check_agent, profile, wanted, project)
    if not listed and not installed:
        missing = Finding("agent", "problem", "no coding agent is installed.", agents.INSTALL)
        yield "agent", partial(list, [missing])
    if not any(profile.container for profile in profiles):
        yield "docker", partial(list, [Finding("docker", "none", "no agent runs in a container")])
