"""A bead: one work item, under Beads' own field names."""

import math
import time
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

CONTAINER_TYPES = frozenset({"epic", "milestone", "convoy"})
# Beads' own machinery, which `bd ready` never lists.
PLUMBING_TYPES = frozenset({"merge-request", "gate", "molecule", "message", "agent", "role", "rig"})
BUILT_IN_STATUSES = frozenset(
    {"open", "in_progress", "blocked", "deferred", "closed", "pinned", "hooked", "tombstone"}
)
DEFAULT_PRIORITY = 2


class Edge(NamedTuple):
    target: str
    kind: str
    metadata: object = None

    @property
    def is_external_blocker(self) -> bool:
        """Whether it waits for another project, as in `external:PROJECT:CAPABILITY`."""
        return self.target.startswith("external:") and self.kind in ("blocks", "conditional-blocks")


class Bead:
    """A record, read once and never changed. A field that makes no sense is a `ValueError`."""

    __slots__ = (
        "defer_until",
        "edges",
        "fields",
        "id",
        "issue_type",
        "priority",
        "ready_in_bd",
        "status",
    )

    def __init__(self, fields: dict[str, Any], *, ready_in_bd: bool = False) -> None:
        self.fields = fields
        self.ready_in_bd = ready_in_bd
        self.id = _id(fields.get("id"), "id")
        self.status = _word(str(fields.get("status") or "open"), "_")
        self.issue_type = _word(str(fields.get("issue_type") or "task"), "-")
        self.priority = read_priority(fields.get("priority"))
        self.defer_until = _deferral(fields.get("defer_until"))
        self.edges = _edges(fields.get("dependencies") or [])

    def __repr__(self) -> str:
        return f"Bead({self.id!r}, {self.status})"

    @property
    def title(self) -> str:
        return self._text("title")

    @property
    def description(self) -> str:
        return self._text("description")

    @property
    def design(self) -> str:
        return self._text("design")

    @property
    def acceptance_criteria(self) -> str:
        return self._text("acceptance_criteria")

    @property
    def notes(self) -> str:
        return self._text("notes")

    @property
    def assignee(self) -> str:
        return self._text("assignee").strip()

    @property
    def labels(self) -> list[str]:
        labels = self.fields.get("labels") or []
        listed = labels if isinstance(labels, list) else str(labels).split(",")
        return [str(label).strip() for label in listed]

    @property
    def agent(self) -> str | None:
        """The agent that a label `agent:<name>` asks for."""
        for label in self.labels:
            if label.lower().startswith("agent:"):
                return label.partition(":")[2].strip()
        return None

    @property
    def is_container(self) -> bool:
        return self.issue_type in CONTAINER_TYPES

    @property
    def is_listed(self) -> bool:
        """Whether `bd ready` would list it, were it open and unblocked."""
        hidden = self._flag("ephemeral") or self._flag("pinned") or self._flag("is_template")
        return not (hidden or self.issue_type in PLUMBING_TYPES)

    @property
    def is_open(self) -> bool:
        """Whether its status lets work begin. As in bd, a deferral ends with its date."""
        if self.status == "deferred":
            return 0 < self.defer_until <= time.time()
        return self.status == "open" or (self.ready_in_bd and self.status not in BUILT_IN_STATUSES)

    @property
    def only_bd_can_judge(self) -> bool:
        """Whether its readiness rests on bd's settings: a custom status, or another project."""
        external = any(edge.is_external_blocker for edge in self.edges)
        return self.is_active and (external or self.status not in BUILT_IN_STATUSES)

    @property
    def hidden_until(self) -> float:
        """When its deferral ends: 0 if it has none, and never if it was deferred with no date."""
        return self.defer_until or (math.inf if self.status == "deferred" else 0.0)

    @property
    def is_for_agents(self) -> bool:
        return self.is_listed and not self.is_container and self.issue_type != "decision"

    @property
    def is_active(self) -> bool:
        """Whether it still holds back what depends on it."""
        return self.status not in ("closed", "pinned")

    def dependencies_but(self, dropped: Collection[str] = ()) -> list[dict[str, Any]]:
        """Its `dependencies` as they are stored, less those on these beads."""
        stored = zip(self.fields.get("dependencies") or [], self.edges, strict=True)
        unwanted = {each.lower() for each in dropped}
        return [record for record, edge in stored if edge.target.lower() not in unwanted]

    def as_json(self) -> dict[str, Any]:
        read = ("id", "title", "status", "priority", "issue_type")
        return self.fields | {name: getattr(self, name) for name in read}

    def _text(self, name: str) -> str:
        value = self.fields.get(name)
        if isinstance(value, list):
            return "\n".join(map(str, value))
        return "" if value is None else str(value)

    def _flag(self, name: str) -> bool:
        return name in self.fields and self._text(name).lower() in ("true", "1", "yes")


@dataclass(frozen=True)
class Draft:
    """A bead that has no id yet."""

    title: str
    description: str = ""
    issue_type: str = "task"
    priority: int = DEFAULT_PRIORITY
    parent: str | None = None
    blockers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    origin: str | None = None
    """The bead during whose work this one was found."""


def read_priority(value: object) -> int:
    if type(value) is int:
        return value
    if value in (None, ""):
        return DEFAULT_PRIORITY
    digits = str(value).strip().lower().removeprefix("p").removesuffix(".0")
    if not digits.isdecimal():
        raise ValueError(f"priority is {value!r}; use 0 (highest) to 4")
    return int(digits)


def read_timestamp(value: object, field: str) -> float:
    """Seconds since the epoch. A time with no offset is local time."""
    text = str(value).strip()
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        from dateutil.parser import parse

    year_first = text[:4].isdecimal()
    try:
        readings = {parse(text, dayfirst=first and not year_first) for first in (False, True)}
    except ValueError, OverflowError:
        readings = set()
    if len(readings) != 1:
        cause = "could be day-first or month-first" if readings else "is not a date"
        raise ValueError(f"{field} {value!r} {cause}; write it like 2030-01-31T09:00:00Z")
    return readings.pop().timestamp()


def write_timestamp(moment: float | None = None) -> str:
    return datetime.fromtimestamp(moment or time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def dependency(bead_id: str, other_id: str, kind: str = "blocks") -> dict[str, str]:
    return {"issue_id": bead_id, "depends_on_id": other_id, "type": kind}


def plain_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Field names in lower case, as bd reads them."""
    names = "".join(record)
    if names.islower() and " " not in names:
        return record
    return {_word(name, "_"): value for name, value in record.items()}


def _deferral(value: object) -> float:
    return read_timestamp(value, "defer_until") if value else 0.0


@lru_cache(maxsize=1024)
def _word(text: str, joiner: str) -> str:
    word = unicodedata.normalize("NFKC", text).strip().rstrip(".").lower()
    return word.replace(" ", joiner).replace("-", joiner).replace("_", joiner)


def _id(value: object, field: str) -> str:
    if type(value) not in (str, int) or not (text := str(value).strip()):
        raise ValueError(f'"{field}" is missing, or is not text')
    return text


def _edges(dependencies: object) -> list[Edge]:
    if not isinstance(dependencies, list):
        raise ValueError('"dependencies" is not a list')
    edges = []
    for record in dependencies:
        if not isinstance(record, dict):
            raise ValueError(
                f'dependency {record!r} should be like {{"depends_on_id": "app-1", '
                '"type": "blocks"}'
            )
        edge = plain_fields(record)
        target = _id(edge.get("depends_on_id"), "depends_on_id")
        kind = _word(str(edge.get("type") or "blocks"), "-")
        edges.append(Edge(target, kind, edge.get("metadata")))
    return edges
