"""Answering `bd` and `gemba beads` for a confined agent, which cannot open the tracker itself.

A request is a report on the channel `beads`: its id, the program's name and the arguments. They
are untrusted, so they are parsed here and never handed to `bd`.
"""

import argparse
import json
import re
from contextlib import suppress
from typing import NoReturn

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead, read_priority
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, Refused, UsageError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions.spool import Report

_USAGE = """\
In the sandbox, bd and gemba beads can read and file beads:
  list [--status S] | ready | blocked | search TEXT | show ID... | comments ID
  create TITLE [-d TEXT] [-t TYPE] [-p 0-4] [-l LABEL] [--parent ID] [--blocked-by ID]
Gemba claims and closes your bead itself. When it is finished:  gemba-state bead-done"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError("usage", f"{message}.", _USAGE)


def answer(session: Session, report: Report) -> None:
    """Carry out a request at most once, and leave the reply in the session's kit."""
    words = ["", ""]
    with suppress(ValueError):
        words = report.body().decode(errors="replace").split("\0")[:-1] or words
    report.path.unlink(missing_ok=True)
    if len(words) < 2 or not re.fullmatch("[0-9a-f]{16}", words[0]):
        return
    request, program, *arguments = words
    try:
        with caller.acting_for(session.caller_environment() or caller.environment()):
            reply = f"0\n{_carry_out(session, program, arguments)}\n"
    except GembaError as error:
        reply = f"{error.exit_status}\n{program}: {error.message}\n{error.fix}\n"
    (session.kit / "replies").mkdir(exist_ok=True)
    write_atomically(session.kit / "replies" / request, reply.encode(errors="replace"), mode=0o644)


def _carry_out(session: Session, program: str, arguments: list[str]) -> str:
    if {"--help", "-h"} & {*arguments}:
        return _USAGE
    asked, unknown = _parser().parse_known_intermixed_args(arguments)
    verb, *words = [*asked.words[program == "gemba" :]] or [""]
    if verb in ("update", "close") and words[:1] == [session.bead] and not asked.description:
        return f"Nothing was changed. {_USAGE.splitlines()[-1]}"
    if unknown:
        raise UsageError("usage", f"{unknown[0]} is not available here.", _USAGE)
    if verb in ("create", "new", "add"):
        bead = _file(session, asked.title or " ".join(words), asked)
        if asked.json:
            return json.dumps(bead.as_json(), indent=2)
        return bead.id if asked.silent else f"Added {bead.id}: {bead.title}"
    graph = open_store(session.project).load()
    beads = _select(graph, verb, words, asked)[: asked.limit or None]
    if asked.json:
        single = program == "gemba" and verb == "show"
        return json.dumps(beads[0].as_json() if single else [b.as_json() for b in beads], indent=2)
    if verb in ("show", "comments"):
        return "\n\n".join(_in_full(graph, bead) for bead in beads)
    return "\n".join(map(_in_a_line, beads)) or "No bead matches."


def _parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    option = parser.add_argument
    option("words", nargs="*")
    for switch in ("--json", "--silent", "--all", "--quiet", "--sandbox"):
        option(switch, action="store_true")
    option("--title")
    option("--description", "-d", default="")
    option("--type", "-t")
    option("--priority", "-p", default="2")
    option("--parent")
    option("--status", "-s")
    option("--limit", "-n", type=int, default=0)
    option("--deps", "--blocked-by", "--after", action="append", default=[])
    option("--labels", "--label", "-l", action="append", default=[])
    return parser


def _select(graph: Graph, verb: str, words: list[str], asked: argparse.Namespace) -> list[Bead]:
    if verb in ("show", "comments") and words and words[0] != "add":
        return [graph.get(each) for each in words]
    if verb not in ("list", "ready", "blocked", "search"):
        raise UsageError(
            "usage", f'"{" ".join([verb, *words[:1]])}" is not available here.', _USAGE
        )
    beads = graph.children(graph.get(asked.parent).id) if asked.parent else graph.beads.values()
    text = " ".join(words).casefold()
    return [
        bead
        for bead in sorted(beads, key=lambda bead: (not bead.is_active, bead.priority))
        if asked.status in (None, bead.status)
        and asked.type in (None, bead.issue_type)
        and {*_split(asked.labels)} <= {*bead.labels}
        and text in f"{bead.title}\n{bead.description}".casefold()
        and (verb != "ready" or graph.is_ready(bead))
        and (verb != "blocked" or bead.id in graph.blocked)
    ]


def _file(session: Session, title: str, asked: argparse.Namespace) -> Bead:
    """Add a bead, linked to the one that the agent works on."""
    if session.role == "planner":
        fix = "Put it in the plan, and hand that in with gemba-plan."
        raise Refused("unavailable", "a planner files no beads.", fix)
    if session.ticket:
        raise Refused(
            "beads_elsewhere",
            "this epic's beads are kept on another host.",
            "Tell the operator instead:  gemba-ask --kind question --text TEXT",
        )
    try:
        priority = read_priority(asked.priority)
    except ValueError as error:
        raise UsageError("usage", f"{error}.", _USAGE) from error
    edges = [each for each in _split(asked.deps) if not each.startswith("discovered-from:")]
    return open_store(session.project).add(
        title,
        description=asked.description,
        issue_type=asked.type or "task",
        priority=priority,
        parent=asked.parent,
        blockers=[each.removeprefix("blocks:") for each in edges],
        labels=_split(asked.labels),
        origin=session.bead,
    )


def _split(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _in_a_line(bead: Bead) -> str:
    return f"{bead.id}  P{bead.priority}  {bead.issue_type}  {bead.status}  {bead.title}"


def _in_full(graph: Graph, bead: Bead) -> str:
    comments = bead.fields.get("comments")
    parts = {
        "Description": bead.description,
        "Design": bead.design,
        "Acceptance criteria": bead.acceptance_criteria,
        "Notes": bead.notes,
        "Labels": ", ".join(bead.labels),
        "Parent": "\n".join(map(_in_a_line, graph.parents(bead.id))),
        "Blockers": "\n".join(map(_in_a_line, graph.blockers(bead.id))),
        "Children": "\n".join(map(_in_a_line, graph.children(bead.id))),
        "Comments": json.dumps(comments, ensure_ascii=False, indent=2) if comments else "",
    }
    return "\n\n".join([_in_a_line(bead), *(f"{name}:\n{t}" for name, t in parts.items() if t)])
