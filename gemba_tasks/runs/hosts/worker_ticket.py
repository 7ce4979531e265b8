"""A host's side of a ticket: taking it, being heard while it works, and handing it back."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings, project_config_path, user_config_path
from gemba_tasks.hosts import tickets
from gemba_tasks.hosts.pool import leave_note, require_host, shared_projects
from gemba_tasks.hosts.remote_epic import (
    changing_ticket,
    fetch_epic,
    held_ticket,
    remote_of,
    repository_name,
)
from gemba_tasks.hosts.tickets import Ticket
from gemba_tasks.ledger import evidence, lease, turns
from gemba_tasks.ledger.lease import Lease
from gemba_tasks.ledger.sessions import (
    Session,
    reload,
    reviewers_of,
    seconds_spent,
    sessions_of,
    sessions_of_run,
    sessions_of_run_everywhere,
)
from gemba_tasks.runs import current, slots
from gemba_tasks.runs.steps import step
from gemba_tasks.work.claim import Order
from gemba_tasks.work.ending import end_session
from gemba_tasks.work.lease_guard import TAKEN_BACK, ensure_guard

log = logging.getLogger("gemba")
_BEATS_A_LEASE = 6


def find_clone(repository: str) -> Project:
    for project in shared_projects(load_settings()):
        with suppress(Refused):
            if project.root.is_dir() and repository_name(remote_of(project)) == repository:
                return project
    raise Refused(
        "no_clone",
        f"this host has no clone of {repository}.",
        f"Clone it, and add its path to host.projects in {user_config_path()}",
    )


@step("fetch the ticket")
def fetch_ticket(project: Project, bead_id: str, ticket_id: str) -> Ticket:
    remote = remote_of(project)
    ticket = held_ticket(project, remote, bead_id, ticket_id)
    require_host(ticket.host)
    if ticket.state == "taken" and not any(
        each.ticket == ticket.id for each in sessions_of(project, bead_id)
    ):
        raise Refused(
            "bead_claimed",
            f"{bead_id} was taken under the name {ticket.host}, but has no session here.",
            "If two machines have that name, give each its own host.name.",
        )
    own = sessions_of_run(project, current.run_id())
    if ticket.state == "landed" and not any(each.accepted or not each.ended_at for each in own):
        raise Refused("already_landed", f"the work of {bead_id} is already in its epic.")
    if ticket.check not in (None, load_settings(project).verify.command):
        raise Refused(
            "other_check",
            "this host's verify.command is not that of the host that leads the epic.",
            f"Bring {project_config_path(project)} up to date.",
        )
    fetch_epic(project, remote, ticket.epic)
    return ticket


class Holder:
    def __init__(self, project: Project, ticket: Ticket) -> None:
        self._project, self._ticket = project, ticket
        self._lease = Lease(project, ticket.id)
        self._run_id = current.flow_run().id
        self._labels = {lease.ROOT: str(project.root)}
        self._session: Session | None = None
        self._renewing = threading.Lock()
        self._over = threading.Event()

    @property
    def order(self) -> Order:
        """The order for the ticket's bead. It reuses a worktree that an earlier ticket left."""
        ticket = self._ticket
        earlier = sessions_of(self._project, ticket.bead)
        reuse = bool(earlier and earlier[-1].epic)
        return Order(
            ticket.bead, ticket.agent, ticket.start, ticket.epic, reuse=reuse, ticket=ticket
        )

    def guard(self, session: Session) -> None:
        self._session = session
        self._labels[lease.SESSION] = session.id
        ensure_guard(session)
        self.renew(current.client())

    def renew(self, client: SyncPrefectClient) -> None:
        """Tell the lead that this host is alive, and take the ticket again if the lease has lapsed.

        The heartbeat label is written before the ticket is pushed, and the lead reads them in the
        other order. So either it sees the heartbeat, or its withdrawal races this push and git
        takes only one of them.
        """
        with self._renewing:
            began = time.time()
            client.update_flow_run_labels(self._run_id, {**self._labels, lease.BEAT: repr(began)})
            if not self._lease.holds():
                self._take()
            self._lease.extend(began, self._ticket.lease_seconds)

    def keep_renewing(self) -> None:
        with get_client(sync_client=True) as client:
            while not self._over.wait(self._ticket.lease_seconds / _BEATS_A_LEASE):
                try:
                    if self._session and not reload(self._session).ended_at:
                        ensure_guard(self._session)
                    self.renew(client)
                except Exception as error:
                    log.warning("could not renew %s: %r", self._ticket.id, error)

    def stop_renewing(self) -> None:
        self._over.set()

    def _take(self) -> None:
        project, remote = self._project, remote_of(self._project)
        with changing_ticket(project, self._ticket.bead):
            while (now := held_ticket(project, remote, self._ticket.bead, self._ticket.id)).is_open:
                if tickets.mark(project, remote, now, "taken"):
                    return


@contextmanager
def holding_ticket(project: Project, ticket: Ticket) -> Iterator[Holder]:
    holder = Holder(project, ticket)
    renewer = threading.Thread(target=copy_context().run, args=[holder.keep_renewing], daemon=True)
    Lease(project, ticket.id).drop()  # A run that is tried again must win the ticket again.
    try:
        _take_ticket(holder)
        renewer.start()
        for session in sessions_of(project, ticket.bead):
            if not session.ended_at and session.ticket not in (None, ticket.id):
                end_session(session, TAKEN_BACK)
        slots.reconcile(current.client())
        yield holder
    finally:
        holder.stop_renewing()
        if renewer.is_alive():
            renewer.join()
        hand_back(current.client(), current.run_id())


@step("take the ticket")
def _take_ticket(holder: Holder) -> None:
    holder.renew(current.client())


def hand_back(client: SyncPrefectClient, flow_run_id: str) -> None:
    """Tell the lead that it need not wait out the lease, unless the agent may still be running."""
    sessions = sessions_of_run_everywhere(flow_run_id)
    if not all(session.ended_at for session in sessions):
        return
    if sessions:
        Lease(sessions[-1].project, str(sessions[-1].ticket)).drop()
        leave_note(current.poster(client), flow_run_id, _receipt(sessions[-1]))
    client.update_flow_run_labels(UUID(flow_run_id), {lease.BEAT: lease.OVER})


def _receipt(session: Session) -> dict[str, object]:
    runs = [session, *reviewers_of(session)]
    used = {
        "minutes": sum(map(seconds_spent, runs)) / 60,
        "tokens": sum(each.tokens_in + each.tokens_out for each in runs),
        "turns": sum(map(turns.count_turns, runs)),
        "attempts": session.attempts,
    }
    told = {"summary": evidence.summary_of(session), "evidence": evidence.evidence_of(session)}
    return {"used": used, **told}
