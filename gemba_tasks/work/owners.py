"""Who keeps a bead and its epic's branch: this host, or the lead that sent a ticket for it."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.hosts.remote_owner import RemoteOwner
from gemba_tasks.ledger import escalations, evidence, landings
from gemba_tasks.ledger.landings import Landing
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import Session, live_sessions, reload
from gemba_tasks.scm.epic_branches import checked_out_refusal
from gemba_tasks.work import epic_branch
from gemba_tasks.work.gate import Gate

CHECKED_OUT = "epic_checked_out"
_ENDINGS = {"failed": "failed", "canceled": "was canceled"}


class BeadOwner(Protocol):
    here: bool
    """Whether this host can read the bead, and dispatch it again."""

    def claim(self) -> None:
        """Mark the bead as the session's."""

    def settle(self) -> None:
        """Close the bead if its work was accepted, or else give it back."""

    def epic_is_free(self) -> bool:
        """Tell whether the epic's branch may be moved now."""

    def epic_tip(self) -> str:
        """Return the commit that the next landing goes onto."""

    def has_landed(self) -> bool:
        """Tell whether the session's work has landed without the ledger's knowing."""

    def move_epic(
        self,
        old: str,
        steps: Sequence[tuple[Session, Landing]],
        wanted: Callable[[], bool],
        record: Callable[[], None],
    ) -> bool:
        """Land these beads, all or none. False if the branch has left `old`, or is not `wanted`.

        `record` is called in a transaction, if they land.
        """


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
                reason = f"Done by {session.agent} on {session.branch}."
                if session.epic:
                    epic_branch.restore(self._project, session.epic)
                landings.record_closing(self._project, session.bead, session.actor, reason)
                beads.close(session.bead, reason)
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

    def epic_is_free(self) -> bool:
        # The work is done, so it waits for the operator rather than fail.
        project, epic_id = self._project, self._epic
        asked = [
            it.session for it in escalations.open_escalations(project) if it.kind == CHECKED_OUT
        ]
        askers = [it for it in live_sessions(project) if it.id in asked and it.epic == epic_id]
        if not (refusal := checked_out_refusal(project, epic_id)):
            for session in askers:
                escalations.close_kinds(session, [CHECKED_OUT], "the branch is free")
            return True
        if not askers:
            progress.report(str(refusal))
            escalations.escalate(self._session, CHECKED_OUT, str(refusal), answers={})
        time.sleep(0.5)
        return False

    def epic_tip(self) -> str:
        session = self._session
        settings = session_settings(session)
        gate = Gate(self._project, settings, session, lambda: not reload(session).outcome)
        return epic_branch.reconcile(gate, self._epic, session.base_commit)

    def has_landed(self) -> bool:
        return False  # The ledger is written first.

    def move_epic(
        self,
        old: str,
        steps: Sequence[tuple[Session, Landing]],
        wanted: Callable[[], bool],
        record: Callable[[], None],
    ) -> bool:
        def record_if_wanted() -> bool:
            if still := wanted():
                record()
            return still

        new = steps[-1][1].commit
        return epic_branch.advance(self._project, self._epic, old, new, record_if_wanted)
