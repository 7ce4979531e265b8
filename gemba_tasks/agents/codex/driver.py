"""`gemba-codex-driver`, which runs in a session's pane and drives `codex app-server`.

Codex, the keyboard and the inbox each have a thread that only queues work; the main thread does it.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from gemba_tasks.agents.codex import inbox, pane
from gemba_tasks.agents.codex.app_server import AppServer, CallFailed, Json
from gemba_tasks.agents.codex.conversation import Conversation
from gemba_tasks.agents.codex.options import DRIVER, Options, parse_options
from gemba_tasks.agents.codex.reporter import Reporter
from gemba_tasks.core.errors import GembaError, Refused, UsageError, explain


class Driver:
    def __init__(self, options: Options) -> None:
        self._work: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._inbox = Path(os.environ["GEMBA_INBOX"])
        reporter = Reporter(Path(os.environ["GEMBA_SPOOL"]))
        connect = partial(AppServer, options.codex, self._later(self._hear))
        self._conversation = Conversation(options, reporter, connect)

    def run(self, task: str) -> None:
        conversation = self._conversation
        signal.signal(signal.SIGINT, lambda *_: self._work.put(conversation.interrupt))
        _in_background(pane.read_typing, self._later(self._typed))
        _in_background(inbox.listen, self._inbox, self._later(self._read_inbox))
        pane.show(f"Codex, driven by Gemba. {pane.HELP}")
        try:
            conversation.begin(task)
            while True:
                conversation.report()
                self._work.get()()
        finally:
            conversation.report()
            conversation.server.close()

    def _later(self, action: Callable[..., object]) -> Callable[..., None]:
        return lambda *arguments: self._work.put(partial(action, *arguments))

    def _hear(self, server: AppServer, message: Json | None) -> None:
        if server is not self._conversation.server:
            return  # It was replaced after a login.
        if message is None:
            raise server.gone()
        self._conversation.hear(message)

    def _read_inbox(self) -> None:
        for path, command in inbox.take_commands(self._inbox):
            try:
                reply = self._obey(command, typed=False)
            except (Refused, CallFailed) as error:
                reply = {"error": error.as_json()}
            self._conversation.report()  # So that the sender has the events with the reply.
            inbox.reply_to(path, reply)

    def _typed(self, typed: bytes) -> None:
        try:
            if command := pane.command_in(typed, self._conversation.desk.keys_by_number()):
                self._obey(command, typed=True)
        except (Refused, CallFailed) as error:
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


def main() -> None:
    try:
        options = parse_options(sys.argv[1:])
        if "GEMBA_INBOX" not in os.environ:
            raise UsageError(
                "no_session",
                f"{DRIVER} only works inside a session that Gemba started.",
                "Start one:  gemba dispatch BEAD --agent codex",
            )
        task = Path(os.environ["GEMBA_PROMPT_FILE"]).read_text(encoding="utf-8")
        Driver(options).run(task)
    except (GembaError, OSError) as error:
        known = explain(error)
        pane.show(f"gemba: {known.message}", known.fix)
        sys.exit(known.exit_status)


def _in_background(action: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=action, args=arguments, daemon=True).start()


if __name__ == "__main__":
    main()
