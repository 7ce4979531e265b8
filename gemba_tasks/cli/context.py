"""The options that every command takes."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from gemba_tasks.core import progress
from gemba_tasks.core.project import Project
from gemba_tasks.worktrees.location import open_project

if TYPE_CHECKING:
    from gemba_tasks.ledger.epics import EpicRecord
    from gemba_tasks.ledger.sessions import Session

Text = Annotated[str, Parameter(allow_leading_hyphen=True)]
SessionId = Annotated[str, Parameter(help="A session id, or a bead id for its latest session.")]
SessionOrEpic = Annotated[
    str, Parameter(help="A session, a bead for its latest session, or an epic.")
]


@dataclass
class Options:
    folder: Path = field(default_factory=Path)
    json: bool = False


options = Options()


def folder() -> Path:
    """Where the user stands, or the folder after `-C`."""
    return options.folder.expanduser().resolve()


def project() -> Project:
    from gemba_tasks.rollback.recovery import newly_vanished, recover_interrupted_restore

    found = open_project(folder())
    if recovered := recover_interrupted_restore(found):
        progress.report(recovered)
    for line in newly_vanished(found):
        progress.report(line)
    return found


def session(reference: str) -> Session:
    """By its id or its bead's, as it is now."""
    from gemba_tasks.agents.providers import refresh
    from gemba_tasks.ledger.sessions import find_session

    return refresh(find_session(project(), reference))


def epic(reference: str) -> EpicRecord | None:
    """Find the epic of this name, if it has been run."""
    from gemba_tasks.ledger import epics

    return epics.find(project(), reference)


def text_or_stdin(text: str) -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", errors="replace") if text == "-" else text
