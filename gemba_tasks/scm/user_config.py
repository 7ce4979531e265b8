"""What git takes from the user, and what stands in where it has nothing."""

import os
from collections.abc import Mapping
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.scm.git import run_git

STAND_IN_NAME, STAND_IN_EMAIL = "Gemba", "gemba@localhost"
STAND_IN_OPTIONS = ("-c", f"user.name={STAND_IN_NAME}", "-c", f"user.email={STAND_IN_EMAIL}")


def users_file(config: Mapping[str, str], key: str, default: str) -> Path:
    """The file that `core.KEY` names, or else `default` in the user's git folder."""
    variables = caller.environment()
    folder = variables.get("XDG_CONFIG_HOME") or "~/.config"
    chosen = config.get(f"core.{key}", f"{folder}/git/{default}")
    return Path(variables.get("HOME", "") + chosen[1:] if chosen.startswith("~/") else chosen)


def identity_of(checkout: Path, role: str) -> tuple[str, str] | None:
    """The name and address that git gives the `author` or `committer`. None if it knows none."""
    answer = run_git(checkout, "var", f"GIT_{role.upper()}_IDENT", ok=None)
    name, _, rest = os.fsdecode(answer.stdout).partition(" <")
    return None if answer.returncode else (name, rest.partition(">")[0])
