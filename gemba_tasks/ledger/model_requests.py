"""The tokens of each request that an agent made to a named model.

They are kept one by one, since a price depends on the request's size and on what was cached.
"""

import json
from collections.abc import Iterable

from gemba_tasks.core.prices import ModelRequest
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database
from gemba_tasks.ledger.sessions import Session

_COLUMNS = ", ".join(ModelRequest._fields)


def record(session: Session, name: str | None, request: ModelRequest) -> None:
    """Keep a request. If one of this name is there, its input and output have grown by so much."""
    sql = f"""INSERT INTO model_requests (session, request, {_COLUMNS})
              VALUES (?, ?, {", ".join("?" * len(request))}) ON CONFLICT DO UPDATE
              SET input = input + excluded.input, output = output + excluded.output,
                  tier = coalesce(excluded.tier, tier),
                  cache_read = max(cache_read, excluded.cache_read),
                  cache_write = max(cache_write, excluded.cache_write),
                  cache_write_1h = max(cache_write_1h, excluded.cache_write_1h)"""
    database.query(session.project, sql, session.id, name, *request)


def of_sessions(project: Project, session_ids: Iterable[str]) -> dict[str, list[ModelRequest]]:
    sql = f"""SELECT session, {_COLUMNS} FROM model_requests
              WHERE session IN (SELECT value FROM json_each(?))"""
    found: dict[str, list[ModelRequest]] = {}
    for session, *values in database.query(project, sql, json.dumps(list(session_ids))):
        found.setdefault(session, []).append(ModelRequest(*values))
    return found
