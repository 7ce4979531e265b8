"""A running ACP agent, behind the SDK's connection, which runs in a thread of its own."""

import asyncio
import importlib.util
import json
import logging
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from gemba_tasks.agents.driver.pending_requests import Json
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.text import one_line

# The SDK's `__init__` builds a model of every message, which would double the driver's memory.
if "acp" not in sys.modules and (_package := importlib.util.find_spec("acp")):
    sys.modules["acp"] = importlib.util.module_from_spec(_package)

from acp.connection import Connection
from acp.exceptions import RequestError
from acp.meta import PROTOCOL_VERSION

# Opening a session waits for the user's MCP servers.
REPLY_SECONDS = 120
MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_STRAY_LINES = 1000
_MOST_UNHEARD = 100
_LINE_WIDTH = 500
_LONGEST_READ = 2000
_SERVED = ("session/update", "session/request_permission")
_UPGRADE = "Upgrade Gemba, or install a release of the agent that speaks that version."
_STARTING = threading.Lock()

Reply = Future[Json]
Listener = Callable[["Agent", Json, Reply | None], None]


class AgentGone(Refused):
    """The agent has exited, or was stopped because it hung or broke the protocol."""


class CallFailed(Refused):
    """The agent answered a call with an error."""

    def __init__(self, error: RequestError) -> None:
        super().__init__("agent_refused", str(error))
        self.number, self.data = error.code, error.data


class Agent:
    """An agent's process.

    From another thread, `deliver` gets each update, and each request for permission with its
    `Reply`. The receiver says when it has `heard` one. `read_log` gets each line of its log.
    """

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        deliver: Listener | None = None,
        read_log: Callable[[str], None] = lambda _: None,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._deliver, self._read_log = deliver, read_log
        self._capabilities: Json = {}
        self._in_turn = self._closed = False
        self._delivered = self._heard = 0
        self._log: deque[str] = deque(maxlen=5)
        try:
            # Away from the terminal, so that Ctrl-C misses it and its commands cannot prompt there.
            self._process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise AgentGone("agent_exited", f"{name} could not start: {error}") from error
        self._pipes = _Pipes(self._process, self._note, self._is_behind)
        self._connection = _soon(self._connect()).result()
        self._logger = _in_background(self._keep_log)
        _in_background(self._await_exit)

    @property
    def is_running(self) -> bool:
        return self._pipes.is_open and self._process.poll() is None

    @property
    def way_to_resume(self) -> str | None:
        """The method that opens an earlier session, if it has one."""
        if self.offers("resume"):
            return "session/resume"
        return "session/load" if self._capabilities.get("loadSession") is True else None

    def offers(self, name: str) -> bool:
        """Say whether it has an optional method of sessions, such as `fork`."""
        return isinstance(part(self._capabilities, "sessionCapabilities", dict).get(name), dict)

    def initialize(self) -> None:
        """Agree on the protocol, and learn what the agent can do."""
        client = {"name": "gemba", "version": "1"}
        said = self.call(
            "initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities={}, clientInfo=client
        )
        if (version := said.get("protocolVersion")) != PROTOCOL_VERSION:
            own = f"version {one_line(str(version), 20)} of the Agent Client Protocol"
            raise self.stop(f"speaks {own}, and Gemba version {PROTOCOL_VERSION}", _UPGRADE)
        self._capabilities = part(said, "agentCapabilities", dict)

    def call(self, method: str, **params: Any) -> Json:
        """Return the agent's answer. If none comes, stop it: a late one would mislead."""
        self._in_turn = False  # It replays a conversation that it loads.
        try:
            return self.outcome(self._request(method, params))
        except TimeoutError:
            raise self.stop(f"did not answer {method} in {REPLY_SECONDS} s") from None

    def prompt(self, session: str, text: str) -> Reply:
        """Start a turn. The call stays open until the turn ends."""
        self._in_turn = True
        blocks = [{"type": "text", "text": text}]
        return self._request("session/prompt", {"sessionId": session, "prompt": blocks})

    def outcome(self, call: Reply) -> Json:
        try:
            result = call.result(REPLY_SECONDS)
        except RequestError as error:
            raise CallFailed(error) from error
        except ConnectionError as error:
            raise self._gone() from error
        return result if isinstance(result, dict) else {}

    def cancel(self, session: str) -> None:
        _soon(self._connection.send_notification("session/cancel", {"sessionId": session}))

    def heard(self) -> None:
        self._heard += 1

    def stop(self, fault: str, fix: str = "") -> AgentGone:
        """Stop the agent for a fault, whose words follow its name. Return the error to tell."""
        self._pipes.fault = self._pipes.fault or fault
        return self._gone(fix)

    def close(self) -> None:
        """End the agent and its commands, which have a moment to save what they hold."""
        from gemba_tasks.backends.processes import end_all, marked_processes

        if not self._closed:
            self._closed = True
            end_all(lambda: marked_processes(None, self._process.pid))
            self._process.wait()
            _soon(self._connection.close()).result()

    def _request(self, method: str, params: Json) -> Reply:
        return _soon(self._connection.send_request(method, params))

    def _gone(self, fix: str = "") -> AgentGone:
        cause = f"{self._pipes.fault or 'closed its output'}, so Gemba stopped it"
        if not self._pipes.fault:
            with suppress(subprocess.TimeoutExpired):
                status = self._process.wait(2)
                cause = f"exited with status {status if status >= 0 else 128 - status}"
        self.close()
        self._logger.join(1)
        return AgentGone("agent_exited", "\n".join([f"{self.name} {cause}.", *self._log]), fix)

    async def _connect(self) -> Connection:
        await self._pipes.open()
        return Connection(self._handle, self._pipes)

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if not (self._deliver and method in _SERVED and isinstance(params, dict)):
            raise RequestError.method_not_found(method)
        if is_notification and not self._in_turn:
            return None
        reply: Reply | None = None if is_notification else Future()
        self._delivered += 1
        self._deliver(self, params, reply)
        return await asyncio.wrap_future(reply) if reply else None

    def _is_behind(self) -> bool:
        return self._in_turn and self._delivered - self._heard > _MOST_UNHEARD

    def _note(self, line: bytes) -> None:
        if text := one_line(line[:_LONGEST_READ].decode(errors="replace"), _LINE_WIDTH):
            self._log.append(text)

    def _keep_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stderr:
            while line := stderr.readline(65536):
                self._note(line)
                self._read_log(line[:_LONGEST_READ].decode(errors="replace"))

    def _await_exit(self) -> None:
        """Notice an exit even if a command that the agent left holds its output open."""
        self._process.wait()
        time.sleep(1)  # For its last words.
        _soon(self._pipes.close())


class _Pipes:
    """A transport for the SDK, whose own has no limits and drops stray output unseen."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        note: Callable[[bytes], None],
        is_behind: Callable[[], bool],
    ) -> None:
        self.fault = ""
        self.is_open = True
        self._process, self._note, self._is_behind = process, note, is_behind

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        self._lines = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        reading = asyncio.StreamReaderProtocol(self._lines)
        self._output, _ = await loop.connect_read_pipe(lambda: reading, self._process.stdout)
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, self._process.stdin)

    async def send(self, message: Json) -> None:
        self._input.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Json | None:
        await asyncio.sleep(0)  # The last message is handled before the next is read.
        while self._is_behind():
            await asyncio.sleep(0.01)
        try:
            for _ in range(MAX_STRAY_LINES):
                if not (line := await self._lines.readline()):
                    break
                with suppress(ValueError, RecursionError):
                    if isinstance(message := json.loads(line), dict) and "jsonrpc" in message:
                        return message
                self._note(line)  # A version manager's shim may print a notice.
            else:
                self.fault = f"printed {MAX_STRAY_LINES:,} lines in a row that are not ACP messages"
        except ValueError:
            self.fault = f"sent a message of over {MAX_MESSAGE_BYTES >> 20} MiB"
        await self.close()
        return None

    async def close(self) -> None:
        self.is_open = False
        self._output.close()
        self._input.close()


def part[T](message: object, key: str, kind: type[T]) -> T:
    """Read a value of an agent's message. One that is missing or of another kind is empty."""
    value = message.get(key) if isinstance(message, dict) else None
    return value if isinstance(value, kind) else kind()


def _soon[T](work: Coroutine[Any, Any, T]) -> Future[T]:
    with _STARTING:  # The doctor starts several agents side by side.
        return asyncio.run_coroutine_threadsafe(work, _loop())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    # What the SDK and asyncio would log, with a traceback, reaches the caller as an error.
    for name in ("acp", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    loop = asyncio.new_event_loop()
    _in_background(loop.run_forever)
    return loop


def _in_background(action: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    return thread
