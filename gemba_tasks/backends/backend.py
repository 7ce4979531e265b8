"""The contract between Gemba and a place where agents run."""

import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import Session


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    """Variables beside the caller's, which only a backend on the host passes on."""
    stdin: Path | None = None
    """A file in the kit to read instead of the terminal."""
    banner: Path | None = None
    """A file in the kit to show first."""
    typed: str | None = None
    """A first message, which Gemba types once the agent reads keys."""
    own_sandbox: bool = False
    """The agent confines its own commands, by its translation of the policy."""
    writes: tuple[Path, ...] = ()
    """What the agent CLI itself must write, beside what the policy allows."""
    reads: tuple[Path, ...] = ()
    """What stays read-only inside those."""
    driver: tuple[str, ...] = ()
    """A command that stays outside the sandbox, and starts the confined `argv` that follows it."""


class Handle(NamedTuple):
    attach_command: list[str]
    pane_id: str | None = None
    container_id: str | None = None


class Exit(NamedTuple):
    status: int | None
    """None if it was lost, as when the machine restarted."""
    cause: str

    @classmethod
    def of(cls, status: int) -> Exit:
        """Describe an exit from its status, as a shell gives it."""
        with suppress(ValueError):
            if status > 128:
                return cls(status, f"was killed by {signal.Signals(status - 128).name}")
        return cls(status, f"exited with status {status}")


class Finished(NamedTuple):
    status: int | None
    """None if it ran out of time."""
    output: str


class Backend(Protocol):
    """Where an agent and its commands run.

    Stateless: the CLI and the service both call it, with the session as it is in the ledger.

    The agent sees `session.kit` (read-only) and `session.spool` at their paths on the host, and its
    worktree at `session.cwd`. Its output is appended to `session.transcript`.
    """

    def check(self, profile: Profile, program: str) -> None:
        """Raise the reason why `program` cannot run here, before anything is claimed."""

    def prepare(self, session: Session) -> None:
        """Get ready to `run` and `start` in the session's worktree, which exists by now."""

    def start(self, session: Session, launch: Launch) -> Handle:
        """Start the agent. If it was started and not stopped since, find that one instead."""

    def poll(self, session: Session) -> Exit | None:
        """How the started agent ended, or None while it runs. It must be nearly free."""

    def screen(self, session: Session, lines: int) -> str:
        """The last lines of its terminal, also after it has exited."""

    def reads_keys(self, session: Session) -> bool:
        """Whether the agent has taken its terminal out of line mode, as prompts and TUIs do."""

    def paste(self, session: Session, text: str) -> None:
        """Paste text whole, bracketed if the agent asked for that, and press nothing."""

    def press(self, session: Session, *keys: str) -> None:
        """Press keys by their tmux names: `Enter`, `Escape`, `Down`, `C-c`, `C-u`."""

    def freeze(self, session: Session) -> None:
        """Return once none of the session's processes, those of `run` too, can write."""

    def thaw(self, session: Session) -> None: ...

    def stop(self, session: Session) -> None:
        """End all of the session's processes and no others. `run` and `start` still work."""

    def run(
        self,
        session: Session,
        argv: Sequence[str],
        env: dict[str, str],
        seconds: float,
        folder: Path | None = None,
    ) -> Finished:
        """Run a command where the agent runs, with or without one, keeping its last 1 MiB.

        It is confined as the agent is. `folder` is another checkout to run in than the worktree.
        """

    def git(self, session: Session, args: Sequence[str]) -> Finished:
        """Run git in the worktree, without hooks. Output: stdout, then stderr if it failed."""

    def sync_branch(self, session: Session) -> None:
        """Make the session's branch the same for the agent and in the project's repository."""

    def release(self, session: Session) -> None:
        """Give up what `prepare` took. The session is over, and stopped."""

    def sweep(self, live_session_ids: Callable[[], Collection[str]]) -> None:
        """Remove this `GEMBA_HOME`'s panes or containers that no live session owns.

        List them first and ask for the ids after, so that a session born meanwhile is safe.
        """
