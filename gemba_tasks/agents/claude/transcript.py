"""Claude Code's transcripts: one JSON entry a line, in a format that is its own and may grow."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from gemba_tasks.files import write_atomically

Entry = dict[str, Any]
_TAIL_BYTES = 1024 * 1024
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def replies(lines: Iterable[bytes]) -> Iterator[Entry]:
    """The model's replies. One of several blocks has an entry for each, under one id."""
    return (entry for entry in map(_entry, lines) if entry.get("type") == "assistant")


def tokens(reply: Entry) -> list[int]:
    """Input, cached or not, and output."""
    usage = reply["message"].get("usage") or {}
    return [sum(usage.get(name) or 0 for name in _INPUT_COUNTS), usage.get("output_tokens") or 0]


def replies_between(transcript: Path, start: float, end: float) -> list[Entry]:
    with transcript.open("rb") as file:
        file.seek(max(transcript.stat().st_size - _TAIL_BYTES, 0))
        found = list(replies(file))
    return [
        reply["message"]
        for reply in found
        if start < datetime.fromisoformat(reply["timestamp"]).timestamp() < end
    ]


def fork_after(transcript: Path, prompt_id: str) -> Path | None:
    """Copy a conversation, up to the end of one prompt's turn, under a new id.

    None if that leaves nothing. Raises `LookupError` if the prompt is not in it.
    """
    with transcript.open("rb") as file:
        links = [_links(_entry(line)) for line in file]
    own = [number for number, link in enumerate(links) if link["promptId"] == prompt_id]
    if not own:
        raise LookupError(prompt_id)
    end = len(links)
    later = (link for link in links[own[-1] :] if _begins_other_turn(link, prompt_id))
    if following := next(later, None):
        # Its parent, not the line before it: a prompt that was interrupted early is a dead branch.
        parent = following["parentUuid"] or following["logicalParentUuid"]
        if not parent:
            return None
        ends = (number + 1 for number, link in enumerate(links) if link["uuid"] == parent)
        end = next(ends, links.index(following))
    fork = transcript.with_stem(str(uuid4()))
    with transcript.open("rb") as file:
        kept = b"".join(line for _, line in zip(range(end), file, strict=False))
    old, new = (f'Id":"{path.stem}"'.encode() for path in (transcript, fork))
    write_atomically(fork, kept.replace(old, new))
    return fork


def _begins_other_turn(link: Entry, prompt_id: str) -> bool:
    return link["promptId"] not in (None, prompt_id) or link["subtype"] == "compact_boundary"


def _links(entry: Entry) -> Entry:
    names = ("uuid", "parentUuid", "logicalParentUuid", "promptId", "subtype")
    return {name: entry.get(name) for name in names}


def _entry(line: bytes) -> Entry:
    with suppress(ValueError):  # The last line may be half written.
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}
