"""`gemba init`: a short configuration for the agents that are installed."""

from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.agents.registry import built_in_profiles, is_installed, registry_path
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import project_config_path
from gemba_tasks.ledger.profile import Profile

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
# By the first of these files that the project has: a setup command and a check to suggest.
_SUGGESTIONS = {
    "uv.lock": ("uv sync", "uv run pytest -q"),
    "pnpm-lock.yaml": ("pnpm install", "pnpm test"),
    "package.json": ("npm install", "npm test"),
    "Cargo.toml": ("cargo fetch", "cargo test"),
    "go.mod": ("go mod download", "go test ./..."),
    "pyproject.toml": (
        "python -m venv .venv && .venv/bin/pip install -e . pytest",
        ".venv/bin/pytest -q",
    ),
}


@dataclass(frozen=True)
class Setup:
    agents: list[str]
    written: list[Path]
    kept: list[Path]


def initialise(project: Project) -> Setup:
    """A file that exists is never changed."""
    installed = [profile for profile in built_in_profiles() if is_installed(profile)]
    agents = [profile.name for profile in installed if profile.provider != "shell"]
    files = {project_config_path(project): _settings(project)}
    # With no file, Gemba finds an agent that is installed later.
    if agents or registry_path(project).exists():
        tables = [_table(profile) for profile in installed]
        files[registry_path(project)] = "\n".join([_AGENTS_HEAD, *tables, _ANY_CLI])
    setup = Setup(agents, [], [])
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        try:
            with path.open("x") as file:
                file.write(text)
            setup.written.append(path)
        except FileExistsError:
            setup.kept.append(path)
    return setup


def _table(profile: Profile) -> str:
    limit = f"max_parallel = {profile.max_parallel}\n" if profile.max_parallel else ""
    return f'[[agent]]\nname = "{profile.name}"\nbinary = "{profile.binary}"\n{limit}'


def _settings(project: Project) -> str:
    """The commands are left as comments, since a wrong guess would fail every bead."""
    found = (pair for name, pair in _SUGGESTIONS.items() if (project.root / name).exists())
    setup, check = next(found, ("make setup", "make test"))
    return (
        f'[worktrees]\n# Runs once in each new worktree.\n# setup = "{setup}"\n\n'
        f'[verify]\n# Must pass before a bead closes.\n# command = "{check}"\n'
    )
