"""The requests that wait for the operator."""

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gemba_tasks.agents.driver import pane
from gemba_tasks.agents.driver.reporter import Reporter
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.text import spelled_out

Json = dict[str, Any]
REASON = "\nIts reason: "
_SHOWN_WHOLE = 19_000


@dataclass(frozen=True)
class Ask:
    kind: str
    prompt: str
    result: Callable[[str, str], Json | None]
    """The agent's answer for a decision and its text; None while a request has more questions."""
    choices: list[str] = field(default_factory=list)
    answers: dict[str, str] | None = None
    command: str | None = None
    """What it wants to run outside the sandbox, if that is all that it asks."""
    key: str = field(default_factory=lambda: os.urandom(8).hex())
    """An agent numbers requests from 0 at each start, so a late answer could match its ids."""

    def as_event(self) -> Json:
        shown = {"kind": self.kind, "prompt": self.prompt, "choices": self.choices}
        data = {"command": self.command} if self.command else None
        return shown | {"answers": self.answers, "request": self.key, "data": data}


def permission(prompt: str, reason: str | None, result: Callable[[bool], Json]) -> Ask:
    """Ask for leave. `result` makes the agent's answer from whether it was given."""
    # What is approved must be what was shown, and escalations drop escapes and cut long text.
    prompt = spelled_out(prompt)
    if len(prompt) > _SHOWN_WHOLE:
        prompt = f"This is too long to show whole. Read all of it in the pane first.\n{prompt}"
    prompt += f"{REASON}{reason}" if reason else ""
    return Ask("permission_prompt", prompt, lambda word, _: result(word == "approve"))


def wants_to_run(agent: str, command: str) -> str:
    return f"{agent} wants to run: {command}"


class Waiting(NamedTuple):
    ask: Ask
    number: int
    request_id: int | str | None
    """The agent's id, or None for a question of the driver's own."""
    deliver: Callable[[Json], None]


class PendingRequests:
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
            self._close(waiting, "withdrawn by the agent")

    def deny_all(self) -> None:
        """Deny every open request, so that no sub-agent waits on one that a turn's end closed."""
        for waiting in list(self._waiting.values()):
            self._close(waiting, "the turn ended")
            if (result := waiting.ask.result("deny", "")) is not None:
                waiting.deliver(result)

    def cancel_all(self, result: Json) -> None:
        """Give every open request this result, which is no decision."""
        for waiting in list(self._waiting.values()):
            self._close(waiting, "the turn ended")
            waiting.deliver(result)

    def _close(self, waiting: Waiting, resolution: str) -> None:
        del self._waiting[waiting.ask.key]
        pane.show(f"- Request {waiting.number}: {resolution}")
        self._reporter.emit("settled", request=waiting.ask.key, resolution=resolution)
