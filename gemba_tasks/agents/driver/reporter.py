"""The driver's events, on their way to the spool."""

import json
from pathlib import Path
from typing import Any

from gemba_tasks.sessions.spool import write_report

VERSION = 1
LONGEST_TEXT = 500_000


class Reporter:
    """Sends the events of one step as one report, so a queued turn never shows as a gap."""

    def __init__(self, spool: Path, channel: str) -> None:
        self._spool, self._channel = spool, channel
        self._events: list[tuple[str, dict[str, Any]]] = []

    def emit(self, event: str, /, **data: Any) -> None:
        # A report over the spool's limit would be dropped whole.
        texts = {name: each[:LONGEST_TEXT] for name, each in data.items() if isinstance(each, str)}
        self._events.append((event, data | texts))

    def flush(self) -> None:
        if self._events:
            body = json.dumps({"version": VERSION, "events": self._events}, ensure_ascii=False)
            write_report(self._spool, self._channel, body.encode(errors="replace"))
            self._events.clear()
