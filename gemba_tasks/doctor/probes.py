"""Asking a program one question, without a terminal and without waiting for ever."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.text import printable

SECONDS = 60


def probe(
    *argv: str, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> tuple[int | None, str]:
    """Run a program, and return its status and output. None if it did not start, or did not end."""
    try:
        done = subprocess.run(
            argv,
            cwd=cwd,
            env=caller.environment() | dict(env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, str(error)
    return done.returncode, printable((done.stdout or done.stderr).decode(errors="replace")).strip()
