"""The driver's loop, which runs in a session's pane.

The agent, the keyboard and the inbox each have a thread that only queues work, which the main
thread does.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from gemba_tasks.agents.driver import inbox, pane
from gemba_tasks.agents.driver.conversation import Conversation, Later
from gemba_tasks.agents.driver.pending_requests import Json
from gemba_tasks.agents.driver.reporter import Reporter
from gemba_tasks.core.errors import GembaError, Refused, UsageError, explain


class Driver:
    def __init__(self, channel: str, converse: Callable[[Reporter, Later], Conversation]) -> None:
        if "GEMBA_INBOX" not in os.environ:
            raise UsageError(
                "no_session",
                "the driver only works inside a session that Gemba started.",
                "Start one:  gemba dispatch BEAD --agent NAME",
            )
        self._work: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._inbox = Path(os.environ["GEMBA_INBOX"])
        self._task = Path(os.environ["GEMBA_PROMPT_FILE"]).read_text(encoding="utf-8")
        reporter = Reporter(Path(os.environ["GEMBA_SPOOL"]), channel)
        self._conversation = converse(reporter, self._later)

    def run(self) -> None:
        conversation = self._conversation
        signal.signal(signal.SIGINT, lambda *_: self._work.put(conversation.interrupt))
        _in_background(pane.read_typing, self._later(self._typed))
        _in_background(inbox.listen, self._inbox, self._later(self._read_inbox))
        pane.show(f"{conversation.name}, driven by Gemba. {pane.HELP}")
        try:
            conversation.begin(self._task)
            while True:
                conversation.report()
                self._work.get()()
        finally:
            conversation.report()
            conversation.close()

    def _later(self, action: Callable[..., object]) -> Callable[..., None]:
        return lambda *arguments: self._work.put(partial(action, *arguments))

    def _read_inbox(self) -> None:
        for path, command in inbox.take_commands(self._inbox):
            try:
                reply = self._obey(command, typed=False)
            except Refused as error:
                reply = {"error": error.as_json()}
            self._conversation.report()  # So that the sender has the events with the reply.
            inbox.reply_to(path, reply)

    def _typed(self, typed: bytes) -> None:
        try:
            if command := pane.command_in(typed, self._conversation.requests.keys_by_number()):
                self._obey(command, typed=True)
        except Refused as error:
            pane.show(f"! {error.message}", error.fix)

    def _obey(self, command: Json, *, typed: bool) -> Json:
        conversation = self._conversation
        match command:
            case {"do": "send", "text": text}:
                return {"delivery": conversation.send(text)}
            case {"do": "interrupt"}:
                return {"turn": conversation.interrupt()}
            case {"do": "answer", "request": request, "decision": decision, "text": text}:
                conversation.answer(request, decision, text.strip(), typed=typed)
            case {"do": "go_back", "thread": thread, "turn": turn}:
                conversation.go_back(thread, turn)
            case _:
                raise Refused(
                    "unknown_command", "the driver is of another version.", "Recycle the session."
                )
        return {}


@contextmanager
def exiting_on_failure() -> Iterator[None]:
    """Show why the driver cannot go on, and exit."""
    try:
        yield
    except (GembaError, OSError) as error:
        known = explain(error)
        pane.show(f"gemba: {known.message}", known.fix)
        sys.exit(known.exit_status)


def _in_background(action: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=action, args=arguments, daemon=True).start()
