from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import App, Parameter

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead, read_priority, read_timestamp, write_timestamp
from gemba_tasks.beads.stores import open_store
from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import UsageError

app = App(name="beads", help="List, show, add and change beads.")
dep = App(name="dep", help="Add or remove a dependency.")

BeadId = Annotated[str, Parameter(name="ID")]
NewText = Annotated[str | None, Parameter(allow_leading_hyphen=True)]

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
def show(bead_id: BeadId, /) -> None:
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
    from gemba_tasks.epics.edits import add_bead

    bead = add_bead(
        context.project(),
        title,
        description=description,
        issue_type=issue_type,
        priority=_priority(priority),
        parent=parent,
        blockers=_split(blockers),
        labels=_split(labels),
    )
    output.show(bead.as_json(), bead.id if silent else f"Added {bead.id}: {bead.title}")


@app.command
def update(
    bead_id: BeadId,
    /,
    *,
    title: NewText = None,
    description: Annotated[NewText, Parameter(alias="-d")] = None,
    acceptance: NewText = None,
    design: NewText = None,
    notes: NewText = None,
    priority: Annotated[str | None, Parameter(alias="-p")] = None,
    issue_type: Annotated[str | None, Parameter(name=["--type", "-t"])] = None,
    status: Annotated[str | None, Parameter(alias="-s")] = None,
    assignee: Annotated[str | None, Parameter(alias="-a")] = None,
    parent: str | None = None,
    defer: str | None = None,
    add_label: tuple[str, ...] = (),
    remove_label: tuple[str, ...] = (),
    set_labels: tuple[str, ...] = (),
) -> None:
    """Change a bead. An empty value clears its field.

    Parameters
    ----------
    title
        What is to be done, in one line.
    description
        The details that an agent needs, or - for stdin.
    acceptance
        How to tell that it is done.
    design
        How it is to be done.
    notes
        Anything else for its agent.
    priority
        0 (highest) to 4.
    issue_type
        task, bug, feature, chore, epic, milestone or decision.
    status
        open, in_progress, blocked, deferred or closed.
    assignee
        Who has it. A bead that has one is given to no agent.
    parent
        The epic to move it into.
    defer
        A date before which it is not ready, as in 2030-01-31.
    add_label
        A label to add. Repeat it, or use commas.
    remove_label
        A label to take off.
    set_labels
        The labels that replace all of its own.
    """
    from gemba_tasks.epics.edits import update_bead

    project = context.project()
    given: dict[str, Any] = {
        "title": title,
        "description": description and context.text_or_stdin(description),
        "acceptance_criteria": acceptance,
        "design": design,
        "notes": notes,
        "priority": None if priority is None else _priority(priority),
        "issue_type": issue_type,
        "status": status,
        "assignee": assignee,
        "parent": parent,
        "defer_until": defer and _date(defer),
    }
    if add_label or remove_label or set_labels:
        kept = _split(set_labels) if set_labels else open_store(project).load().get(bead_id).labels
        labels = dict.fromkeys([*kept, *_split(add_label)])
        given["labels"] = [each for each in labels if each not in _split(remove_label)]
    if not (fields := {name: value for name, value in given.items() if value is not None}):
        raise UsageError("usage", "there is nothing to change.", "See:  gemba beads update --help")
    _show_changed("Updated", [update_bead(project, bead_id, fields)])


@app.command
def close(
    bead_ids: Annotated[list[str], Parameter(name="ID")],
    /,
    *,
    reason: Annotated[str, Parameter(alias="-r")] = "",
    force: Annotated[bool, Parameter(alias="-f")] = False,
) -> None:
    """Close beads, so that what waits for them can start.

    Parameters
    ----------
    reason
        Why. The agents of the beads that waited are told.
    force
        Close an epic although it has open beads.
    """
    from gemba_tasks.epics.edits import close_beads

    _show_changed("Closed", close_beads(context.project(), bead_ids, reason, force=force))


@app.command
def reopen(bead_id: BeadId, /, *, reason: Annotated[str, Parameter(alias="-r")] = "") -> None:
    """Make a bead open and unassigned, and reopen the epics that hold it.

    Parameters
    ----------
    reason
        Why, as a comment on the bead.
    """
    from gemba_tasks.epics.edits import reopen_bead

    _show_changed("Reopened", [reopen_bead(context.project(), bead_id, reason)])


app.command(dep)


@dep.command(name="add")
def add_dependency(
    bead_id: BeadId,
    /,
    blocker: Annotated[str, Parameter(name=["--blocked-by", "--depends-on"])],
    *,
    kind: Annotated[str, Parameter(name=["--type", "-t"])] = "blocks",
) -> None:
    """Make a bead wait for another.

    Parameters
    ----------
    blocker
        The bead that must close first.
    kind
        blocks, parent-child, related, discovered-from, or another type of Beads'.
    """
    from gemba_tasks.epics.edits import link_beads

    bead = link_beads(context.project(), bead_id, blocker, kind)
    output.show(bead.as_json(), f"{bead.id} depends on {blocker} ({kind}).")


@dep.command(name="remove")
def remove_dependency(bead_id: BeadId, blocker: str, /) -> None:
    """Remove a bead's dependency on another."""
    from gemba_tasks.epics.edits import unlink_beads

    bead = unlink_beads(context.project(), bead_id, blocker)
    output.show(bead.as_json(), f"{bead.id} no longer depends on {blocker}.")


def _priority(typed: str) -> int:
    try:
        return read_priority(typed)
    except ValueError as error:
        raise UsageError("usage", f"{error}.", "For example:  --priority 1") from error


def _date(typed: str) -> str:
    try:
        return write_timestamp(read_timestamp(typed, "--defer"))
    except ValueError as error:
        raise UsageError("usage", f"{error}.", "For example:  --defer 2030-01-31") from error


def _show_changed(verb: str, beads: list[Bead]) -> None:
    shown = [bead.as_json() for bead in beads]
    text = "\n".join(f"{verb} {bead.id}: {bead.title}" for bead in beads)
    output.show(shown[0] if len(shown) == 1 else shown, text)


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
