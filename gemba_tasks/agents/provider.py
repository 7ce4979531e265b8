"""The contract between Gemba and one kind of agent."""

import importlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from gemba_tasks.agents.profile import Profile
    from gemba_tasks.backends.backend import Launch
    from gemba_tasks.sessions.escalations import Escalation
    from gemba_tasks.sessions.events import Event
    from gemba_tasks.sessions.model import Session
    from gemba_tasks.sessions.spool import Report

PROVIDERS = {
    "claude": "claude.provider:Claude",
    "codex": "codex.provider:Codex",
    "opencode": "opencode:OpenCode",
    "shell": "shell:Shell",
    "generic": "invoked:Invoked",
}

Fidelity = Literal["Integrated", "Managed", "Invoked"]
Delivery = Literal["confirmed", "queued", "unconfirmed"]
Decision = Literal["approve", "deny", "modify", "defer"]


@dataclass(frozen=True)
class Traits:
    """What a profile can observe and do. It is derived, never declared."""

    fidelity: Fidelity
    hooks: str
    """`claude_code`, `prompt_command`, `driver` or `none`."""
    mcp: bool
    lacks: dict[str, str] = field(default_factory=dict)
    """Capabilities that it lacks, each with a reason that can follow '"NAME" ...'."""
    limitations: list[str] = field(default_factory=list)
    observes_turns: bool = False
    """It emits `turn_started` and `turn_ended`. Otherwise each start or send is one turn."""
    runs_to_exit: bool = False
    """It exits when it is through, so Gemba waits for that even after `bead-done`."""
    reports_tokens: bool = False


class Provider(Protocol):
    """Stateless: the CLI and the service both call it. State goes in `session.notes`."""

    def traits(self, profile: "Profile") -> Traits: ...

    def program(self, profile: "Profile") -> str:
        """What must be on `PATH`. Raise `Refused` for a profile that cannot work."""

    def launch(self, session: "Session", prompt: str) -> "Launch":
        """How to start a fresh agent on `prompt`, which is also in `session.prompt_file`."""

    def translate(self, session: "Session", report: "Report") -> Iterable["Event"]:
        """Events for a report on one of the provider's own channels.

        Runs once for each report, in order, inside the ledger's transaction, so it must be quick.
        """

    def observe(self, session: "Session") -> Iterable["Event"]:
        """Events that no report announces, such as a dialog or silent hooks.

        Runs at each sync, and at least every few seconds, in one process at a time and outside
        the ledger's transaction. It must be nearly free when all is well.
        """

    def send(self, session: "Session", text: str) -> Delivery:
        """Deliver one turn, once. Raise `Refused` if nothing was sent."""

    def interrupt(self, session: "Session") -> None:
        """End the running turn, and return once its `turn_ended` is recorded."""

    def answer(
        self, session: "Session", escalation: "Escalation", decision: Decision, text: str
    ) -> None:
        """Answer an escalation that this provider opened with a `request`."""

    def rewind(self, session: "Session", keep_turns: int) -> None:
        """Make the idle agent forget all but its first turns. Keep the old conversation."""

    def return_to(self, session: "Session", notes: dict[str, object]) -> None:
        """Go back to the conversation of the time when `session.notes` was `notes`."""


@cache
def provider_named(name: str) -> Provider:
    module, _, attribute = PROVIDERS[name].partition(":")
    provider: Provider = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)()
    return provider
