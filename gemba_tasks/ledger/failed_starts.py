"""Why the last run of a bead or an epic failed before the ledger had any other record of it."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database, epics


@dataclass(frozen=True)
class FailedStart:
    bead: str
    is_epic: bool
    flow_run_id: str
    at: float
    cause: str


@contextmanager
def noting(
    project: Project, bead_id: str, flow_run_id: str, *, is_epic: bool = False
) -> Iterator[None]:
    """Keep the cause of an error within, unless the run has got as far as opening its epic."""
    try:
        yield
    except Exception as error:
        with suppress(GembaError, OSError, sqlite3.Error):  # The ledger may be the cause.
            if not epics.epic_of_run(project, flow_run_id):
                values = (bead_id, is_epic, flow_run_id, time.time(), str(explain(error)))
                database.query(
                    project, "REPLACE INTO failed_starts VALUES (?, ?, ?, ?, ?)", *values
                )
        raise


def between(project: Project, since: float, until: float) -> list[FailedStart]:
    """Return the failures in the span, without those whose bead or epic ran then or has since."""
    sql = """SELECT * FROM failed_starts failure WHERE at BETWEEN ? AND ? AND NOT EXISTS (
                 SELECT 1 FROM sessions WHERE bead = failure.bead AND coalesce(ended_at > at, 1)
                 UNION ALL
                 SELECT 1 FROM epics WHERE id = failure.bead AND coalesce(ended_at > at, 1))
             ORDER BY at"""
    return [database.build(FailedStart, row) for row in database.query(project, sql, since, until)]
