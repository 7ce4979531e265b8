"""What passes between a command and its run without passing through Prefect.

The folder is named by the run's idempotency key. It holds the caller's environment on the way in,
and progress and the reply on the way out.
"""

import json
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gemba_tasks.core import caller
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import state_folder

KEPT_DAYS = 7
# Begins the key of a run whose caller has no folder here, and is answered through Prefect.
FROM_ANOTHER_HOST = "reply-"


@dataclass(frozen=True)
class Request:
    folder: Path

    @classmethod
    def create(cls) -> Self:
        request = cls(state_folder("requests", f"gemba-{os.urandom(12).hex()}"))
        request._write("environment", caller.environment())
        return request

    @classmethod
    def find(cls, key: str | None) -> Self | None:
        folder = state_folder("requests") / str(key)
        return cls(folder) if re.fullmatch(r"gemba-\w+", str(key)) and folder.is_dir() else None

    @property
    def key(self) -> str:
        return self.folder.name

    def environment(self) -> dict[str, str] | None:
        return self._read("environment")

    def keep(self) -> None:
        """Keep it from being pruned, for a run that may last longer than that."""
        with suppress(OSError):
            os.utime(self.folder)

    def forget_environment(self) -> None:
        (self.folder / "environment.json").unlink(missing_ok=True)

    def reply(self) -> dict[str, Any] | None:
        return self._read("reply")

    def forget_reply(self) -> None:
        (self.folder / "reply.json").unlink(missing_ok=True)

    def answer(self, reply: dict[str, Any]) -> None:
        with suppress(OSError):  # The caller then learns the outcome from the run's state.
            self._write("reply", reply)

    def tell(self, message: str) -> None:
        with suppress(OSError), (self.folder / "progress").open("a") as file:
            file.write(json.dumps(message) + "\n")

    def told(self) -> list[str]:
        try:
            return [
                json.loads(line) for line in (self.folder / "progress").read_text().split("\n")[:-1]
            ]
        except FileNotFoundError:
            return []

    def _write(self, name: str, value: object) -> None:
        write_atomically(self.folder / f"{name}.json", json.dumps(value, default=str).encode())

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            value: dict[str, Any] = json.loads((self.folder / f"{name}.json").read_text())
        except FileNotFoundError:
            return None
        return value


def prune_requests() -> None:
    """Delete old requests. Until then, a failed run's environment is kept for Retry."""
    for folder in state_folder("requests").iterdir():
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > KEPT_DAYS * 86400:
                shutil.rmtree(folder)
