"""Giving work that exists back to an agent, with a text that says what to change.

A live agent gets the text as its next turn. Any other bead is reopened, and an epic gets a new
bead. From there it is an ordinary dispatch or cascade, so the change passes the gate as all do.
"""

import os
from collections.abc import Callable
from typing import Any

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import one_line, printable
from gemba_tasks.ledger import audit, budgets, database, epics, landings, placements, revisions
from gemba_tasks.ledger.revisions import Revision
from gemba_tasks.ledger.sessions import claim_lock, sessions_of
from gemba_tasks.ledger.trusted_beads import reopen
from gemba_tasks.scm.branches import bead_branch, branch_tip, epic_branch
from gemba_tasks.service.calls import Call, join_run, start_flow
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work.ending import end_session

MAX_TEXT = 200_000


def revise(project: Project, bead_id: str, text: str) -> tuple[Revision, Call]:
    """Ask for a change in the operator's name, and see that an agent takes it up."""
    if refusal := why_not(project, bead_id):
        raise refusal
    revision = ask(project, bead_id, text, key=f"revise-{os.urandom(8).hex()}")
    budgets.grant(project, revision.bead, None, load_settings(project))
    said = f"Changes requested by {caller.name()}.\n{one_line(text, 2000)}"
    open_store(project).comment(revision.bead, said)
    asked = one_line(f"{bead_id} {text}", 300)
    audit.record(project, "revise", asked=asked, outcome=describe(revision))
    return revision, start(project, revision)


def describe(revision: Revision) -> str:
    branch = epic_branch(revision.epic) if revision.epic else bead_branch(revision.bead)
    taker = f"The agent of {revision.bead}" if revision.text else f"A new bead, {revision.bead},"
    return f"{taker} gets the feedback. The fix goes to {branch} once it passes the check."


def why_not(project: Project, bead_id: str) -> Refused | None:
    """Say why the bead or epic has no work that can be revised from here."""
    graph = open_store(project).load()
    bead = graph.get(bead_id)
    for placed in placements.unsettled(project):
        if placed.bead == bead.id:
            fix = f"Run this command there, in {placed.root}"
            return Refused("on_another_host", f"{bead.id} is at work on {placed.host}.", fix)
    if sessions_of(project, bead.id) or epic_of(project, graph, bead):
        return None
    return Refused(
        "no_work",
        f"no agent has worked on {bead.id}, so there is nothing to revise.",
        f"Change the task:  gemba beads update {bead.id} --description TEXT\n"
        f"Start it:         gemba dispatch {bead.id}",
    )


def epic_of(project: Project, graph: Graph, bead: Bead) -> str | None:
    """Return the epic on whose branch the work of this bead or group is, or was to go."""
    if bead.is_container:
        runs = (epics.find(project, each.id) for each in (bead, *graph.ancestors(bead.id)))
        latest = max(filter(None, runs), key=lambda run: run.started_at, default=None)
        return latest.id if latest else None
    sessions, placed = sessions_of(project, bead.id), placements.of_session(project, bead.id)
    if sessions and not (sessions[-1].ended_at or sessions[-1].accepted):
        return sessions[-1].epic
    for landing in landings.standing(project, bead.id):
        return landing.epic
    return sessions[-1].epic if sessions else placed.epic if placed else None


def verified_commit(project: Project, bead_id: str) -> str | None:
    """Return the last commit that the gate passed, on the branch that has the bead's work."""
    graph = open_store(project).load()
    if epic_id := epic_of(project, graph, graph.get(bead_id)):
        # Other hosts check their own landings, which reach only the branch here.
        shared = placements.of_epic(project, epic_id)
        return (
            branch_tip(project, epic_branch(epic_id)) if shared else landings.tip(project, epic_id)
        )
    accepted = [each for each in sessions_of(project, bead_id) if each.accepted]
    return accepted[-1].verified_commit if accepted else None


def ask(
    project: Project, bead_id: str, text: str, *, key: str, to_merge: str | None = None
) -> Revision:
    """Record a change, once for each key, and leave a bead open to make it. No run is started."""
    if earlier := revisions.find(project, key):
        return earlier
    text = _checked(text)
    if to_merge:
        text += (
            f"\n\nFirst run `git merge {to_merge}`, and resolve any conflict keeping the intent of"
            " both sides. Do not rebase or squash."
        )
    graph = open_store(project).load()
    bead = graph.get(bead_id)
    epic_id, verified = epic_of(project, graph, bead), verified_commit(project, bead.id)
    # In an epic, a bead with children is only a group.
    if bead.is_container or (epic_id and graph.children(bead.id)):
        bead, text = _new_bead(project, graph, bead, text), ""
    with claim_lock(project, bead.id):
        while not _record(project, Revision(key, bead.id, epic_id, text, to_merge, verified)):
            end_session(sessions_of(project, bead.id)[-1], "its bead is being revised")
        reopen(project, bead.id)
    found = revisions.find(project, key)
    assert found
    return found


def start(
    project: Project, revision: Revision, fields: Callable[[str], dict[str, Any]] = lambda name: {}
) -> Call:
    """Return the run that sees the revision through: one that is at this work, or a new one.

    `fields` gives a new run more of Prefect's fields, by its name.
    """
    reopen(project, revision.bead)  # `ask` may have been cut short.
    with database.transaction(project):  # An epic's run decides to end in one, too.
        going, flow, parameters = _run_for(project, revision)
    if not (call := join_run(going) if going else None):
        name = f"{flow} {one_line(revision.epic or revision.bead)}"
        call = start_flow(flow, {"project": project.root, **parameters}, name=name, **fields(name))
    revisions.set_run(project, revision.key, call.flow_run_id)
    return call


def _run_for(project: Project, revision: Revision) -> tuple[str | None, str, dict[str, Any]]:
    """Return the run that is at this work already, if any, and the flow to start otherwise."""
    if revision.epic:
        parameters: dict[str, Any] = {"epic_id": revision.epic, "retry_failed": False}
        if not (epic := epics.find(project, revision.epic)):
            return None, "cascade", parameters
        # The publishing that was asked for is over once the epic has been done.
        done = {"publish": False} if epic.status and epic.status.closed else {}
        going = None if epic.closing or epic.ended_at or epic.canceled else epic.flow_run_id
        return going, "cascade", epic.options | done | parameters
    last = sessions_of(project, revision.bead)[-1]
    first_choice = last.earlier[0].agent if last.earlier else last.agent  # Before any fallback.
    same = {"agent": first_choice, "base": last.base, "keep": last.keep}
    going = None if last.ended_at else last.flow_run_id
    return going, "dispatch", {"bead_id": last.bead, "reuse": True, **same}


def _checked(text: str) -> str:
    text = printable(text.replace("\r\n", "\n")).removeprefix("\ufeff").strip()
    if not text:
        fix = 'Say what should change:  gemba revise BEAD "src/app.py:12: TEXT"'
        raise UsageError("text_needed", "there is no feedback to give.", fix)
    if len(text) > MAX_TEXT:
        fix = "Put it in a file in the repository, and name that."
        raise Refused("text_too_long", f"feedback is at most {MAX_TEXT:,} characters.", fix)
    return text


def _new_bead(project: Project, graph: Graph, group: Bead, text: str) -> Bead:
    """Give the group a bead for this change, unless an open one has it."""
    for child in graph.children(group.id):
        if child.is_active and child.description == text:
            return child
    title = one_line(f"Revise: {text.splitlines()[0]}", 100)
    return open_store(project).add(title, description=text, parent=group.id)


def _record(project: Project, revision: Revision) -> bool:
    """Record it, and tell an agent that is at work. False if a session must end first.

    In one transaction, so that the work cannot be accepted between the two.
    """
    with database.transaction(project):
        live = [each for each in sessions_of(project, revision.bead) if not each.ended_at]
        if any(each.accepted or each.outcome for each in live):
            return False
        revisions.record(project, revision)
        for session in live if revision.text else ():
            lifecycle.leave_follow_up(session, f"A change is asked for:\n\n{revision.text}")
    return True
