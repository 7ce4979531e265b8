"""Bringing the ledger up to date with the spool and the backend. Anyone may, at any time."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.locks import locked
from gemba_tasks.ledger import database
from gemba_tasks.ledger.events import Event, events_of
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.sessions.provider import Provider
from gemba_tasks.sessions.spool import Report, pending_reports

REPORTED_STATES = ("initializing", "ready", "working", "prompting", "stalled")
# What a report that lies about its shape can raise on its way into the ledger.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


def sync(session: Session, provider: Provider) -> Session:
    """Apply what the agent has reported, and return the session as it is now."""
    if session.ended_at:
        return session
    with locked(session.folder / "sync.lock"):
        session = reload(session)
        # Asked first, so that all the agent said before it exited is applied before its exit.
        ending = backend_of(session).poll(session) if session.process == "running" else None
        # The pane leaves a report as it exits. Time with the service down is no agent's time.
        exited_at = time.time()
        while reports := pending_reports(session.spool):
            exited_at = next((each.at for each in reports if each.channel == "wake"), exited_at)
            session = _consume(session, provider, reports)
        if session.process != "running":
            return session
        happened = list(provider.observe(session))
        if ending:
            happened.append(Event("exited", "backend", ending._asdict(), exited_at))
        return _record(session, happened) if happened else session


def await_event(
    session: Session,
    provider: Provider,
    after: int,
    matches: Callable[[Event], bool],
    seconds: float,
) -> Event | None:
    """The first matching event with an id above `after`, or None if time or the agent runs out."""
    deadline = time.monotonic() + seconds
    while True:
        session = sync(session, provider)
        if found := next(filter(matches, events_of(session, after=after)), None):
            return found
        if session.process != "running" or time.monotonic() > deadline:
            return None
        time.sleep(0.02)


def _record(session: Session, happened: Iterable[Event]) -> Session:
    from gemba_tasks.sessions.reducer import record

    with database.transaction(session.project):
        # Gemba may have begun to stop it since it was polled; that is no exit of its own.
        current = reload(session)
        if (current.process, current.launches) != (session.process, session.launches):
            return current
        return record(session, *happened)


def _consume(session: Session, provider: Provider, reports: list[Report]) -> Session:
    """Apply each report exactly once, even if this process dies before deleting it."""
    from gemba_tasks.sessions.reducer import record

    project = session.project
    with database.transaction(project):
        sql = "DELETE FROM consumed_reports WHERE session = ? RETURNING key"
        consumed = {row["key"] for row in database.query(project, sql, session.id)}
        for report in reports:
            database.insert(project, "consumed_reports", session=session.id, key=report.key)
            if report.key in consumed or report.channel == "wake":
                continue
            database.query(project, "SAVEPOINT report")
            try:
                for event in _events_in(session, provider, report):
                    session = record(session, replace(event, at=report.at))
            except _MALFORMED as error:
                database.query(project, "ROLLBACK TO report")
                session = record(session, Event("rejected", "backend", {"reason": ascii(error)}))
            database.query(project, "RELEASE report")
    for report in reports:
        report.path.unlink(missing_ok=True)
    return session


def _events_in(session: Session, provider: Provider, report: Report) -> Iterator[Event]:
    """`state`, `ask` and `output` are the channels of the helper commands and the MCP server."""
    if report.channel not in ("state", "ask", "output"):
        yield from provider.translate(session, report)
        return
    fields = report.fields()
    if report.channel == "output":
        yield Event("output", "reported", {"name": fields["name"], "text": fields["text"]})
    elif report.channel == "ask":
        yield _question(session, fields)
    elif fields["state"] == "bead-done":
        yield Event("done", "reported", {"note": fields.get("note")})
    elif fields["state"] in REPORTED_STATES:
        yield Event("state", "reported", {"state": fields["state"], "note": fields.get("note")})
    else:
        raise ValueError("it names no known state")


def _question(session: Session, fields: dict[str, str]) -> Event:
    mode = session.profile.interaction_mode
    if mode == "dangerous" or fields["kind"] not in ("question", "blocker"):
        raise ValueError("the agent may not ask that")
    stops = fields["kind"] == "blocker" or mode == "cautious"
    asked = {
        "kind": fields["kind"],
        "prompt": f"{fields.get('title', '')}\n{fields['text']}".strip(),
        "urgency": "blocking" if stops else "advisory",
        "data": {"role": fields.get("role") or None},
    }
    return Event("asked", "reported", asked)
