"""What every conversation under the driver has: queued turns, requests, and their reports."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

from gemba_tasks.agents.driver import pane
from gemba_tasks.agents.driver.pending_requests import Json, PendingRequests
from gemba_tasks.agents.driver.reporter import Reporter
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.text import count

MAX_QUEUED_TURNS = 100
MAX_QUEUED_BYTES = 1024 * 1024

# Wraps an action so that a call from any thread has the driver's main thread do it.
Later = Callable[[Callable[..., object]], Callable[..., None]]


class Conversation(ABC):
    """One agent's turns and requests. Only the driver's main thread may call it.

    A method that raises `Refused` leaves the driver running. Any other error ends it.
    """

    def __init__(self, name: str, reporter: Reporter) -> None:
        self.name = name
        self.requests = PendingRequests(reporter)
        self._reporter = reporter
        self._queue: deque[str] = deque()
        self._task_is_queued = True
        self._queue_as_reported: list[str] = []
        self._turn = ""
        """The turn that has been reported as started, and not as ended."""
        self._interrupting = False

    def begin(self, task: str) -> None:
        self._queue.append(task)
        self._advance()

    def send(self, text: str) -> str:
        turns = [*self._queued_turns(), text]
        if len(turns) > MAX_QUEUED_TURNS or len("".join(turns).encode()) > MAX_QUEUED_BYTES:
            full = f"the queue holds at most {MAX_QUEUED_TURNS} turns, and 1 MiB in all."
            raise Refused("queue_full", full, "Wait, or interrupt.")
        self._queue.append(text)
        self._advance()
        if self._queue:
            pane.show("- Queued", text)
        return "queued" if self._queue else "confirmed"

    def report(self) -> None:
        """Send the events so far. The queue goes with them, so that it outlives the driver."""
        if (queued := self._queued_turns()) != self._queue_as_reported:
            self._queue_as_reported = queued
            self._reporter.emit("notes", queued=queued or None)
        self._reporter.flush()

    @abstractmethod
    def interrupt(self) -> str:
        """End the running turn, if there is one, and return its id."""

    @abstractmethod
    def answer(self, request: str, decision: str, text: str, *, typed: bool) -> None: ...

    @abstractmethod
    def go_back(self, thread: str | None, turn: str | None) -> None:
        """Carry on in a copy of `thread` that ends with `turn`, or with no thread in a new one."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _advance(self) -> None:
        """Start the next queued turn, if it can start now."""

    def _next_turn(self) -> str:
        self._task_is_queued = False
        return self._queue.popleft()

    def _start_turn(self, turn: str, prompt: str, notes: Json) -> None:
        self._turn = turn
        self._reporter.emit("turn_started", prompt=prompt, notes=notes)
        pane.show("> Turn", prompt)

    def _end_turn(self, reply: str, ending: Json) -> None:
        """Report the turn's end, and start the next unless this one was interrupted."""
        self._reporter.emit("turn_ended", reply=reply, **ending)
        pane.show(f"= Turn ended: {ending['ending']}", ending.get("error", ""))
        if self._interrupting and self._queue:
            dropped = f"The interrupt dropped {count(len(self._queue), 'queued turn')}."
            pane.show(f"! {dropped}", "\n".join(self._queue))
            self._reporter.emit("state", state="ready", note=dropped)
            self._queue.clear()
        self._turn, self._interrupting = "", False
        try:
            self._advance()
        except Refused as error:
            prompt = f"A queued turn could not start. {error.message}"
            pane.show(f"! {prompt}")
            self._reporter.emit("asked", kind="provider_error", prompt=prompt)

    def _queued_turns(self) -> list[str]:
        """The turns that wait, less the task, which every new driver is given anyway."""
        return list(self._queue)[self._task_is_queued :]


def interaction_mode() -> str:
    return os.environ.get("GEMBA_INTERACTION_MODE", "balanced")
