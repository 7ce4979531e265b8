from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, Parameter

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead, read_priority
from gemba_tasks.beads.stores import open_store
from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import UsageError

app = App(name="beads", help="List, show and add beads.")

_NO_BEADS = 'No beads yet. Add one:  gemba beads add "TITLE"'


@app.command(name="list")
def list_beads(*, status: str | None = None) -> None:
    """List every bead, unfinished ones first.

    Parameters
    ----------
    status
        Only beads with this status, such as open, in_progress or closed.
    """
    graph = _load()
    wanted = status and status.lower().replace("-", "_")
    beads = [bead for bead in graph.beads.values() if wanted in (None, bead.status)]
    beads.sort(key=lambda bead: (not bead.is_active, bead.priority))
    _show_all(graph, beads, f"No bead is {status}.")


@app.command
def ready() -> None:
    """List the open beads that wait for nothing, highest priority first."""
    graph = _load()
    _show_all(graph, graph.ready(), "Nothing is ready. See what waits:  gemba beads list")


@app.command
def show(bead_id: Annotated[str, Parameter(name="ID")], /) -> None:
    """Show one bead, with its blockers, children and comments."""
    graph = _load()
    bead = graph.get(bead_id)
    output.show(bead.as_json(), lambda: _describe(graph, bead))


@app.command
def add(
    title: str,
    /,
    *,
    description: Annotated[str, Parameter(alias="-d", allow_leading_hyphen=True)] = "",
    issue_type: Annotated[str, Parameter(name=["--type", "-t"])] = "task",
    priority: Annotated[str, Parameter(alias="-p")] = "2",
    parent: str | None = None,
    blockers: Annotated[tuple[str, ...], Parameter(name=["--blocked-by", "--after"])] = (),
    labels: Annotated[tuple[str, ...], Parameter(name=["--label", "--labels", "-l"])] = (),
    silent: bool = False,
) -> None:
    """Add a bead. In a project with none, this starts .beads/issues.jsonl.

    Parameters
    ----------
    title
        What is to be done, in one line.
    description
        The details that an agent needs.
    issue_type
        task, bug, feature, chore, epic, milestone or decision.
    priority
        0 (highest) to 4.
    parent
        The epic that the bead belongs to.
    blockers
        A bead that must close first. Repeat it, or use commas.
    labels
        A label; agent:NAME chooses the agent. Repeat it, or use commas.
    silent
        Print only its id, for a script.
    """
    try:
        rank = read_priority(priority)
    except ValueError as error:
        raise UsageError("usage", f"{error}.", "For example:  --priority 1") from error
    bead = open_store(context.project()).add(
        title,
        description=description,
        issue_type=issue_type,
        priority=rank,
        parent=parent,
        blockers=_split(blockers),
        labels=_split(labels),
    )
    output.show(bead.as_json(), bead.id if silent else f"Added {bead.id}: {bead.title}")


def _load() -> Graph:
    return open_store(context.project()).load()


def _split(values: Sequence[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _status(graph: Graph, bead: Bead) -> str:
    return "blocked" if bead.status == "open" and bead.id in graph.blocked else bead.status


def _show_all(graph: Graph, beads: list[Bead], if_none: str) -> None:
    def text() -> str:
        if not beads:
            return if_none if graph.beads else _NO_BEADS
        rows = ((b.id, f"P{b.priority}", b.issue_type, _status(graph, b), b.title) for b in beads)
        return output.table(("id", "priority", "type", "status", "title"), rows)

    output.show([bead.as_json() for bead in beads], text)


def _describe(graph: Graph, bead: Bead) -> str:
    def listed(beads: list[Bead]) -> str:
        return "\n".join(f"{each.id} ({_status(graph, each)})  {each.title}" for each in beads)

    comments = bead.fields.get("comments")
    return output.facts(
        {
            "Bead": f"{bead.id}  {bead.title}",
            "Status": _status(graph, bead),
            "Type": bead.issue_type,
            "Priority": f"P{bead.priority}",
            "Assignee": bead.assignee,
            "Labels": ", ".join(bead.labels),
            "Parent": listed(graph.parents(bead.id)),
            "Blockers": listed(graph.blockers(bead.id)),
            "Children": listed(graph.children(bead.id)),
            "Description": bead.description,
            "Design": bead.design,
            "Acceptance": bead.acceptance_criteria,
            "Notes": bead.notes,
            "Comments": "\n".join(map(_comment, comments)) if isinstance(comments, list) else "",
        }
    )


def _comment(comment: object) -> str:
    if isinstance(comment, dict):
        return f"{comment.get('author', 'someone')}: {comment.get('text', '')}"
    return str(comment)
