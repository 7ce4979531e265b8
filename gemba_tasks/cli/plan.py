"""Filing a plan as an epic."""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from gemba_tasks.beads.outline import MAX_PLAN_BYTES, decode_plan, read_outline
from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line, printable
from gemba_tasks.epics.graph_text import draw_graph
from gemba_tasks.epics.plan_beads import Changes, file_plan
from gemba_tasks.ledger.trusted_beads import trusted_graph

_STDIN = "stdin"


@dataclass(frozen=True)
class _Document:
    text: str
    name: str
    """What messages call it."""
    source: str
    """Where it came from, as its epic remembers that."""
    title: str = ""


def plan(
    source: Annotated[str, Parameter(name="FILE")],
    /,
    *,
    agent: Annotated[str | None, Parameter(alias="-a")] = None,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    new: bool = False,
    trust: bool = False,
) -> None:
    """Turn a plan in Markdown, or a GitHub issue, into an epic.

    Args:
        source: A Markdown file, - for stdin, or the address of an issue.
        agent: Have this agent read the repository and draft the beads. It cannot write.
        yes: File the beads without asking.
        new: Make a new epic, even if this plan has been filed before.
        trust: Let Claude Code trust this repository, instead of being asked.
    """
    project = context.project()
    document, how = _read(project, source), "To file it, run this again with --yes."
    if agent:
        document = _drafted(project, document, agent, trust=trust)
        how = f"The draft is kept, and you may edit it:  {document.name}\n{how}"
    graph = trusted_graph(project)
    outline = read_outline(document.text, document.name, graph.beads, document.title)

    def agree(changes: Changes) -> None:
        if not context.options.json:
            marks = {} if changes.is_new else changes.marks
            output.show(None, draw_graph(changes.result, marks) + "\n")
        if yes or not changes.beads:
            return
        if not output.interactive():
            message = f"nothing was filed, as there is no terminal to ask at: {_summary(changes)}."
            raise Refused("not_confirmed", message, how)
        if not output.agrees(f"File {_summary(changes)}?"):
            raise Refused("not_confirmed", "nothing was filed.", how if agent else "")

    filed = file_plan(project, graph, outline, document.source, agree, new=new)
    said = f"Filed {_summary(filed)}." if filed.beads else f"Nothing is new for {filed.epic}."
    if filed.unfinished:
        said += f"\nStart it:  gemba dispatch {filed.epic}"
    else:
        said += " All its beads are closed. To do it all again, add --new."
    output.show({"epic": filed.epic, "beads": filed.ids}, said)


def _summary(changes: Changes) -> str:
    if changes.is_new:
        return f"{count(len(changes.ids), 'bead')} in the new epic {changes.epic}"
    marks = Counter(changes.marks[each] for each in changes.beads if each != changes.epic)
    parts = [f"{number:,} {mark}" for mark, number in marks.items()]
    return f"changes to {changes.epic}" + (f" ({', '.join(parts)})" if parts else "")


def _read(project: Project, source: str) -> _Document:
    if source == "-":
        text = decode_plan(sys.stdin.buffer.read(MAX_PLAN_BYTES + 1), _STDIN)
        return _Document(text, _STDIN, _STDIN)
    if "://" in source:
        from gemba_tasks.core.settings import load_settings
        from gemba_tasks.publishing.forges.registry import read_issue

        issue = read_issue(source, load_settings(project))
        return _Document(issue.body, issue.url, issue.url, issue.title)
    path = context.folder() / Path(source).expanduser()
    try:
        with path.open("rb") as file:
            text = decode_plan(file.read(MAX_PLAN_BYTES + 1), source)
    except OSError as error:
        fix = "Give a Markdown file, - for stdin, or the address of an issue.\n"
        fix += 'For one task:  gemba run "TEXT"'
        raise Refused(
            "no_plan", f"cannot read {one_line(source)}: {error.strerror}.", fix
        ) from None
    # The tracker may be committed, so it gets no path from outside the project.
    inside = (path := path.resolve()).is_relative_to(project.root)
    return _Document(text, source, str(path.relative_to(project.root)) if inside else path.name)


def _drafted(project: Project, request: _Document, agent: str, *, trust: bool) -> _Document:
    """Return the agent's draft for the request: the one that is kept, or else a new one."""
    from gemba_tasks.agents.registry import choose_profile
    from gemba_tasks.cli.dispatch import ask_for_trust, narrator
    from gemba_tasks.service.calls import start_flow
    from gemba_tasks.work.planner import draft_path, planner_of

    text = printable(f"{request.title}\n\n{request.text}").strip()
    if not text:
        raise Refused("bad_plan", f"{request.name} is empty.", "Say in it what is to be done.")
    agent = choose_profile(project, agent).name
    draft = draft_path(project, text, agent)
    if draft.exists():
        output.note(f"{agent} has drafted this before. For a new draft, delete {draft}")
    else:
        ask_for_trust(project, agent, trust=trust)
        asked = draft.with_suffix(".request.md")
        asked.parent.mkdir(exist_ok=True)
        write_atomically(asked, text.encode())
        parameters = {"project": project.root, "request": asked, "agent": agent}
        call = start_flow("plan", parameters | {"source": request.source})
        if not isinstance(started := call.wait(lambda: planner_of(project, draft)), dict):
            output.note(
                f"{agent} is drafting the plan, in session {started.id}."
                " If you leave, run this again to get it."
            )
            call.wait(narrator(started))
        output.note(f"The draft is in {draft}")
    return _Document(decode_plan(draft.read_bytes(), str(draft)), str(draft), request.source)
