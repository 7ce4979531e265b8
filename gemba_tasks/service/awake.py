"""Keeping the machine from falling asleep while agents work."""

import os
import subprocess
import time

from gemba_tasks.core import caller

# Between two beads nothing may be live for a moment, and an idle machine would sleep at once.
LINGER_SECONDS = 120
_RETRY_SECONDS = 600


def inhibitor() -> list[str] | None:
    """Return the command that keeps this machine awake for as long as the one after it runs."""
    if program := caller.which("caffeinate"):
        return [program, "-i"]
    if os.path.isdir("/run/systemd/system") and (program := caller.which("systemd-inhibit")):
        return [program, "--what=idle:sleep", "--who=Gemba", "--why=Agents are at work"]
    return None


class WakeLock:
    """Its process reads a pipe of this one's, so it cannot outlive the service."""

    def __init__(self) -> None:
        self._holder: subprocess.Popen[bytes] | None = None
        self._needed_at = self._started_at = float("-inf")

    def follow(self, needed: bool) -> None:
        """Hold the lock if it is needed, or was a moment ago."""
        now = time.monotonic()
        if needed:
            self._needed_at = now
        if self._holder and self._holder.poll() is not None:
            if now - self._started_at > _RETRY_SECONDS:  # The system refused it, or ended it.
                self._release()
        elif now - self._needed_at > LINGER_SECONDS:
            self._release()
        elif not self._holder and (command := inhibitor()):
            self._holder = subprocess.Popen([*command, "cat"], stdin=subprocess.PIPE)
            self._started_at = now

    def _release(self) -> None:
        if self._holder:
            self._holder.communicate()
            self._holder = None
