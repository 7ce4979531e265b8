"""The variables that a session's agent and commands are given.

They inherit the user's, less whatever leads to the user's checkout or active environment: with
an editable install there, a check would test the wrong files.
"""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from gemba_tasks.backends.ports import ports_of
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox.variables import with_git_settings
from gemba_tasks.scm.layout import common_folder

OWN_PROGRAM_FOLDERS = (".venv/bin", "node_modules/.bin")

_ENVIRONMENT_ROOT = re.compile(r"VIRTUAL_ENV|CONDA_PREFIX(_\d+)?")
# Set by activating an environment, or by `uv run`, `poetry run` and `npm run`; or one place for
# what every checkout installs or builds.
_ACTIVATION = re.compile(
    r"VIRTUAL_ENV.*|_OLD_VIRTUAL_.*|PYTHONHOME|__PYVENV_LAUNCHER__|(POETRY|PIPENV)_ACTIVE"
    r"|CONDA_(PREFIX.*|DEFAULT_ENV|SHLVL|PROMPT_MODIFIER)|UV_PROJECT_ENVIRONMENT|CARGO_TARGET_DIR"
    r"|npm_(package_.*|lifecycle_.*|config_local_prefix)"
)
# These say where the user's settings are, wherever that is.
_SETTINGS = re.compile(r"HOME|(GEMBA|GIT|XDG|CLAUDE|CODEX|OPENCODE)_.*|.*_(CERTS?|CA)(_.*)?")
# Python programs that serve a project from outside its environment.
_PYTHON_TOOLS = ("gemba", "poetry", "pdm", "hatch", "pipenv", "conda", "mamba")
_PYTHON = re.compile(r"(python|pypy)[\d.]*[tw]?")


def mcp_command(session: Session) -> Path:
    """The `gemba` MCP server. It needs Python, so a container has none."""
    return session.kit / "bin" / "gemba-mcp"


def hook_settings(session: Session) -> Path:
    """Return the file that names the hooks, where `core.hooksPath` misses in a worktree."""
    return session.kit / "hooks.gitconfig"


def session_variables(session: Session) -> dict[str, str]:
    variables = {
        "GEMBA_SESSION_ID": session.id,
        "GEMBA_AGENT_TYPE": session.agent,
        "GEMBA_BEAD_ID": session.bead,
        "GEMBA_INTERACTION_MODE": session.profile.interaction_mode,
        "GEMBA_STATE_COMMAND": str(session.kit / "bin" / "gemba-state"),
        "GEMBA_PROMPT_FILE": str(session.prompt_file),
        "GEMBA_SPOOL": str(session.spool),
        "GEMBA_INBOX": str(session.inbox),
    }
    if not session.profile.container:
        variables |= {"GEMBA_MCP_COMMAND": str(mcp_command(session)), "GEMBA_HOME": str(home())}
    port = str(ports_of(session)[0])
    return {"PORT": port} | session.profile.env | variables | {"GEMBA_PORT": port}


def inherited_variables(session: Session) -> dict[str, str]:
    """Return the variables of the command that dispatched it, aimed at `session.worktree`."""
    variables = session.caller_environment()
    if hook_settings(session).exists():
        in_worktrees = f"includeIf.gitdir:{glob.escape(str(common_folder(session.project)))}/.path"
        variables = with_git_settings(variables, {in_worktrees: str(hook_settings(session))})
    return worktree_variables(
        variables,
        checkout=session.project.root,
        worktree=session.worktree,
        links=session.kit / "tools",
        agent=session.profile.binary,
    )


def worktree_variables(
    variables: Mapping[str, str],
    *,
    checkout: Path,
    worktree: Path,
    links: Path,
    agent: str | None = None,
) -> dict[str, str]:
    """Aim the user's variables at a worktree.

    A path into `checkout` becomes the same path in `worktree`, and one into a virtualenv or conda
    environment is dropped. Programs that merely live in such an environment, such as `node`, `uv`
    or the `agent`, are linked into the folder `links`, which is on the new `PATH`.
    """
    path = variables.get("PATH", os.defpath)
    environments = _environments(variables, path)
    # If the checkout is the home folder, the user's tools are in it too.
    holds_home = _is_in(variables.get("HOME", ""), [checkout])

    def aimed(value: str) -> Iterator[str]:
        for entry in value.split(os.pathsep):
            if _is_in(entry, environments):
                continue
            if _is_in(entry, [checkout]) and not holds_home:
                entry = str(worktree / _real(entry).relative_to(checkout))
            yield entry

    kept = {}
    for name, value in (dict(variables) | {"PATH": path}).items():
        if _SETTINGS.fullmatch(name):
            kept[name] = value
        elif not _ACTIVATION.fullmatch(name) and (entries := list(aimed(value))):
            kept[name] = os.pathsep.join(entries)
    _link_tools(path, environments, links, [*_PYTHON_TOOLS, *([agent] if agent else [])])
    first = [*(worktree / folder for folder in OWN_PROGRAM_FOLDERS), links]
    folders = [*map(str, first), *kept.get("PATH", os.defpath).split(os.pathsep)]
    return kept | {"PATH": os.pathsep.join(dict.fromkeys(filter(None, folders)))}


def path_outside(worktree: Path, path: str) -> str:
    """Return `path` less the folders that an agent can write, for a program that is unconfined."""
    folders = path.split(os.pathsep)
    outside = (each for each in folders if not Path(each).is_relative_to(worktree))
    return os.pathsep.join(filter(os.path.isabs, outside))


def _environments(variables: Mapping[str, str], path: str) -> list[Path]:
    """Find the Python environments that are active, or on the `PATH`."""
    named = [value for name, value in variables.items() if _ENVIRONMENT_ROOT.fullmatch(name)]
    above_bin = [each[:-4] for each in path.split(os.pathsep) if each.endswith("/bin")]
    marks = ("pyvenv.cfg", "conda-meta")
    roots = [_real(root) for root in [*named, *above_bin] if os.path.isabs(root)]
    return [root for root in roots if any(os.path.exists(root / mark) for mark in marks)]


def _link_tools(path: str, environments: list[Path], links: Path, wanted: list[str]) -> None:
    """Link each program that `path` finds in an environment, unless it would import from there."""
    links.mkdir(parents=True, exist_ok=True)
    for root in dict.fromkeys(environments):
        for program in (root / "bin").glob("*"):
            found = shutil.which(program.name, path=path)
            if not found or _real(os.path.dirname(found)) != _real(program.parent):
                continue
            if _PYTHON.fullmatch(program.name):
                # A virtualenv's Python is a link to one of the same version without its packages.
                if not _real(program).is_relative_to(root):
                    _write_shim(links / program.name, _real(program))
            elif program.name in wanted or not _is_python_script(program):
                with suppress(FileExistsError):
                    (links / program.name).symlink_to(program)


def _write_shim(path: Path, python: Path) -> None:
    """Stand in for a Python. A virtualenv that a link had made would die with the link."""
    if not path.exists():
        script = f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n'
        write_atomically(path, os.fsencode(script), mode=0o700)


def _is_python_script(program: Path) -> bool:
    try:
        with program.open("rb") as file:
            start = file.read(1024)
    except OSError:
        return False
    # Where the path is long or has spaces, pip names Python on the second line.
    return start.startswith(b"#!") and b"python" in b"".join(start.splitlines()[:2])


def _is_in(entry: str, folders: Iterable[Path]) -> bool:
    return os.path.isabs(entry) and any(map(_real(entry).is_relative_to, folders))


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
