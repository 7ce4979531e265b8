"""A client for `codex app-server`, which speaks one JSON-RPC message a line on stdio."""

import itertools
import json
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from gemba_tasks.agents.driver.pending_requests import Json
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.text import printable

Listener = Callable[["AppServer", Json | None], None]

# The driver prints whole items, so it need not be woken for each of their fragments.
_UNWANTED = [
    "item/agentMessage/delta",
    "item/commandExecution/outputDelta",
    "item/plan/delta",
    "item/reasoning/summaryPartAdded",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
]
# Starting a thread waits for the user's MCP servers.
REPLY_SECONDS = 120
_FIX = "Check that Codex runs, and is up to date:  codex doctor"


class ServerGone(GembaError):
    """The app server has exited, or was closed because it hung."""


class CallFailed(Refused):
    """The app server answered a call with an error."""


class AppServer:
    """A running server. `deliver` gets its notifications and requests in a thread, then None."""

    def __init__(self, program: str, deliver: Listener) -> None:
        # Away from the terminal, so that Ctrl-C misses it and its commands cannot prompt there.
        self._process = subprocess.Popen(
            [program, "app-server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._ids = itertools.count(1)
        self._replies: SimpleQueue[Json | None] = SimpleQueue()
        self._log: deque[str] = deque(maxlen=5)
        self._logger = threading.Thread(target=self._keep_log, daemon=True)
        self._logger.start()
        threading.Thread(target=self._read, args=(deliver,), daemon=True).start()

    def initialize(self) -> None:
        # Permission profiles, forking before a turn and stopping commands are all experimental.
        capabilities = {"experimentalApi": True, "optOutNotificationMethods": _UNWANTED}
        client = {"name": "gemba", "version": "1"}
        self.call("initialize", clientInfo=client, capabilities=capabilities)
        self._write({"method": "initialized"})

    def call(self, method: str, **params: Any) -> Json:
        """Return the server's answer. If none comes, close it: a late one would mislead."""
        self._write({"id": next(self._ids), "method": method, "params": params})
        try:
            reply = self._replies.get(timeout=REPLY_SECONDS)
        except Empty:
            self.close()
            cause = f"codex app-server did not answer {method} in {REPLY_SECONDS} s."
            raise ServerGone("codex_exited", cause, _FIX) from None
        if reply is None:
            raise self.gone()
        if "error" in reply:
            cause = reply["error"]["message"]
            raise CallFailed("codex_refused", f"Codex refused {method}: {cause}", _FIX)
        result: Json = reply["result"]
        return result

    def answer(self, request_id: int | str, result: Json) -> None:
        self._write({"id": request_id, "result": result})

    def reject(self, request_id: int | str, reason: str) -> None:
        self._write({"id": request_id, "error": {"code": -32601, "message": reason}})

    def gone(self) -> ServerGone:
        self.close()
        self._logger.join(1)
        cause = f"codex app-server exited with status {self._process.returncode}."
        return ServerGone("codex_exited", f"{cause}\n{printable(''.join(self._log))}".strip(), _FIX)

    def close(self) -> None:
        """End the server's input, at which it saves the conversation and ends its commands."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self._process.kill()
            self._process.wait()

    def _write(self, message: Json) -> None:
        assert self._process.stdin
        try:
            print(json.dumps(message), file=self._process.stdin, flush=True)
        except BrokenPipeError as error:
            raise self.gone() from error

    def _read(self, deliver: Listener) -> None:
        assert self._process.stdout
        try:
            for line in self._process.stdout:
                if not line.startswith("{"):  # A version manager's shim may print a notice.
                    self._log.append(line)
                    continue
                message = json.loads(line)
                # The server numbers its own requests too, so only `method` tells them apart.
                if "method" in message:
                    deliver(self, message)
                else:
                    self._replies.put(message)
        finally:
            self._replies.put(None)
            deliver(self, None)

    def _keep_log(self) -> None:
        assert self._process.stderr
        for line in self._process.stderr:
            self._log.append(line)
