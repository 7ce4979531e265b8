"""Where a container session keeps its files on the host. Importing this is cheap."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gemba_tasks.core.files import write_atomically

if TYPE_CHECKING:
    from gemba_tasks.backends.docker.container_git import ContainerGit
    from gemba_tasks.ledger.sessions import Session

_RECORD = "sandbox.json"


def container_folder(session: Session) -> Path:
    return session.folder / "container"


def container_home(session: Session) -> Path:
    """The agent's `HOME`, at the same path inside. The container writes it, so distrust it."""
    return container_folder(session) / "home"


def ending_file(folder: Path) -> Path:
    return folder / "ending.json"


@dataclass(frozen=True)
class ContainerSetup:
    """What `prepare` found, so that any later process uses the same engine."""

    folder: Path
    repository: Path
    worktree: Path
    branch: str
    engine: str
    user: str
    cpus: float | None
    survives_restart: bool
    """Whether the engine has live-restore on."""
    version: int = 1

    @property
    def git(self) -> ContainerGit:
        from gemba_tasks.backends.docker.container_git import ContainerGit

        return ContainerGit(self.folder, self.repository, self.worktree, self.branch)

    @property
    def agent_launch(self) -> Path:
        return self.folder / "agent"

    def save(self) -> None:
        write_atomically(self.folder / _RECORD, json.dumps(asdict(self), default=str).encode())

    @classmethod
    def load(cls, folder: Path) -> ContainerSetup | None:
        if not (folder / _RECORD).exists():
            return None
        fields = json.loads((folder / _RECORD).read_text())
        paths = {name: Path(fields[name]) for name in ("folder", "repository", "worktree")}
        return cls(**fields | paths)
