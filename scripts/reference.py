"""Write `docs/reference.md` from the code. `make reference` runs this."""

import ast
import dataclasses
import importlib
import inspect
import io
import itertools
import json
import os
import re
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin
from unittest.mock import patch

from cyclopts import App
from pydantic import BaseModel
from rich.console import Console

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.agents.registry import built_in_profiles
from gemba_tasks.cli.main import build_app
from gemba_tasks.cli.table import COMMANDS
from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.sessions.capabilities import VERBS

TEMPLATE = Path(__file__).with_suffix(".template")
PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
_NOISE = re.compile(r':? \[(required|default: (False|""|\(\)))\]')
ABILITIES = {
    "send_turn": "`send`",
    "interrupt": "`interrupt`",
    "respond": "`respond`",
    "read_thread": "`thread`",
    "rollback_files": "`rollback` of its files",
    "rollback_conversation": "`rollback` of its conversation",
    "pause": "`pause`",
    "attach": "`attach`",
}
# Each is a constant under `gemba_tasks`, its unit, and what happens past it.
LIMITS = {
    "A settings or agents file": ("core.files.MAX_CONFIG_BYTES", "MiB", "Refused"),
    "`issues.jsonl`": ("beads.jsonl.MAX_BYTES", "MiB", "Refused"),
    "A new bead's title": ("beads.contract.MAX_TITLE", "characters", "Refused"),
    "A plan": ("beads.outline.MAX_PLAN_BYTES", "MiB", "Refused"),
    "Lists within lists in a plan": ("beads.outline.MAX_NESTING", "", "Refused"),
    "One call of `bd`": ("beads.bd.TIMEOUT_SECONDS", "s", "An error"),
    "A task's prompt": ("work.prompt.MAX_PROMPT_BYTES", "MiB", "Refused"),
    "`{{prompt}}` as an argument": ("agents.invoked.MAX_ARGUMENT_BYTES", "bytes", "Refused"),
    "A turn from `send`": ("agents.controls.MAX_TURN_BYTES", "MiB", "Refused"),
    "Feedback from `revise`": ("work.revision.MAX_TEXT", "characters", "Refused"),
    "One report from an agent": ("sessions.spool.MAX_REPORT_BYTES", "MiB", "Rejected"),
    "A session's open escalations": ("ledger.escalations.MAX_OPEN_FOR_A_SESSION", "", "Dropped"),
    "A session's events": ("ledger.events.MAX_EVENTS_KEPT", "", "The oldest go"),
    "A transcript": ("sessions.transcript.MAX_TRANSCRIPT_BYTES", "MiB", "Rotated once"),
    "An ended session's transcript and events": (
        "work.upkeep.KEPT_DAYS",
        "days",
        "Deleted; its record, turns and evidence stay",
    ),
    "A failed run's environment, kept for Retry": ("service.requests.KEPT_DAYS", "days", "Deleted"),
    "A rollback's nonce": ("ledger.restores.NONCE_SECONDS", "s", "Plan again"),
    "A checkpoint's label": ("checkpoints.capture.MAX_LABEL", "characters", "Refused"),
    "Folders within folders in a checkpoint": (
        "checkpoints.tree_builder.MAX_DEPTH",
        "",
        "Skipped, and listed",
    ),
    "An epic's beads that wait for you": ("epics.cascade.MAX_WAITING", "", "No more are started"),
    "One round of `publish --follow`": (
        "publishing.concerns.MAX_ROUND_BYTES",
        "bytes",
        "The rest waits for the next",
    ),
    "One `git push`": ("scm.remotes.PUSH_SECONDS", "s", "An error"),
    "A wait that a server asks for": ("runs.steps.LONGEST_RETRY_AFTER", "s", "No retry"),
}


def table(headers: str, rows: Iterable[Iterable[str]]) -> str:
    names = headers.split(",")
    lines = [names, ["---"] * len(names), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def commands() -> Iterator[str]:
    app = build_app()
    for heading, names in COMMANDS.items():
        helps = [text for name in names for text in _helps(app, [name])]
        yield f"### {heading}\n\n```text\n" + "\n\n".join(helps) + "\n```"


def _helps(app: App, words: list[str]) -> Iterator[str]:
    command = app.parse_commands(words)[1][-1]
    if below := [name for name in command if not name.startswith("-")]:
        for name in below:
            yield from _helps(app, [*words, name])
        return
    app.help_print(words, console=Console(file=(text := io.StringIO()), width=200))
    usage, *rest = text.getvalue().removesuffix(f"{app.help_epilogue}\n").strip().splitlines()
    told = [_NOISE.sub("", line.strip()) for line in rest if line.strip() and line[-1] != ":"]
    wrapped = [
        textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ") for line in told
    ]
    yield "\n".join([usage.removeprefix("Usage: "), *wrapped])


def _docstrings(model: type) -> dict[str, str]:
    """The string under each attribute of the class."""
    body = ast.parse(inspect.getsource(model)).body[0].body
    return {
        attribute.target.id: " ".join(below.value.value.split())
        for attribute, below in itertools.pairwise(body)
        if isinstance(attribute, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def _shown(default: Any) -> str:
    return "" if default in (None, "", [], {}) else f"`{json.dumps(default, default=str)}`"


def settings(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[list[str]]:
    for name, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if isinstance(default, BaseModel):
            yield from settings(type(default), f"{prefix}{name}.")
        else:
            yield [f"`{prefix}{name}`", _shown(default), _docstrings(model)[name]]


def agents() -> Iterator[list[str]]:
    for field in dataclasses.fields(Profile):
        literal = [
            kind for kind in (field.type, *get_args(field.type)) if get_origin(kind) is Literal
        ]
        choices = ", ".join(f"`{each}`" for kind in literal for each in get_args(kind))
        if field.default is not dataclasses.MISSING:
            default = _shown(field.default)
        else:
            default = "required" if field.default_factory is dataclasses.MISSING else ""
        yield [f"`{field.name}`", default, choices, _docstrings(Profile)[field.name]]


def capabilities() -> str:
    """A column for each shipped agent, as it is before any installed CLI has said otherwise."""
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, GEMBA_HOME=home, SHELL=""):
        shipped = {it.name: provider_named(it.provider).traits(it) for it in built_in_profiles()}
    facts = {
        **{ABILITIES[name]: [name not in it.lacks for it in shipped.values()] for name in VERBS},
        "Turns and errors are observed": [it.observes_turns for it in shipped.values()],
        "Tokens are counted": [it.reports_tokens for it in shipped.values()],
        "It gets the MCP server": [it.mcp for it in shipped.values()],
    }
    rows = [[what, *("yes" if can else "no" for can in row)] for what, row in facts.items()]
    fidelity = ["Fidelity", *(it.fidelity for it in shipped.values())]
    return table(",".join(["", *(f"`{name}`" for name in shipped)]), [fidelity, *rows])


def events() -> Iterator[list[str]]:
    os.environ.update(DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false")
    from gemba_tasks.runs.events import EVENTS

    for name, (when, keys) in EVENTS.items():
        yield [f"`gemba.{name}`", when, ", ".join(f"`{key}`" for key in keys.split())]


def limits() -> Iterator[list[str]]:
    for what, (constant, unit, past) in LIMITS.items():
        module, _, name = constant.rpartition(".")
        value = getattr(importlib.import_module(f"gemba_tasks.{module}"), name)
        yield [what, f"{value >> 20 if unit == 'MiB' else value:,} {unit}".strip(), past]


def page() -> str:
    return TEMPLATE.read_text().format(
        commands="\n\n".join(commands()),
        settings=table("Key,Default,Meaning", settings()),
        agents=table("Key,Default,Choices,Meaning", agents()),
        capabilities=capabilities(),
        events=table("Event,When,Payload", events()),
        limits=table("What,Limit,Past it", limits()),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
