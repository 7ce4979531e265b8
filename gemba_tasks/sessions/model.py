"""A session as the ledger held it at one moment."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from gemba_tasks.agents.profile import Profile
from gemba_tasks.agents.provider import Provider, Traits, provider_named
from gemba_tasks.backends.backend import Backend, backend_named
from gemba_tasks.project import Project

Outcome = Literal["completed", "failed", "canceled"]


@dataclass(frozen=True, repr=False)
class Session:
    project: Project
    id: str
    bead: str
    title: str
    epic: str | None
    ticket: str | None
    """Set if the bead came from the lead of several hosts, which then keeps it in Beads."""
    profile: Profile
    traits: Traits
    worktree: Path
    branch: str
    base: str
    """The branch that the work is for."""
    base_commit: str
    """Where the bead's own commits begin."""
    keep: bool
    flow_run_id: str | None
    flow_run_url: str | None
    created_at: float
    ended_at: float | None

    state: str
    """What the operator is shown. `store.update` derives it from the rest."""
    phase: str
    """What the agent was last seen, or said, to be doing."""
    state_source: str
    detail: str
    activity: str
    """The running or latest tool call."""
    degraded: str | None
    """Why the provider's events cannot be trusted now."""
    paused: bool

    process: Literal["none", "running", "exited", "stopping"]
    launches: int
    command: list[str]
    attach_command: list[str]
    pane_id: str | None
    container_id: str | None
    exit_status: int | None
    notes: dict[str, Any]
    """The provider's own state, such as the id of its conversation."""

    start_checkpoint: str | None
    signals: int
    reviewed: int
    """While below `signals`, something has happened that the run has yet to judge."""
    done: bool
    """The agent, or the operator, says that the work is finished."""
    waived: list[str]
    """Kinds of escalation that the operator has approved."""
    follow_up: str
    """Text to give the agent as soon as it can take it."""
    wake_at: float | None
    """When a provider's limit should have lifted."""
    finished: bool
    """The work was accepted. With `keep`, the agent lives on."""
    outcome: Outcome | None
    """Set when the end is decided; `ended_at` follows once all is cleared away."""

    slots: list[str]
    tokens_in: int
    tokens_out: int
    attempts: int
    """Failed checks and merges."""
    active_seconds: float
    active_since: float | None
    """On the monotonic clock, which stands still while the machine sleeps."""

    def __repr__(self) -> str:
        return f"Session({self.id}, {self.bead})"

    @property
    def agent(self) -> str:
        return self.profile.name

    @property
    def actor(self) -> str:
        """Who holds the bead, as Beads is told."""
        return f"gemba/{self.id}"

    @property
    def provider(self) -> Provider:
        return provider_named(self.profile.provider)

    @property
    def backend(self) -> Backend:
        return backend_named(self.profile.backend)

    @property
    def cwd(self) -> str:
        """The worktree, as the agent sees it."""
        return self.profile.container.cwd if self.profile.container else str(self.worktree)

    @cached_property
    def folder(self) -> Path:
        """The session's files. A container sees only `kit` and `spool`."""
        return self.project.state.joinpath("sessions", self.id)

    @property
    def kit(self) -> Path:
        """What the agent is given: the prompt, `bin`, `inbox` and the provider's files."""
        return self.folder / "kit"

    @property
    def inbox(self) -> Path:
        """Answers and commands for the provider's hooks or driver."""
        return self.kit / "inbox"

    @property
    def prompt_file(self) -> Path:
        return self.kit / "prompt.md"

    @property
    def spool(self) -> Path:
        return self.folder / "spool"

    @property
    def transcript(self) -> Path:
        return self.folder / "transcript.log"

    def caller_environment(self) -> dict[str, str]:
        """The variables of the command that dispatched it. They are deleted when it ends."""
        try:
            variables: dict[str, str] = json.loads((self.folder / "environment.json").read_text())
        except FileNotFoundError:
            return {}
        return variables
