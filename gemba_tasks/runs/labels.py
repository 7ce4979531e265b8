"""The tags and the title that every run is given from its parameters."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError
from gemba_tasks.ledger import epics
from gemba_tasks.ledger.sessions import find_session
from gemba_tasks.runs import current
from gemba_tasks.scm.layout import find_project

_NAMING_A_BEAD = ("bead_id", "epic_id", "session_id", "session")


def label_run(fields: Mapping[str, Any]) -> None:
    """Label a run before its first step, from the ledger. To read the beads can take a second.

    What is wrong with the parameters is for the flow to say.
    """
    tags = {"bead": fields.get("bead_id"), "epic": fields.get("epic_id") or fields.get("epic")}
    with suppress(GembaError, OSError):
        if fields.get("project"):
            project = find_project(fields["project"])
            tags["project"] = project.name
            if project.is_known and (named := _named(fields)):
                if epic := epics.find(project, named):
                    tags |= {"bead": None, "epic": epic.id}
                    _add_title(named, epic.title)
                else:
                    session = find_session(project, named)
                    tags["bead"] = session.bead
                    _add_title(named, session.title)
    current.tag(**tags)


def label_failed_run(fields: Mapping[str, Any]) -> Bead | None:
    """Give a run that may have failed too early for it its bead's title, and return the bead."""
    run = current.flow_run()
    with suppress(Exception):  # The run's own error is the one to tell.
        if (named := _named(fields)) and any(tag.startswith("project:") for tag in run.tags):
            bead = open_store(find_project(fields["project"])).load().get(named)
            _add_title(named, bead.title)
            return bead
    return None


def _named(fields: Mapping[str, Any]) -> str | None:
    return next(filter(None, map(fields.get, _NAMING_A_BEAD)), None)


def _add_title(named: str, title: str) -> None:
    if current.flow_run().name.partition(": ")[0].endswith(f" {named}"):
        current.add_title(title)
