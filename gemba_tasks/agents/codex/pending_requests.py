"""The requests that wait for the operator."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from gemba_tasks.agents.codex import pane
from gemba_tasks.agents.codex.app_server import Json
from gemba_tasks.agents.codex.asks import Ask
from gemba_tasks.agents.codex.reporter import Reporter
from gemba_tasks.core.errors import Refused


class Waiting(NamedTuple):
    ask: Ask
    number: int
    request_id: int | str | None
    """Codex's id, or None for a question of the driver's own."""
    deliver: Callable[[Json], None]


class Desk:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._counter = itertools.count(1)
        self._waiting: dict[str, Waiting] = {}

    def keys_by_number(self) -> dict[int, str]:
        return {each.number: key for key, each in self._waiting.items()}

    def open(self, ask: Ask, request_id: int | str | None, deliver: Callable[[Json], None]) -> None:
        number = next(self._counter)
        self._waiting[ask.key] = Waiting(ask, number, request_id, deliver)
        pane.show(f"? Request {number}", f"{ask.prompt}\n{pane.HOW_TO_ANSWER.format(number)}")
        self._reporter.emit("asked", **ask.as_event())

    def find(self, key: str, decision: str) -> Waiting:
        if not (waiting := self._waiting.get(key)):
            raise Refused(
                "already_answered",
                "that request has been answered or withdrawn.",
                "List the open ones:  gemba escalations",
            )
        if (answers := waiting.ask.answers) and decision not in answers:
            raise Refused("no_such_answer", f"that request takes only: {', '.join(answers)}.")
        return waiting

    def answer(self, waiting: Waiting, decision: str, text: str, *, typed: bool) -> None:
        self._close(waiting, f"answered {decision}" + (" in the pane" if typed else ""))
        if (result := waiting.ask.result(decision, text)) is not None:
            waiting.deliver(result)

    def withdraw(self, request_id: int | str) -> None:
        for waiting in [each for each in self._waiting.values() if each.request_id == request_id]:
            self._close(waiting, "withdrawn by Codex")

    def deny_all(self) -> None:
        """Deny every open request, so that no sub-agent waits on one that a turn's end closed."""
        for waiting in list(self._waiting.values()):
            self._close(waiting, "the turn ended")
            if (result := waiting.ask.result("deny", "")) is not None:
                waiting.deliver(result)

    def _close(self, waiting: Waiting, resolution: str) -> None:
        del self._waiting[waiting.ask.key]
        pane.show(f"- Request {waiting.number}: {resolution}")
        self._reporter.emit("settled", request=waiting.ask.key, resolution=resolution)
