"""The contract between Gemba and one kind of agent."""

from collections.abc import Iterable
from typing import Literal, Protocol

from gemba_tasks.backends.backend import Launch
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions.events import Event
from gemba_tasks.sessions.spool import Report

Delivery = Literal["confirmed", "queued", "unconfirmed"]
Decision = Literal["approve", "always", "deny", "modify", "defer"]


class Provider(Protocol):
    """How Gemba starts, hears and steers one kind of agent.

    Stateless: the CLI and the service both call it. State goes in `session.notes`.
    """

    def traits(self, profile: Profile) -> Traits: ...

    def program(self, profile: Profile) -> str:
        """What must be on `PATH`. Raise `Refused` for a profile that cannot work."""

    def launch(self, session: Session, prompt: str) -> Launch:
        """How to start a fresh agent on `prompt`, which is also in `session.prompt_file`."""

    def translate(self, session: Session, report: Report) -> Iterable[Event]:
        """Events for a report on one of the provider's own channels.

        Runs once for each report, in order, inside the ledger's transaction, so it must be quick.
        """

    def observe(self, session: Session) -> Iterable[Event]:
        """Events that no report announces, such as a dialog or silent hooks.

        Runs at each sync, and at least every few seconds, in one process at a time and outside
        the ledger's transaction. It must be nearly free when all is well.
        """

    def send(self, session: Session, text: str) -> Delivery:
        """Deliver one turn, once. Raise `Refused` if nothing was sent."""

    def interrupt(self, session: Session) -> None:
        """End the running turn, and return once its `turn_ended` is recorded."""

    def answer(
        self, session: Session, escalation: Escalation, decision: Decision, text: str
    ) -> None:
        """Answer an escalation that this provider opened with a `request`."""

    def rewind(self, session: Session, keep_turns: int) -> None:
        """Make the idle agent forget all but its first turns. Keep the old conversation."""

    def return_to(self, session: Session, notes: dict[str, object]) -> None:
        """Go back to the conversation of the time when `session.notes` was `notes`."""
