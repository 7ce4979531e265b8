"""A bead's ticket: a chain of commits on the git remote that says which host may work on it.

Each change is a push that is never forced, so of two that race, the remote takes exactly one.
The ticket also carries the bead's text, which must not pass through Prefect.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.scm import remotes
from gemba_tasks.scm.branches import safe_name
from gemba_tasks.scm.git import GitError, git, run_git
from gemba_tasks.scm.merges import commit_tree
from gemba_tasks.scm.remotes import Remote

State = Literal["offered", "taken", "landed", "withdrawn"]
_TASK = (
    *("id", "title", "issue_type", "labels"),
    *("description", "design", "acceptance_criteria", "notes"),
)


@dataclass(frozen=True, repr=False)
class Ticket:
    id: str
    bead: str
    epic: str
    host: str
    start: str
    """The commit that the work starts from."""
    agent: str | None
    check: str | None
    """The lead's verify command. It is compared with the host's, and never run."""
    lease_seconds: float
    beads: list[dict[str, Any]]
    """The bead, then its ancestors."""
    state: State = "offered"
    head: str | None = None
    """The commit that landed."""
    onto: str | None = None
    """What it landed onto."""
    commit: str | None = None
    """The tip of the chain when this was read."""

    @property
    def is_open(self) -> bool:
        return self.state in ("offered", "taken")

    def graph(self) -> Graph:
        own, *above = self.beads
        edges = [{"depends_on_id": each["id"], "type": "parent-child"} for each in above]
        return Graph(map(Bead, [own | {"dependencies": edges}, *above]))


def new_id() -> str:
    return f"t-{os.urandom(8).hex()}"


def task_of(graph: Graph, bead: Bead, notes: list[str]) -> list[dict[str, Any]]:
    """The fields of the bead and its ancestors that the prompt needs, and no more."""
    line = [bead, *(each for each in graph.ancestors(bead.id) if each.is_container)]
    own, *above = [{name: getattr(each, name) for name in _TASK} for each in line]
    own["notes"] = "\n\n".join(filter(None, [own["notes"], *notes]))
    return [own, *above]


def ref_of(bead_id: str) -> str:
    return f"refs/gemba/tickets/{safe_name(bead_id)}"


def read(project: Project, remote: Remote, bead_id: str) -> Ticket | None:
    """The bead's latest ticket, as the remote has it now."""
    ref = ref_of(bead_id)
    if not (commit := remotes.fetch_tip(project, remote, ref)):
        return None
    try:
        fields = json.loads(git(project.root, "cat-file", "blob", f"{commit}:ticket.json"))
        return Ticket(**fields | {"commit": commit})
    except (GitError, ValueError, TypeError) as error:
        raise Refused(
            "bad_ticket",
            f"{ref} on {remote.name} is not a ticket that this Gemba can read.",
            "Install the same version of Gemba on every host.",
        ) from error


def offer(project: Project, remote: Remote, ticket: Ticket, *, new_code: bool) -> bool:
    """Push a new ticket. Its commit has the start as a parent, so it carries the code too."""
    return remotes.advance(
        project, remote, _change(project, ticket, [ticket.start]), hooks=new_code
    )


def mark(project: Project, remote: Remote, ticket: Ticket, state: State) -> bool:
    """Push the ticket's new state. False if it has changed since it was read."""
    move = _change(project, replace(ticket, state=state), [])
    return remotes.advance(project, remote, move, hooks=False)


def mark_landed(
    project: Project, remote: Remote, landed: Sequence[Ticket], ref: str, old: str, new: str
) -> bool:
    """Move a branch and mark these tickets as landed, all or none."""
    marks = (_change(project, replace(each, state="landed"), [new]) for each in landed)
    moves = {name: move for mark in marks for name, move in mark.items()}
    return remotes.advance(project, remote, moves | {ref: (old, new)}, hooks=True)


def _change(
    project: Project, ticket: Ticket, carried: list[str]
) -> dict[str, tuple[str | None, str]]:
    """Commit the ticket as it is given, and return the move of its ref."""

    def store(*words: str, content: bytes) -> str:
        return run_git(project.root, *words, stdin=content).stdout.decode().strip()

    text = json.dumps(asdict(replace(ticket, commit=None)), indent=1)
    blob = store("hash-object", "-w", "--stdin", content=text.encode())
    tree = store("mktree", content=f"100644 blob {blob}\tticket.json\n".encode())
    parents = tuple(filter(None, [ticket.commit, *carried]))
    commit = commit_tree(project.root, tree, parents, f"{ticket.id} {ticket.state}: {ticket.host}")
    return {ref_of(ticket.bead): (ticket.commit, commit)}
