"""The lead's side of a ticket, at its end: closing the bead, or taking it back."""

import json
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project, in_every_project
from gemba_tasks.core.text import one_line
from gemba_tasks.hosts import pool, tickets
from gemba_tasks.hosts.remote_epic import remote_of, share_epic
from gemba_tasks.ledger import database, epics, landings, lease, placements
from gemba_tasks.ledger.placements import Ending, Placement, tried
from gemba_tasks.runs import current
from gemba_tasks.runs.children import read_runs
from gemba_tasks.scm.branches import bead_branch, branch_tip, epic_branch, safe_name
from gemba_tasks.scm.epic_branches import checkout_of
from gemba_tasks.scm.git import git, is_ancestor
from gemba_tasks.work.epic_branch import set_tip

MOST_LOSSES = 3
# For a worker that is alive to start the process of a run that it has accepted.
_START_SECONDS = 120


@dataclass
class _Heard:
    beat: object
    since: float
    looked: float
    told: str | None = None


_heard: dict[str, _Heard] = {}


def placing(project: Project, epic_id: str) -> AbstractContextManager[bool]:
    return locked(project.state / Lock.EPIC_PLACEMENT.of(safe_name(epic_id)))


def follow(client: SyncPrefectClient, project: Project, epic_id: str) -> None:
    """Settle each of the epic's placements that is over. It is safe to repeat after a crash."""
    with placing(project, epic_id):
        placed = placements.unsettled(project, epic_id)
        runs = read_runs(client, [each.flow_run_id for each in placed if each.flow_run_id])
        for placement in placed:
            if placement.flow_run_id is None:  # It was cut short.
                open_store(project).release(placement.bead, placement.actor)
                placements.forget(project, placement)
            elif _is_over(client, project, placement, runs.get(placement.flow_run_id)):
                _settle(client, project, placement)


def follow_without_a_run(client: SyncPrefectClient) -> None:
    """Settle the placements of epics whose run has ended first, as when it was cancelled."""

    def follow_in(project: Project) -> None:
        for epic_id in placements.epics_without_a_run(project):
            follow(client, project, epic_id)

    in_every_project(follow_in)


def _is_over(
    client: SyncPrefectClient, project: Project, placement: Placement, run: FlowRun | None
) -> bool:
    """Whether no agent can be at work: the host says so, or its lease has long run out."""
    labels, state = (run.labels if run else {}), (run.state if run else None)
    beat, now = labels.get(lease.BEAT), time.monotonic()
    if (session := labels.get(lease.SESSION)) != placement.session and session:
        placements.update(project, placement, session=session, root=labels[lease.ROOT])
    if state and state.is_final() and beat in (None, lease.OVER):
        return True
    heard = _heard.setdefault(placement.ticket, _Heard(beat, now, now))
    # Silence counts only while the lead could have heard: the server may have been down.
    if heard.beat != beat or now - heard.looked > placement.lease_seconds:
        heard.beat, heard.since = beat, now
    heard.looked = now
    if state and state.is_paused() and heard.told != state.message:
        heard.told = state.message
        asked = one_line(str(state.message), 500)
        progress.report(f"{placement.bead} waits for you on {placement.host}: {asked}")
    if now - heard.since <= 2 * placement.lease_seconds:
        return False
    if state and beat is None and placement.host in pool.ready_hosts(current.poster(client)):
        return not state.is_scheduled() and now - heard.since > _START_SECONDS
    return True


def _settle(client: SyncPrefectClient, project: Project, placement: Placement) -> None:
    run_id, remote = str(placement.flow_run_id), remote_of(project)
    ticket = tickets.read(project, remote, placement.bead)
    # Asked again after the ticket was read. `Holder.renew` says why.
    run = read_runs(client, [run_id]).get(run_id)
    if not _is_over(client, project, placement, run):
        return
    ours = ticket if ticket and ticket.id == placement.ticket else None
    if ours and ours.is_open and not tickets.mark(project, remote, ours, "withdrawn"):
        return
    receipt = pool.read_note(current.poster(client), run_id)
    ending: Ending
    if ours and ours.state == "landed" and ours.head:
        share_epic(project, remote, placement.epic)
        _name_the_work(project, placement.bead, ours.head)
        _record_landing(project, placement, ours.onto, ours.head)
        ending, cause = "landed", ""
    else:
        ending, cause = _why_not(placement, run)
    if run and run.state and not run.state.is_final():
        with suppress(ObjectNotFound):
            silent: State = Cancelled(name="Lost", message=f"{placement.host} stopped answering.")
            client.set_flow_run_state(UUID(run_id), silent, force=True)
    failure = cause if ending == "failed" else None
    if ending in ("lost", "unfit", "declined"):
        failure = _reason_to_give_up(client, project, placement, ending, cause)
    _tell_beads(project, placement, ending, [receipt.get("summary", ""), cause])
    with database.transaction(project):
        placements.update(project, placement, ending=ending, receipt=json.dumps(receipt))
        epics.end_child(project, run_id, failure)
    _heard.pop(placement.ticket, None)
    if cause and not failure:
        progress.report(f"{placement.bead} is given back. {cause}")


def _why_not(placement: Placement, run: FlowRun | None) -> tuple[Ending, str]:
    host, state = placement.host, run.state if run else None
    if run is None or state is None:
        return "lost", f"Its run on {host} was deleted."
    said = f"On {host}: {one_line(state.message or f'its run is {state.name}', 1000)}"
    beat = run.labels.get(lease.BEAT)
    if state.is_cancelling() or (state.is_cancelled() and state.name != "Lost"):
        return "failed", said
    if not state.is_final() or state.name == "Lost" or beat not in (None, lease.OVER):
        kept = " What its agent wrote is kept there." if lease.SESSION in run.labels else ""
        return "lost", f"{host} stopped answering.{kept}"
    if lease.SESSION in run.labels:
        return "failed", said
    return "unfit" if beat is None else "declined", said


def _reason_to_give_up(
    client: SyncPrefectClient, project: Project, placement: Placement, ending: Ending, cause: str
) -> str | None:
    before = tried(project, placement.epic, placement.bead)
    if ending == "lost":
        losses = 1 + sum(each.ending == "lost" for each in before)
        return f"It was lost {losses} times. {cause}" if losses >= MOST_LOSSES else None
    refusing = {placement.host, *(each.host for each in before if each.ending != "lost")}
    others = pool.ready_hosts(current.poster(client)).keys() - refusing
    return None if others else f"No host can take it. {cause}"


def _tell_beads(project: Project, placement: Placement, ending: Ending, lines: list[str]) -> None:
    beads = open_store(project)
    if placement.bead not in beads.load().beads:
        return
    if ending == "landed":
        reason = f"Done on {placement.host}, in {epic_branch(placement.epic)}."
        landings.record_closing(project, placement.bead, placement.actor, reason)
        beads.close(placement.bead, reason)
    else:
        beads.release(placement.bead, placement.actor)
    if ending not in ("unfit", "declined") and (text := "\n".join(filter(None, lines))):
        beads.comment(placement.bead, text)


def _record_landing(project: Project, placement: Placement, onto: str | None, head: str) -> None:
    epic_id, onto = placement.epic, onto or git(project.root, "rev-parse", f"{head}^")
    landings.record(
        project, landings.Landing(epic_id, placement.bead, placement.session, onto, head)
    )
    tip = landings.tip(project, epic_id)
    if not tip or is_ancestor(project.root, tip, head):
        set_tip(project, epic_id, head)


def _name_the_work(project: Project, bead_id: str, head: str) -> None:
    """Point the bead's branch at its work, which is how beads outside the epic find it."""
    branch = bead_branch(bead_id)
    tip = branch_tip(project, branch)
    if tip is None or (is_ancestor(project.root, tip, head) and not checkout_of(project, branch)):
        git(project.root, "update-ref", f"refs/heads/{branch}", head, tip or "")
