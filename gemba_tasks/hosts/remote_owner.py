"""The owner of a bead that came with a ticket: the lead, which is reached through the remote."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.waiting import Patience
from gemba_tasks.hosts import tickets
from gemba_tasks.hosts.remote_epic import changing_ticket, fetch_epic, held_ticket, remote_of
from gemba_tasks.ledger import database
from gemba_tasks.ledger.landings import Landing
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.scm.branches import epic_branch
from gemba_tasks.scm.git import is_ancestor
from gemba_tasks.sessions.lifecycle import set_outcome


class RemoteOwner:
    here = False

    def __init__(self, session: Session) -> None:
        assert session.epic and session.ticket
        self._session, self._epic = session, session.epic

    def claim(self) -> None:
        """Do nothing: the lead claimed the bead before it sent the ticket."""

    def settle(self) -> None:
        """Do nothing: the lead settles the bead once it reads the ticket."""

    def epic_is_free(self) -> bool:
        return True  # No checkout holds the remote's branch.

    def epic_tip(self) -> str:
        project = self._session.project
        return self._patiently(lambda: fetch_epic(project, remote_of(project), self._epic))

    def has_landed(self) -> bool:
        ticket = self._patiently(lambda: self._ticket_of(self._session))
        return bool(ticket and ticket.state == "landed")

    def move_epic(
        self,
        old: str,
        steps: Sequence[tuple[Session, Landing]],
        wanted: Callable[[], bool],
        record: Callable[[], None],
    ) -> bool:
        """Move the branch and mark the tickets in one push. A host that has lost one cannot."""
        if moved := wanted() and self._patiently(lambda: self._move(old, steps)):
            with database.transaction(self._session.project):
                record()
        return moved

    def _move(self, old: str, steps: Sequence[tuple[Session, Landing]]) -> bool:
        project, new = self._session.project, steps[-1][1].commit
        remote, ref = remote_of(project), f"refs/heads/{epic_branch(self._epic)}"
        with ExitStack() as locks:
            landed = []
            for session, landing in steps:
                locks.enter_context(changing_ticket(project, session.bead))
                if not (ticket := self._ticket_of(session)):
                    return False
                if ticket.state != "landed":
                    landed.append(replace(ticket, onto=landing.onto, head=landing.commit))
            if not landed and is_ancestor(project.root, new, old):
                return True
            return tickets.mark_landed(project, remote, landed, ref, old, new)

    def _ticket_of(self, session: Session) -> tickets.Ticket | None:
        """Read the session's ticket. If that was taken back, end the session and return None."""
        project = session.project
        try:
            return held_ticket(project, remote_of(project), session.bead, str(session.ticket))
        except Refused as refusal:
            if refusal.code != "ticket_withdrawn":
                raise
            set_outcome(session, "failed", " ".join(str(refusal).split()))
            return None

    def _patiently[T](self, action: Callable[[], T]) -> T:
        """Outlast a remote that does not answer, since the work is finished."""
        patience = Patience(TransientError)
        try:
            while True:
                with patience.tolerate():
                    return action()
                if reload(self._session).outcome:
                    return action()
                time.sleep(3)
        except TransientError as fault:
            raise GembaError(fault.code, fault.message, fault.fix) from fault
