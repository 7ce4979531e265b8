"""A project is a git repository's main checkout, with a folder of state under `GEMBA_HOME`."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gemba_tasks.core.errors import explain
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home, state_folder

_logged: set[str] = set()


@dataclass(frozen=True)
class Project:
    root: Path

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def beads(self) -> Path:
        """The tracker's folder: at the top, or else in a monorepo's subfolder."""
        return self._at_top_or_in_subfolder(".beads", self._subfolder)

    @property
    def config(self) -> Path:
        """The folder `.gemba`: at the top, or else beside the tracker's."""
        return self._at_top_or_in_subfolder(".gemba", self.root)

    @property
    def is_known(self) -> bool:
        """Whether it has state in `GEMBA_HOME`."""
        return home().joinpath("projects", self.key, "root").exists()

    @cached_property
    def location(self) -> dict[str, str]:
        """What has been noted of this path, by `worktrees/location.py`."""
        try:
            return dict(json.loads(self._location_file.read_bytes()))
        except OSError:
            return {}

    def note(self, **facts: str) -> None:
        """Add to `location`."""
        if facts.items() - self.location.items():
            self.location.update(facts, version="1", root=str(self.root))
            state_folder("locations")
            write_atomically(self._location_file, json.dumps(self.location).encode(), sync=True)

    @cached_property
    def key(self) -> str:
        """Names the project within `GEMBA_HOME`. One that is moved keeps its key."""
        return self.location.get("key") or self._location_file.stem

    @cached_property
    def state(self) -> Path:
        """The project's folder of state. Using it makes the project known to the service."""
        folder = state_folder("projects", self.key)
        if not (folder / "root").exists():
            write_atomically(folder / "root", os.fsencode(self.root), sync=True)
        return folder

    @property
    def _location_file(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.root)).hexdigest()[:12]
        return home() / "locations" / f"{name}.json"

    @property
    def _subfolder(self) -> Path:
        return self.root / self.location.get("subfolder", "")

    def _at_top_or_in_subfolder(self, name: str, otherwise: Path) -> Path:
        found = (each for each in (self.root, self._subfolder) if (each / name).exists())
        return next(found, otherwise) / name


def in_every_project[T](action: Callable[[Project], Iterable[T] | None]) -> list[T]:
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


def present_projects() -> list[Project]:
    """Return the known projects whose folder is still there, in the order of their names."""
    present = (each for each in known_projects() if each.root.is_dir())
    return sorted(present, key=lambda each: (each.name.casefold(), each.root))


def known_projects() -> list[Project]:
    markers = sorted(home().glob("projects/*/root"))
    return [Project(Path(os.fsdecode(marker.read_bytes()))) for marker in markers]
