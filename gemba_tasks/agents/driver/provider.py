"""A Managed agent's provider. It hears the driver's reports, and commands it through the inbox."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from gemba_tasks.agents.driver import inbox, reporter
from gemba_tasks.agents.driver.pending_requests import REASON, wants_to_run
from gemba_tasks.agents.invoked import Invoked
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import GembaError, Refused, error_from_json
from gemba_tasks.core.text import spelled_out
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.events import last_event_id
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox import approvals
from gemba_tasks.sessions.capabilities import VERBS
from gemba_tasks.sessions.events import Asked, Event, event_from
from gemba_tasks.sessions.provider import Decision, Delivery
from gemba_tasks.sessions.spool import Report
from gemba_tasks.sessions.sync import await_event, sync

NO_CONTAINER = "cannot run in a container, since its driver needs Python and Gemba"
_PATIENCE_SECONDS = 60
# The agent can write to the spool too, so the channel carries only what the driver sends.
_EVENTS = {"asked", "settled", "turn_ended", "turn_started"}
_EVENTS |= {"notes", "output", "state", "tool", "usage"}


class Managed(Invoked):
    """Steers an agent through the driver, which reports on the channel of the provider's name."""

    def name(self, session: Session) -> str:
        """Return what the driver calls the agent."""
        return session.agent

    def translate(self, session: Session, report: Report) -> Iterable[Event]:
        if report.channel != session.profile.provider:
            return ()
        body = report.json()
        if body["version"] != reporter.VERSION:
            raise ValueError("it is not from this version of the driver")
        return [event for kind, data in body["events"] for event in self._read(session, kind, data)]

    def send(self, session: Session, text: str) -> Delivery:
        reply = self._command(session, do="send", text=text)
        delivery: Delivery = reply["delivery"] if reply else "unconfirmed"
        return delivery

    def interrupt(self, session: Session) -> None:
        before = last_event_id(session)
        if self._confirmed(session, do="interrupt")["turn"] and not await_event(
            session, self, before, lambda event: event.kind == "turn_ended", _PATIENCE_SECONDS
        ):
            message = f"{self.name(session)} did not end its turn."
            raise GembaError("not_interrupted", message, _look(session))

    def answer(
        self, session: Session, escalation: Escalation, decision: Decision, text: str
    ) -> None:
        word = "approve" if decision == "always" else decision
        self._confirmed(session, do="answer", request=escalation.request, decision=word, text=text)
        if decision == "always":
            approvals.remember(session, approvals.to_leave(escalation.data["command"]))

    def rewind(self, session: Session, keep_turns: int) -> None:
        kept = turns.list_turns(session)[:keep_turns]
        self.return_to(session, kept[-1].notes if kept else {})

    def return_to(self, session: Session, notes: dict[str, object]) -> None:
        self._confirmed(session, do="go_back", thread=notes.get("thread"), turn=notes.get("turn"))

    def _read(self, session: Session, kind: str, data: dict[str, Any]) -> list[Event]:
        if kind not in _EVENTS:
            raise ValueError("it is not from this version of the driver")
        event = self._with_approvals(session, event_from(kind, "driver", data))
        return [event] if event else []

    def _with_approvals(self, session: Session, event: Event) -> Event | None:
        """Offer `always` for a command, or answer for the user if they have said so before."""
        if not isinstance(event, Asked) or not (command := (event.data or {}).get("command")):
            return event
        if approvals.is_approved(session, approvals.to_leave(command)):
            answer = {"do": "answer", "request": event.request, "decision": "approve", "text": ""}
            inbox.post(session.inbox, answer)
            return None
        # The agent can write the spool, so only what the user is shown may be remembered.
        wording = spelled_out(wants_to_run(self.name(session), command))
        shown = event.prompt.partition(REASON)[0] == wording
        return replace(event, answers=approvals.WITH_ALWAYS) if shown else event

    def _command(self, session: Session, **command: object) -> dict[str, Any] | None:
        """Return the driver's reply, or None if it took the command and gave none."""
        if session.paused:
            resume = f"Resume it:  gemba resume {session.bead}"
            raise Refused("unavailable", f"{session.bead} is paused.", resume)
        posted = inbox.post(session.inbox, command)
        reply = None

        def is_over() -> bool:
            nonlocal reply
            reply = inbox.collect_reply(posted)
            return reply is not None or bool(backend_of(session).poll(session))

        try:
            wait_until(is_over, _PATIENCE_SECONDS, every=0.005)
        finally:
            withdrawn = inbox.withdraw(posted)
        if withdrawn:
            message = f"the driver of {self.name(session)} did not respond, so nothing was sent."
            raise Refused("driver_silent", message, _look(session))
        sync(session, self)
        if reply and "error" in reply:
            raise error_from_json(reply["error"], Refused.exit_status)
        return reply

    def _confirmed(self, session: Session, **command: object) -> dict[str, Any]:
        if (reply := self._command(session, **command)) is None:
            message = f"the driver of {self.name(session)} did not confirm that."
            raise GembaError("unconfirmed", message, _look(session))
        return reply


def managed_traits(
    profile: Profile, limitations: list[str], lacks: dict[str, str], *, reports_tokens: bool
) -> Traits:
    """Return the traits of an agent under the driver, with those of its own."""
    shared = [
        "The pane shows a transcript and takes typed lines; it is not the agent's own screen.",
        "An interrupt also drops the turns that were queued.",
    ]
    return Traits(
        "Managed",
        hooks="driver",
        mcp=not profile.container,
        lacks=dict.fromkeys(VERBS, NO_CONTAINER) if profile.container else lacks,
        limitations=[f"It {NO_CONTAINER}."] if profile.container else [*shared, *limitations],
        observes_turns=True,
        reports_tokens=reports_tokens,
    )


def _look(session: Session) -> str:
    return (
        f"See its output:  gemba peek {session.bead}\nOr replace it:   gemba recycle {session.bead}"
    )
