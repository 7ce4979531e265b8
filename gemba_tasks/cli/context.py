"""The options that every command takes."""

from dataclasses import dataclass, field
from pathlib import Path

from gemba_tasks.project import Project, find_project


@dataclass
class Options:
    folder: Path = field(default_factory=Path)
    json: bool = False


options = Options()


def folder() -> Path:
    """Where the user stands, or the folder after `-C`."""
    return options.folder.expanduser().resolve()


def project() -> Project:
    return find_project(folder())
