"""`gemba init`: a short configuration for the installed agents and the project's toolchains."""

import json
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.agents.registry import built_in_profiles, is_installed, registry_path
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import project_config_path
from gemba_tasks.doctor.toolchains import Toolchain, find_toolchains
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.scm.git import git
from gemba_tasks.worktrees.setup import setup_inputs

_AGENTS_HEAD = """\
# The first installed agent is the default. See what each can do:  gemba agents
"""
_ANY_CLI = """\
# Any other program:
# [[agent]]
# name = "aider"
# binary = "aider"
# args = ["--message-file", "{{prompt_file}}"]
"""


@dataclass(frozen=True)
class Setup:
    agents: list[str]
    toolchains: list[str]
    written: list[Path]
    kept: list[Path]


def initialise(project: Project) -> Setup:
    """Write the files that the project lacks. One that exists is never changed."""
    installed = [profile for profile in built_in_profiles() if is_installed(profile)]
    agents = [profile.name for profile in installed if profile.provider != "shell"]
    toolchains = find_toolchains(project.root, _listed(project, "--cached"))
    files = {project_config_path(project): _settings(toolchains)}
    # With no file, Gemba finds an agent that is installed later.
    if agents or registry_path(project).exists():
        tables = [_table(profile) for profile in installed]
        files[registry_path(project)] = "\n".join([_AGENTS_HEAD, *tables, _ANY_CLI])
    setup = Setup(agents, [each.name for each in toolchains], [], [])
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        try:
            with path.open("x") as file:
                file.write(text)
            setup.written.append(path)
        except FileExistsError:
            setup.kept.append(path)
    return setup


def files_to_commit(project: Project, setup_command: str) -> list[str]:
    """List Gemba's files and the setup's inputs that are new or changed in the main checkout."""
    loose = _listed(project, "--others", "--modified", "--exclude-standard", "--directory")
    own = _listed(project, "--others", "--modified", "--exclude-standard", "--", ".gemba")
    return sorted({*own, *setup_inputs(setup_command, loose)})


def _listed(project: Project, *options: str) -> list[str]:
    return git(project.root, "ls-files", "-z", *options).split("\0")[:-1]


def _table(profile: Profile) -> str:
    limit = f"max_parallel = {profile.max_parallel}\n" if profile.max_parallel else ""
    provider = 'provider = "acp"\n' if profile.provider == "acp" else ""
    return f'[[agent]]\nname = "{profile.name}"\nbinary = "{profile.binary}"\n{provider}{limit}'


def _settings(toolchains: list[Toolchain]) -> str:
    def line(key: str, commands: list[str | None], example: str) -> str:
        joined = " && ".join(filter(None, commands))
        return f"{key} = {json.dumps(joined)}" if joined else f'# {key} = "{example}"'

    setup = line("setup", [each.setup for each in toolchains], "make setup")
    check = line("command", [each.check for each in toolchains], "make test")
    return (
        f"[worktrees]\n# Readies each worktree. It runs again if a lock file changes.\n{setup}\n"
        f"\n[verify]\n# Must pass before a bead closes.\n{check}\n"
    )
