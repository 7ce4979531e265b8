"""The lead's side of a ticket, at its start: choosing a host and giving it the bead."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import one_line
from gemba_tasks.hosts import pool, tickets
from gemba_tasks.hosts.remote_epic import remote_of, repository_name, share_epic
from gemba_tasks.hosts.tickets import Ticket
from gemba_tasks.ledger import database, epics, placements
from gemba_tasks.ledger.placements import tried
from gemba_tasks.ledger.revisions import notes_for
from gemba_tasks.runs import current
from gemba_tasks.runs.children import start_run
from gemba_tasks.scm.branches import epic_branch
from gemba_tasks.scm.epic_branches import with_branch
from gemba_tasks.scm.git import is_ancestor
from gemba_tasks.work.starting_point import starting_point


def place(project: Project, graph: Graph, epic_id: str, bead: Bead, agent: str | None) -> str:
    """Give the bead to a host, and return its name."""
    post, remote = current.poster(), remote_of(project)
    hosts = pool.require_hosts(post)
    # In this order, so that a ticket that has landed is in the tip.
    latest = tickets.read(project, remote, bead.id)
    tip = share_epic(project, remote, epic_id)
    if latest and _is_news(project, latest, epic_id, tip):
        ticket, hosts = latest, pool.deployments_of(post, pool.HOSTED_DISPATCH)
    elif latest and latest.is_open:
        raise Unplaceable(
            "bead_claimed",
            f"{bead.id} is with {latest.host}, for {latest.epic}.",
            f"Let that end, or follow it:  gemba dispatch {latest.epic}",
        )
    else:
        with _of_this_bead():
            start = starting_point(project, graph, bead.id, base=tip, epic_id=epic_id)
            start = with_branch(
                project, start, epic_branch(epic_id), tip, f"the start of {bead.id}"
            )
        settings = load_settings(project)
        ticket = Ticket(
            id=tickets.new_id(),
            bead=bead.id,
            epic=epic_id,
            host=_choose(project, epic_id, bead.id, list(hosts)),
            start=start,
            agent=agent,
            check=settings.verify.command,
            lease_seconds=settings.host.lease_seconds,
            beads=tickets.task_of(graph, bead, notes_for(project, bead.id)),
            commit=latest.commit if latest else None,
        )
    about = {"epic": epic_id, "bead": bead.id, "host": ticket.host}
    # Written first, so that a claim is never left with nobody to give it back.
    placement = placements.add(project, ticket.id, lease_seconds=ticket.lease_seconds, **about)
    open_store(project).claim(bead.id, placement.actor)
    if ticket is not latest:
        with _of_this_bead():
            if not tickets.offer(project, remote, ticket, new_code=ticket.start != tip):
                raise TransientError("ticket_raced", f"another host has just given out {bead.id}.")
    # If the ticket's host is gone, another's run refuses it, and the lead then gives it out anew.
    deployment = hosts.get(ticket.host) or next(iter(hosts.values()))
    run = start_run(
        pool.HOSTED_DISPATCH,
        {"repository": repository_name(remote), "bead_id": bead.id, "ticket_id": ticket.id},
        name=f"dispatch {one_line(bead.id)} on {ticket.host}",
        deployment_id=UUID(deployment),
        key=ticket.id,
    )
    with database.transaction(project):
        placements.update(project, placement, flow_run_id=str(run.id))
        epics.add_child(project, epic_id, bead.id, str(run.id))
    return ticket.host


class Unplaceable(GembaError):
    """The fault is this bead's alone, so the rest of the epic goes on."""


@contextmanager
def _of_this_bead() -> Iterator[None]:
    try:
        yield
    except TransientError:
        raise
    except GembaError as error:
        raise Unplaceable(error.code, error.message, error.fix) from error


def _is_news(project: Project, ticket: Ticket, epic_id: str, tip: str) -> bool:
    """Whether the ticket is one to adopt: another lead's, or this one's from before a crash."""
    if ticket.epic != epic_id or placements.of_ticket(project, ticket.id):
        return False
    return ticket.is_open or bool(ticket.head and is_ancestor(project.root, ticket.head, tip))


def _choose(project: Project, epic_id: str, bead_id: str, hosts: list[str]) -> str:
    """The host with the bead's unfinished worktree, or else the least busy."""
    in_vain = Counter(each.host for each in tried(project, epic_id, bead_id))
    begun = placements.begun(project, bead_id)
    busy = Counter(each.host for each in placements.unsettled(project))
    given = Counter(each.host for each in placements.of_epic(project, epic_id))
    last = begun[-1].host if begun and begun[-1].ending != "landed" else None
    return min(hosts, key=lambda host: (in_vain[host], host != last, busy[host], given[host], host))
