"""What a scripted model is asked, and the steps that a test can have it answer with."""

import json
import threading
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Say:
    """Reply in words, which ends the turn."""

    text: str


@dataclass(frozen=True)
class Call:
    """Call a tool by the name that the agent CLI gives it."""

    name: str
    arguments: dict
    namespace: str | None = None


@dataclass(frozen=True)
class Shell:
    """Run a command with whichever shell tool the agent CLI has."""

    command: str


@dataclass(frozen=True)
class Write:
    """Create a file with whichever file tool the agent CLI has."""

    path: str
    content: str


@dataclass(frozen=True)
class Mcp:
    """Call a tool of an MCP server."""

    tool: str
    arguments: dict = field(default_factory=dict)
    server: str = "gemba"


@dataclass
class Fail:
    """Answer with an HTTP error until `recover()`; then go on to the next step."""

    status: int
    message: str = "scripted failure"
    type: str = "invalid_request_error"
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)
    """More keys of the error in the body."""
    failing: bool = True

    def recover(self):
        self.failing = False


@dataclass
class Hang:
    """Hold the request until `release()`; then go on to the next step."""

    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        self.released.set()


@dataclass
class Request:
    """One request to the model, in any protocol."""

    body: dict
    entries: list
    """The conversation as `(kind, text)`; a kind is `user`, `assistant`, `call` or `result`."""

    @property
    def prompts(self):
        return self._texts("user")

    @property
    def prompt(self):
        """The newest user message."""
        return "".join(self.prompts[-1:])

    @property
    def results(self):
        """What the tools returned, oldest first."""
        return self._texts("result")

    @property
    def calls_made(self):
        """How many tools the model has called since the newest user message."""
        kinds = [kind for kind, _ in reversed(self.entries)]
        return kinds[: kinds.index("user")].count("call") if "user" in kinds else 0

    def mentions(self, words):
        """Whether the words are anywhere in the request, system prompt and tools included."""
        return json.dumps(words)[1:-1] in json.dumps(self.body)

    def _texts(self, wanted):
        return [text for kind, text in self.entries if kind == wanted]
