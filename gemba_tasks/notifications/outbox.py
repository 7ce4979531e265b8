"""Notices that wait to be sent: a JSON file each, so that they outlast the service.

A file has the variables of the command that the news is for, since those say where it goes.
"""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gemba_tasks.core import caller
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home, state_folder
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.masking import masked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import first_few, one_line
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.notifications.channels import Channel, Message, channels

# A message goes once no notice has joined it for the first, or at the latest after the second.
QUIET_SECONDS, LONGEST_WAIT_SECONDS = 5, 60
_FORMAT = 1
_PATIENT = ".patient"
_MOST_LINES = 10
_LINE_WIDTH = 300


@dataclass(frozen=True)
class Notice:
    event: str
    project: str
    bead: str | None
    text: str
    escalation: str | None = None
    """If this is closed by the time that the notice is sent, it is dropped."""
    patient: bool = False
    """It waits the longest time for company, as one failure in an epic does for the rest."""


@dataclass(frozen=True)
class Delivery:
    channel: Channel
    message: Message
    variables: dict[str, str]


def notice_for(event: str, project: Project, payload: Mapping[str, Any]) -> Notice | None:
    """Word the notice of an event, if it is news for the user."""
    bead, detail = payload.get("bead") or payload.get("epic"), payload.get("detail")
    match event:
        case "escalation.opened" if payload["urgency"] == "blocking":
            asked = one_line(payload["prompt"], _LINE_WIDTH // 2)
            text = f"{bead} waits for you: {asked}  (gemba respond {payload['escalation']})"
        case "session.failed":
            text = f"{bead} failed: {detail}"
        case "session.passed_on" if payload["turns"]:
            text = f"{bead}: {detail}"
        case "epic.completed":
            text = f"{bead} is finished: {detail}."
        case "epic.failed" | "epic.canceled":
            text = f"{bead} has stopped: {detail}.  (gemba show {bead})"
        case "pull_request.stuck":
            text = f"{bead}'s pull request: {one_line(str(detail), 200)}  {payload['url']}"
        case "report.ready":
            return Notice(event, str(project.root), None, str(detail))
        case _:
            return None
    patient = event.startswith("session.") and bool(payload.get("epic"))
    return Notice(event, str(project.root), bead, text, payload.get("escalation"), patient)


def post(notice: Notice) -> bool:
    """Leave a notice for the caller, and tell whether there is any way to send it."""
    if not channels():
        return False
    text = masked(notice.text)
    # A report is laid out already, and fits on a screen.
    fields = asdict(notice) | {
        "text": text if notice.event == "report.ready" else one_line(text, _LINE_WIDTH)
    }
    record = {"format": _FORMAT, "notice": fields, "variables": caller.environment()}
    path = state_folder("notices") / f"{time.time_ns()}{_PATIENT if notice.patient else ''}.json"
    write_atomically(path, json.dumps(record).encode())
    return True


def is_overdue() -> bool:
    """Tell whether a notice has waited so long that the event about it must have been lost."""
    return any(_age(path) > 2 * LONGEST_WAIT_SECONDS for path in _waiting()[:1])


def collect() -> list[Delivery]:
    """Wait for the news to settle, and take it all: one message for each project and channel."""
    groups: dict[tuple[str, str], tuple[Channel, dict[str, str], list[Notice]]] = {}
    with locked(state_folder("notices") / Lock.NOTICES):
        while (waiting := _waiting()) and _may_grow(waiting):
            time.sleep(0.2)
        for notice, variables in _take(waiting):
            with caller.acting_for(variables):
                for channel in channels():
                    key = (notice.project, channel.key)
                    groups.setdefault(key, (channel, variables, []))[2].append(notice)
    return [
        Delivery(channel, grouped(notices), variables)
        for channel, variables, notices in groups.values()
    ]


def grouped(notices: list[Notice]) -> Message:
    """Make one message of a project's notices. It is named for an epic's, or else the first."""
    first, *others = sorted(notices, key=lambda each: not each.event.startswith("epic."))
    lines = first_few([each.text for each in (first, *others)], _MOST_LINES)
    return Message(first.event, first.project, first.bead, "\n".join(lines))


def _take(paths: list[Path]) -> Iterator[tuple[Notice, dict[str, str]]]:
    for path in paths:
        text = path.read_bytes()
        path.unlink()
        # A power loss may have left it empty.
        if not text or (record := json.loads(text))["format"] != _FORMAT:
            continue
        notice = Notice(**record["notice"])
        if not notice.escalation or _is_open(Project(Path(notice.project)), notice.escalation):
            yield notice, record["variables"]


def _is_open(project: Project, escalation_id: str) -> bool:
    return any(each.id == escalation_id for each in open_escalations(project))


def _waiting() -> list[Path]:
    return sorted(home().glob("notices/*.json"))


def _may_grow(waiting: list[Path]) -> bool:
    patient = all(_PATIENT in path.suffixes for path in waiting)
    return (patient or _age(waiting[-1]) < QUIET_SECONDS) and _age(
        waiting[0]
    ) < LONGEST_WAIT_SECONDS


def _age(path: Path) -> float:
    return abs(time.time() - int(path.stem.removesuffix(_PATIENT)) / 1e9)
