"""The owner of a bead that came with a ticket: the lead, which is reached through the remote."""

import time
from collections.abc import Callable
from typing import TypeVar

from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.waiting import Patience
from gemba_tasks.hosts import tickets
from gemba_tasks.hosts.remote_epic import changing_ticket, fetch_epic, held_ticket, remote_of
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.scm.branches import epic_branch
from gemba_tasks.scm.git import is_ancestor

T = TypeVar("T")


class RemoteOwner:
    here = False

    def __init__(self, session: Session) -> None:
        assert session.epic and session.ticket
        self._session, self._epic, self._ticket = session, session.epic, session.ticket

    def claim(self) -> None:
        """Do nothing: the lead claimed the bead before it sent the ticket."""

    def settle(self) -> None:
        """Do nothing: the lead settles the bead once it reads the ticket."""

    def await_epic(self) -> None:
        """Do nothing: no checkout holds the remote's branch."""

    def epic_tip(self) -> str:
        project = self._session.project
        return self._patiently(lambda: fetch_epic(project, remote_of(project), self._epic))

    def move_epic(self, old: str, new: str) -> bool:
        """Move the branch and mark the ticket. A host that has lost the ticket cannot."""
        return self._patiently(lambda: self._move(old, new))

    def _move(self, old: str, new: str) -> bool:
        project, bead = self._session.project, self._session.bead
        remote, ref = remote_of(project), f"refs/heads/{epic_branch(self._epic)}"
        with changing_ticket(project, bead):
            ticket = held_ticket(project, remote, bead, self._ticket)
            if ticket.state == "landed" and is_ancestor(project.root, new, old):
                return True
            return tickets.land(project, remote, ticket, ref, old, new)

    def _patiently(self, action: Callable[[], T]) -> T:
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
