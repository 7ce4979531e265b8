"""Times are stored as seconds since the epoch, and shown as ISO 8601 with an offset."""

import subprocess
import sys
import time
from datetime import datetime
from functools import cache
from pathlib import Path


def iso(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds")


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size * 2:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


@cache
def boot_id() -> str:
    """Name this boot of the machine. The monotonic clock means nothing in another."""
    if sys.platform == "darwin":
        asked = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
        return subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def boot_at(moment: float) -> str | None:
    """Return the id of this boot if `moment` is surely within it."""
    return boot_id() if moment >= time.time() - time.monotonic() else None
