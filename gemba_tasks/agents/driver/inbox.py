"""Commands for the driver, as files in the session's inbox, which the sandbox cannot write.

The driver takes a command by renaming it and the sender withdraws one by deleting it. Only one of
the two can succeed, so a command runs at most once, and the sender knows if it never will.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gemba_tasks.core.files import write_atomically

_BELL = "bell"


def post(inbox: Path, command: dict[str, Any]) -> Path:
    path = inbox / f"{time.time_ns()}-{os.getpid()}.command"
    write_atomically(path, json.dumps(command).encode())
    with suppress(OSError):  # A driver that is not listening yet looks when it starts.
        bell = os.open(inbox / _BELL, os.O_WRONLY | os.O_NONBLOCK)
        with open(bell, "wb", buffering=0) as pipe:
            pipe.write(b"!")
    return path


def collect_reply(command: Path) -> dict[str, Any] | None:
    path = command.with_suffix(".reply")
    if not path.exists():
        return None
    reply: dict[str, Any] = json.loads(path.read_bytes())
    path.unlink()
    return reply


def withdraw(command: Path) -> bool:
    """Take a command back. False if the driver has already taken it."""
    try:
        command.unlink()
    except FileNotFoundError:
        return False
    return True


def clear(inbox: Path) -> None:
    """Empty the inbox, so that what was meant for an earlier driver does not reach the next."""
    for path in inbox.iterdir():
        path.unlink(missing_ok=True)


def listen(inbox: Path, ring: Callable[[], None]) -> None:
    """Call `ring` whenever there may be commands, for ever."""
    with suppress(FileExistsError):
        os.mkfifo(inbox / _BELL, 0o600)
    bell = os.open(inbox / _BELL, os.O_RDWR)
    while True:
        ring()
        os.read(bell, 4096)


def take_commands(inbox: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in sorted(inbox.glob("*.command")):
        try:
            taken = path.rename(path.with_suffix(".taken"))
        except FileNotFoundError:
            continue
        command = json.loads(taken.read_bytes())
        taken.unlink()
        yield path, command


def reply_to(command: Path, reply: dict[str, Any]) -> None:
    write_atomically(command.with_suffix(".reply"), json.dumps(reply).encode())
