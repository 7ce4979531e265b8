"""Runs that are started from a form in the Prefect UI: what was typed, and advice in its words."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gemba_tasks.beads.model import Bead
from gemba_tasks.core.errors import GembaError, Refused, UsageError
from gemba_tasks.core.project import known_projects
from gemba_tasks.core.text import one_line
from gemba_tasks.scm.layout import find_project
from gemba_tasks.service.requests import FROM_ANOTHER_HOST, Request

# The flags that are not named like their field.
_FIELDS = {"--project": "whole_project", "--path": "paths", "-C": "worktree"}
# In a fix, a command begins its line or follows two spaces.
_COMMAND_OR_FLAG = re.compile(
    r"(?m)(?:^|(?<=  ))(?P<command>(?:gemba|git|gh|bd|docker)(?: \S+)+)"
    r"|(?<!\S)(?:--[a-z][a-z-]*|-C\b)"
)


def is_from_form(key: str | None, fields: Collection[str]) -> bool:
    """Tell by its idempotency key whether a run in a project was asked for by no command."""
    return "project" in fields and not (Request.find(key) or str(key).startswith(FROM_ANOTHER_HOST))


def trimmed(typed: Mapping[str, Any], required: Collection[str]) -> dict[str, Any]:
    """Drop the space around each value, and the optional fields that are left blank."""
    values = {name: _trim(value) for name, value in typed.items()}
    return {name: value for name, value in values.items() if value != "" or name in required}


def _trim(value: Any) -> Any:
    if isinstance(value, list):
        return [each for each in map(_trim, value) if each != ""]
    if isinstance(value, str) and not (os.path.isabs(value) and os.path.exists(value)):
        return value.strip()
    return value


def require_paths(fields: Mapping[str, Any]) -> None:
    """Refuse a path that would be read from the service's folder, and a project that is none."""
    for name, path in fields.items():
        if not isinstance(path, Path):
            continue
        fix = f"Set `{name}` to a path that begins with /."
        if name == "project":
            roots = [each.root for each in known_projects() if each.root.is_dir()]
            named = [root for root in roots if root.name == path.name.strip()]
            example = next(iter(named or roots), "/home/me/app")
            fix = f"Set `project` to the absolute path of a repository, such as {example}"
        given = f'`{name}` is "{one_line(str(path), 300)}"'
        if not os.path.isabs(os.path.expanduser(path)):
            raise Refused("relative_path", f"{given}, which is not an absolute path.", fix)
        if name == "project":
            try:
                find_project(path)
            except Refused as error:
                raise Refused(error.code, f"{given}, which is in no git checkout.", fix) from error


def for_form(
    error: GembaError, flow: str, fields: Collection[str], bead: Bead | None
) -> GembaError:
    """Word an error for someone who has the flow's form before them. `bead` is the one it names."""
    if bead and bead.is_container and error.code in ("bead_not_for_agents", "unknown_session"):
        fix = f"Name one of its beads, or run cascade with `epic_id` set to {bead.id}."
        return Refused(error.code, f"{bead.id} is an epic, and this form asks for one bead.", fix)
    if bead and not bead.is_container and error.code == "epic_empty":
        fix = f"Name an epic, or run dispatch with `bead_id` set to {bead.id}."
        return Refused(error.code, f"{bead.id} is one bead, and this form asks for an epic.", fix)
    # Any other message may quote what a program printed, which stays as it is.
    is_ours = isinstance(error, UsageError)
    message = in_form_words(error.message, flow, fields) if is_ours else error.message
    return GembaError(error.code, message, in_form_words(error.fix, flow, fields))


def in_form_words(advice: str, flow: str, fields: Collection[str]) -> str:
    """Put the form's fields in place of flags, and of the command that starts this flow."""

    def reword(found: re.Match[str]) -> str:
        if found["command"]:
            return _as_run(found[0], flow, fields) or found[0]
        return f"`{_field(found[0])}`" if _field(found[0]) in fields else found[0]

    return _COMMAND_OR_FLAG.sub(reword, advice)


def _as_run(command: str, flow: str, fields: Collection[str]) -> str | None:
    """Say how to fill in the form for this command. None if the form cannot do what it does."""
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    name = "target" if "target" in fields else "bead_id"
    values: dict[str, list[str]] = {}
    for word in words[2:]:
        if word.startswith("-"):
            values[name := _field(word)] = []
        else:
            values.setdefault(name, []).append(word)
    if words[:2] != ["gemba", flow] or not values or not values.keys() <= {*fields}:
        return None
    settings = (
        f"`{name}` set to {' '.join(value)}" if value else f"`{name}` switched on"
        for name, value in values.items()
    )
    return f"run {flow} with {' and '.join(settings)}"


def _field(flag: str) -> str:
    return _FIELDS.get(flag, flag.removeprefix("--").replace("-", "_"))
