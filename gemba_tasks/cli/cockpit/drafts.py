"""What the operator has typed and not yet sent. It is on disk, so it outlives the cockpit."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.scm.branches import safe_name


@dataclass(frozen=True)
class Drafts:
    """The texts of one topic, by name. Each change reads them afresh, as two cockpits may run."""

    project: Project
    topic: str

    def read(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except FileNotFoundError:
            return {}
        except ValueError, TypeError:
            self._path.replace(self._path.with_suffix(".damaged"))
            return {}

    def keep(self, name: str, text: str) -> None:
        self._write(self.read() | {name: text})

    def drop(self, sent: Mapping[str, str]) -> None:
        """Forget these, except any that has been changed since."""
        self._write({name: text for name, text in self.read().items() if sent.get(name) != text})

    @property
    def _path(self) -> Path:
        return self.project.state / "drafts" / f"{safe_name(self.topic)}.json"

    def _write(self, texts: Mapping[str, str]) -> None:
        if kept := {name: text for name, text in texts.items() if text.strip()}:
            self._path.parent.mkdir(exist_ok=True)
            write_atomically(self._path, json.dumps(kept).encode())
        else:
            self._path.unlink(missing_ok=True)
