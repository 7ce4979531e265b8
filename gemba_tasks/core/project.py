"""A project is a git repository's main checkout, with a folder of state under `GEMBA_HOME`."""

import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from gemba_tasks.core.errors import explain
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home, state_folder

T = TypeVar("T")

_logged: set[str] = set()


@dataclass(frozen=True)
class Project:
    root: Path

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def beads(self) -> Path:
        return self.root / ".beads"

    @cached_property
    def key(self) -> str:
        """Names the project within `GEMBA_HOME`."""
        return hashlib.sha256(os.fsencode(self.root)).hexdigest()[:12]

    @cached_property
    def state(self) -> Path:
        """The project's folder of state. Using it makes the project known to the service."""
        folder = state_folder("projects", self.key)
        if not (folder / "root").exists():
            write_atomically(folder / "root", os.fsencode(self.root), sync=True)
        return folder


def in_every_project(action: Callable[[Project], Iterable[T] | None]) -> list[T]:
    """Run `action` in each known project, and gather what it returns.

    A project where it fails, as with a damaged or newer ledger, is logged and left out.
    """
    gathered: list[T] = []
    for project in known_projects():
        try:
            gathered += action(project) or ()
        except Exception as error:
            if (fault := f"{project.root}: {explain(error)}") not in _logged:
                import logging

                _logged.add(fault)
                logging.getLogger("gemba").warning("leaving out %s", fault)
    return gathered


def known_projects() -> list[Project]:
    markers = sorted(home().glob("projects/*/root"))
    return [Project(Path(os.fsdecode(marker.read_bytes()))) for marker in markers]
