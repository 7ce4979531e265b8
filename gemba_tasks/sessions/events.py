"""What happens in a session, in words that no provider owns.

An event's values may come from an agent, so each is checked against its type as it is made.
"""

import time
from dataclasses import KW_ONLY, dataclass, field, fields
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from gemba_tasks.ledger.events import Source

ToolStatus = Literal["started", "finished", "failed"]
Phase = Literal["initializing", "ready", "working", "prompting", "stalled"]


@dataclass(frozen=True)
class Event:
    source: Source
    _: KW_ONLY
    at: float = field(default_factory=lambda: time.time())

    def __post_init__(self) -> None:
        for each in fields(self):
            if not _fits(getattr(self, each.name), each.type):
                raise ValueError(f"the {each.name} of {type(self).__name__} is of the wrong type")

    def values(self) -> dict[str, Any]:
        """Return what is particular to this kind of event."""
        return {name: each for name, each in vars(self).items() if name not in ("source", "at")}


@dataclass(frozen=True)
class State(Event):
    state: Phase
    note: str | None = None


@dataclass(frozen=True)
class TurnStarted(Event):
    prompt: str = ""
    notes: dict[str, Any] = field(default_factory=dict)
    """The provider's own, kept with the turn."""
    unannounced: bool = False
    """The provider inferred it, so it is no receipt for a message."""


@dataclass(frozen=True)
class Steered(Event):
    """The agent took more text into the running turn."""

    prompt: str


@dataclass(frozen=True)
class TurnEnded(Event):
    reply: str | None = None
    ending: Literal["finished", "interrupted", "error", "limited"] = "finished"
    error: str | None = None
    retry_at: float | None = None
    """When a limit lifts, if that is known."""
    no_credit: bool = False
    """The error is that the account cannot pay, which no wait mends."""
    background: bool = False
    """A command of the agent's still runs, and its end will begin another turn."""
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tool(Event):
    name: str
    summary: str = ""
    status: ToolStatus = "finished"
    files: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Usage(Event):
    """Tokens since the last such event. With a `model` they are one request's, and get a price."""

    input: int = 0
    output: int = 0
    model: str | None = None
    tier: str | None = None
    request: str | None = None
    """Names a request that may be reported again, with what it has grown by."""
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """These three are parts of the request's whole input, as in `ModelRequest`."""


@dataclass(frozen=True)
class Asked(Event):
    """The agent needs the operator. The values are those of an `Escalation`."""

    kind: str
    prompt: str
    urgency: Literal["blocking", "advisory"] = "blocking"
    answers: dict[str, str] | None = None
    choices: list[str] = field(default_factory=list)
    request: str | None = None
    data: dict[str, Any] | None = None


@dataclass(frozen=True)
class Answered(Event):
    """A request of the provider's was answered without Gemba. With none named, all were."""

    request: str | None = None
    resolution: str = "answered in the pane"


@dataclass(frozen=True)
class Done(Event):
    """The agent says that the bead is finished."""

    note: str | None = None


@dataclass(frozen=True)
class Output(Event):
    """Something that the agent wants kept as evidence."""

    name: str
    text: str


@dataclass(frozen=True)
class Degraded(Event):
    reason: str | None
    """Why the provider's events have stopped, or None once they flow again."""


@dataclass(frozen=True)
class Notes(Event):
    notes: dict[str, Any]
    """Merged into the session's, where None deletes a key."""


@dataclass(frozen=True)
class Capable(Event):
    """The agent has shown what it can do. The values replace those of the session's `Traits`."""

    lacks: dict[str, str]
    limitations: list[str]
    reports_tokens: bool


@dataclass(frozen=True)
class Exited(Event):
    status: int | None
    cause: str


@dataclass(frozen=True)
class Rejected(Event):
    """A report could not be applied, and was set aside."""

    reason: str


# By the name under which the ledger and a driver's reports have each.
KINDS: dict[str, type[Event]] = {
    "state": State,
    "turn_started": TurnStarted,
    "steered": Steered,
    "turn_ended": TurnEnded,
    "tool": Tool,
    "usage": Usage,
    "asked": Asked,
    "settled": Answered,
    "done": Done,
    "output": Output,
    "degraded": Degraded,
    "notes": Notes,
    "capable": Capable,
    "exited": Exited,
    "rejected": Rejected,
}
NAMES = {kind: name for name, kind in KINDS.items()}


def event_from(name: str, source: Source, values: dict[str, Any]) -> Event:
    """Make an event from its name and values, as a driver reports them."""
    return Notes(source, values) if name == "notes" else KINDS[name](source, **values)


def _fits(value: object, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value in arguments
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in arguments)
    if origin is list:
        return isinstance(value, list) and all(_fits(each, arguments[0]) for each in value)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(each, arguments[1]) for each in value.values())
    return hint is Any or isinstance(value, int | float if hint is float else hint)
