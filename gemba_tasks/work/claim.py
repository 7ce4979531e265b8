"""Claiming a bead. Every reason to refuse is found before anything is changed."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.agents.registry import choose_profile
from gemba_tasks.backends.registry import backend_named
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.hosts.tickets import Ticket
from gemba_tasks.ledger import budgets, escalations
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import (
    Session,
    Stage,
    claim_lock,
    create,
    delete,
    sessions_of,
    sessions_of_run,
)
from gemba_tasks.ledger.trusted_beads import mend_tracker, trusted_graph
from gemba_tasks.scm.branches import default_branch, epic_branch
from gemba_tasks.scm.git import commit_of
from gemba_tasks.sessions import agent_files
from gemba_tasks.work.owners import owner_of
from gemba_tasks.work.prompt import compose_prompt
from gemba_tasks.work.review import reviewer_profile
from gemba_tasks.work.starting_point import starting_point
from gemba_tasks.worktrees.preparation import plan_placement


@dataclass(frozen=True)
class Order:
    bead: str
    agent: str | None = None
    base: str | None = None
    epic: str | None = None
    keep: bool = False
    reuse: bool = False
    ticket: Ticket | None = None
    """With one, the bead and its start come from the lead, and not from this host's beads."""


def claim(
    project: Project,
    order: Order,
    flow_run_id: str,
    flow_run_url: str,
    asked_at: Callable[[], float],
) -> Session:
    """Make a session for the bead or, if this run has been here before, find the one it began.

    Only a Retry that was asked for after a session's end replaces it; a restart does not.
    """
    with claim_lock(project, order.bead):
        session = _begun_by(project, flow_run_id, asked_at)
        if session is None:
            session = _new_session(project, order, flow_run_id, flow_run_url)
        elif session.stage is not Stage.CLAIMED:
            return session
        try:
            owner_of(session).claim()
        except Exception as error:
            if not isinstance(error, Refused):  # Beads may have taken the claim, and failed after.
                with suppress(Exception):
                    owner_of(session).settle()
            _discard(session)
            raise
        for earlier in sessions_of(project, session.bead)[:-1]:
            escalations.close_kinds(earlier, escalations.AFTER_THE_END, "it was dispatched again")
        return session


def _begun_by(project: Project, flow_run_id: str, asked_at: Callable[[], float]) -> Session | None:
    for session in sessions_of_run(project, flow_run_id):
        if session.ended_at and session.ended_at > asked_at():
            return session
        if session.accepted or (not session.ended_at and (session.folder / "task.md").exists()):
            return session
        if not session.ended_at:
            _discard(session)
    return None


def _new_session(project: Project, order: Order, flow_run_id: str, flow_run_url: str) -> Session:
    settings = load_settings(project)
    base = order.base or default_branch(project)
    if not commit_of(project.root, base):
        raise Refused("unknown_base", f'"{base}" is no branch or commit.', "Check --base.")
    if not order.ticket:
        mend_tracker(project)
    graph = order.ticket.graph() if order.ticket else trusted_graph(project)
    earlier = sessions_of(project, graph.get(order.bead).id)
    if earlier and not earlier[-1].ended_at:
        holder = earlier[-1]
        raise Refused(
            "bead_claimed",
            f'{holder.bead} is claimed by session {holder.id} (agent "{holder.agent}").',
            f"Look at it:  gemba show {holder.id}\nOr end it:   gemba end {holder.id}",
        )
    bead = graph.require_dispatchable(order.bead)
    named = (bead.agent or order.agent) if order.epic else (order.agent or bead.agent)
    profile = choose_profile(project, named or settings.dispatch.agent)
    provider = provider_named(profile.provider)
    traits = provider.traits(profile)
    backend_named(profile.backend).check(profile, provider.program(profile))
    budgets.require_countable(profile, traits, order.epic, settings)
    budgets.require_room(project, bead.id, order.epic, settings)
    if settings.review.agent:
        reviewer_profile(project, order.epic, settings)
    task = compose_prompt(project, profile, bead, graph, settings.verify.command)
    if order.ticket:
        start = order.ticket.start
    else:
        start = starting_point(project, graph, bead.id, base=base, epic_id=order.epic)
    # A Retry, or an epic that is run again, is asked to carry on where it stopped.
    retried = any(session.flow_run_id == flow_run_id for session in earlier)
    place = plan_placement(project, bead.id, start, settings, reuse=order.reuse or retried)
    session = create(
        project,
        bead=bead.id,
        title=bead.title,
        epic=order.epic,
        ticket=order.ticket and order.ticket.id,
        profile=profile,
        traits=traits,
        worktree=place.worktree,
        branch=place.branch,
        base=epic_branch(order.epic) if order.epic else base,
        base_commit=place.base_commit,
        keep=order.keep,
        flow_run_id=flow_run_id,
        flow_run_url=flow_run_url,
        follow_up=earlier[-1].follow_up if earlier and not earlier[-1].accepted else "",
    )
    try:
        agent_files.lay_out(session, task)
        session_settings(session)  # From here on they cannot vanish.
    except OSError:
        _discard(session)
        raise
    return session


def _discard(session: Session) -> None:
    delete(session)
    shutil.rmtree(session.folder, ignore_errors=True)
