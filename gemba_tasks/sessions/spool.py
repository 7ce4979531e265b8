"""The spool: a folder where an agent leaves one file for each report.

A report is named `CHANNEL.ANYTHING`, and is written under a name that starts with a dot and then
renamed. It holds JSON, or names and values with a NUL after each, which a shell can write without
quoting. It may come from a container, so it is untrusted.
"""

import json
import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemba_tasks.core.files import write_atomically

MAX_REPORT_BYTES = 8 * 1024 * 1024
_BATCH = 200


@dataclass(frozen=True)
class Report:
    path: Path
    at: float
    key: str
    """Differs between two reports even if they had the same name."""

    @property
    def channel(self) -> str:
        return self.path.name.partition(".")[0]

    def body(self) -> bytes:
        """Read the report. Raise `ValueError` for anything but a plain file within the limit."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise ValueError("it is not a plain file") from error
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_REPORT_BYTES:
                raise ValueError("it is not a plain file of at most 8 MiB")
            return os.read(descriptor, status.st_size)
        finally:
            os.close(descriptor)

    def json(self) -> dict[str, Any]:
        if isinstance(value := json.loads(self.body().decode(errors="replace")), dict):
            return value
        raise ValueError("it is not a JSON object")

    def fields(self) -> dict[str, str]:
        words = self.body().decode(errors="replace").split("\0")
        return dict(zip(words[::2], words[1::2], strict=False))


def pending_reports(spool: Path) -> list[Report]:
    """The oldest reports, in the order they were made."""
    found = []
    with suppress(FileNotFoundError), os.scandir(spool) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if not entry.name.startswith(".") and not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    found.append((status.st_mtime_ns, _natural(entry.name), entry.name, status))
    return [
        Report(spool / name, min(written / 1e9, time.time()), f"{name!a}:{status.st_ino}:{written}")
        for written, _, name, status in sorted(found)[:_BATCH]
    ]


def write_report(spool: Path, channel: str, body: bytes) -> None:
    write_atomically(spool / f"{channel}.{time.time_ns()}.{os.getpid()}", body)


def _natural(name: str) -> list[tuple[int, str]]:
    """Sort by the numbers in a report's name, a time or a pid, since file times are coarse."""
    return [(len(part), part) for part in name.split(".")[1:]]
