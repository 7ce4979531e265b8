"""Who keeps a bead and its epic's branch: this host, or the lead that sent a ticket for it."""

from typing import Protocol

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.hosts.remote_owner import RemoteOwner
from gemba_tasks.ledger import escalations, evidence
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.scm.epic_branches import checked_out_refusal, move_epic_branch, open_epic_branch

CHECKED_OUT = "epic_checked_out"
_ENDINGS = {"failed": "failed", "canceled": "was canceled"}


class BeadOwner(Protocol):
    here: bool
    """Whether this host can read the bead, and dispatch it again."""

    def claim(self) -> None:
        """Mark the bead as the session's."""

    def settle(self) -> None:
        """Close the bead if its work was accepted, or else give it back."""

    def await_epic(self) -> None:
        """Wait until the epic's branch may be moved."""

    def epic_tip(self) -> str: ...

    def move_epic(self, old: str, new: str) -> bool:
        """Land the bead by moving the epic's branch. False if that is no longer at `old`."""


def owner_of(session: Session) -> BeadOwner:
    return RemoteOwner(session) if session.ticket else LocalOwner(session)


class LocalOwner:
    here = True

    def __init__(self, session: Session) -> None:
        self._session, self._project, self._epic = session, session.project, session.epic or ""

    def claim(self) -> None:
        open_store(self._project).claim(self._session.bead, self._session.actor)

    def settle(self) -> None:
        session, beads = self._session, open_store(self._project)
        try:
            if session.accepted:
                beads.close(session.bead, f"Done by {session.agent} on {session.branch}.")
            else:
                beads.release(session.bead, session.actor)
            if session.launches:
                ending = _ENDINGS.get(session.outcome or "", "ended")
                why = "" if session.accepted else f"\nIt {ending}: {session.detail}"
                beads.comment(session.bead, evidence.summary_of(session) + why)
        except GembaError as error:
            if error.code != "unknown_bead":
                prompt = f"The bead could not be updated: {error}\nGemba keeps trying."
                escalations.escalate(session, "beads_degraded", prompt, urgency="advisory")
                raise

    def await_epic(self) -> None:
        # The work is done and verified, so it waits for the operator rather than fail.
        session = self._session
        if refusal := checked_out_refusal(self._project, self._epic):
            progress.report(str(refusal))
            escalations.escalate(session, CHECKED_OUT, str(refusal), answers={})
            wait_until(
                lambda: (
                    reload(session).outcome or not checked_out_refusal(self._project, self._epic)
                ),
                every=0.5,
            )
            if reload(session).outcome:
                raise refusal
        escalations.close_kinds(session, [CHECKED_OUT], "the branch is free")

    def epic_tip(self) -> str:
        return open_epic_branch(self._project, self._epic, self._session.base)

    def move_epic(self, old: str, new: str) -> bool:
        return old == new or move_epic_branch(self._project, self._epic, old, new)
