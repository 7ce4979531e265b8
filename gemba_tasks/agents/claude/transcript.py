"""Claude Code's transcripts: one JSON entry a line, in a format that is its own and may grow."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from gemba_tasks.backends.docker.layout import container_home
from gemba_tasks.backends.docker.untrusted import UntrustedFolder
from gemba_tasks.core.files import write_atomically
from gemba_tasks.ledger.sessions import Session

Entry = dict[str, Any]
MAX_TRANSCRIPT_BYTES = 512 * 1024 * 1024
_TAIL_BYTES = 1024 * 1024
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def replies(lines: Iterable[bytes]) -> Iterator[Entry]:
    """The model's replies. One of several blocks has an entry for each, under one id."""
    return (entry for entry in map(_entry, lines) if entry.get("type") == "assistant")


def last_turn_end(lines: Iterable[bytes]) -> float:
    """Return when a turn last ended with all its Stop hooks run, or 0 if none did."""
    ends = (entry for entry in map(_entry, lines) if entry.get("subtype") == "turn_duration")
    return max((datetime.fromisoformat(end["timestamp"]).timestamp() for end in ends), default=0)


def tokens(reply: Entry) -> list[int]:
    """Count a reply's tokens: input, cached or not, and output."""
    usage = reply["message"].get("usage") or {}
    return [sum(usage.get(name) or 0 for name in _INPUT_COUNTS), usage.get("output_tokens") or 0]


def pricing(reply: Entry) -> dict[str, Any]:
    """Return what the price of a reply depends on, beside its tokens."""
    message = reply["message"]
    usage = message.get("usage") or {}
    return {
        "model": message.get("model"),
        "tier": usage.get("speed"),
        "request": message["id"],
        "cache_read": usage.get("cache_read_input_tokens") or 0,
        "cache_write": usage.get("cache_creation_input_tokens") or 0,
        "cache_write_1h": (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
    }


@dataclass(frozen=True)
class Transcript:
    """One conversation's file. In a container, the agent chose both its name and its content."""

    path: Path
    container_home: Path | None = None

    @classmethod
    def of(cls, session: Session, path: object) -> Transcript:
        return cls(Path(str(path)), container_home(session) if session.profile.container else None)

    def modified(self) -> float | None:
        """When the file was last written. None if there is no such file within reach."""
        with self._open() as file:
            return os.fstat(file.fileno()).st_mtime if file else None

    def replies_between(self, start: float, end: float) -> list[Entry]:
        return [
            reply["message"]
            for reply in replies(self._last_lines(_TAIL_BYTES))
            if start < datetime.fromisoformat(reply["timestamp"]).timestamp() < end
        ]

    def fork_after(self, prompt_id: str) -> Path | None:
        """Copy the conversation, up to the end of one prompt's turn, under a new id.

        None if that leaves nothing. Raises `LookupError` if the prompt is not in it.
        """
        lines = self._last_lines(MAX_TRANSCRIPT_BYTES)
        if sum(map(len, lines)) >= MAX_TRANSCRIPT_BYTES:
            raise LookupError("the transcript is over 512 MiB")
        if not (end := _end_of_turn([_links(_entry(line)) for line in lines], prompt_id)):
            return None
        fork = self.path.with_stem(str(uuid4()))
        old, new = (f'Id":"{path.stem}"'.encode() for path in (self.path, fork))
        kept = b"".join(line.replace(old, new) for line in lines[:end])
        if home := self.container_home:
            UntrustedFolder(home).write(str(fork.relative_to(home)), kept)
        else:
            write_atomically(fork, kept)
        return fork

    def _last_lines(self, size: int) -> list[bytes]:
        with self._open() as file:
            if not file:
                return []
            length = os.fstat(file.fileno()).st_size
            file.seek(max(length - size, 0))
            return file.read(min(length, size)).splitlines(keepends=True)

    def _open(self) -> AbstractContextManager[BinaryIO | None]:
        folder = self.container_home or self.path.parent.resolve()
        path = self.path if self.container_home else folder / self.path.name
        within = self.path.is_absolute() and path.is_relative_to(folder) and ".." not in path.parts
        if not (within and folder.is_dir()):
            return nullcontext()
        return UntrustedFolder(folder).open(str(path.relative_to(folder)))


def _end_of_turn(links: list[Entry], prompt_id: str) -> int:
    own = [number for number, link in enumerate(links) if link["promptId"] == prompt_id]
    if not own:
        raise LookupError("it is not in Claude Code's transcript")
    later = (link for link in links[own[-1] :] if _begins_other_turn(link, prompt_id))
    if not (following := next(later, None)):
        return len(links)
    # Its parent, not the line before it: a prompt that was interrupted early is a dead branch.
    if not (parent := following["parentUuid"] or following["logicalParentUuid"]):
        return 0
    ends = (number + 1 for number, link in enumerate(links) if link["uuid"] == parent)
    return next(ends, links.index(following))


def _begins_other_turn(link: Entry, prompt_id: str) -> bool:
    return link["promptId"] not in (None, prompt_id) or link["subtype"] == "compact_boundary"


def _links(entry: Entry) -> Entry:
    names = ("uuid", "parentUuid", "logicalParentUuid", "promptId", "subtype")
    return {name: entry.get(name) for name in names}


def _entry(line: bytes) -> Entry:
    with suppress(ValueError, RecursionError):  # The last line may be half written.
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}
