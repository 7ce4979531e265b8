"""Bringing the ledger up to date with the spool and the backend. Anyone may, at any time."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gemba_tasks import ledger
from gemba_tasks.locks import locked
from gemba_tasks.project import Project
from gemba_tasks.service.endpoint import is_serving
from gemba_tasks.sessions import store
from gemba_tasks.sessions.events import Event, events_of
from gemba_tasks.sessions.model import Session
from gemba_tasks.sessions.spool import Report, pending_reports

REPORTED_STATES = ("initializing", "ready", "working", "prompting", "stalled")
# What a report that lies about its shape can raise on its way into the ledger.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


def sync(session: Session) -> Session:
    """The session as it is now."""
    if session.ended_at:
        return session
    with locked(session.folder / "sync.lock"):
        session = store.reload(session)
        # Asked first, so that all the agent said before it exited is applied before its exit.
        ending = session.backend.poll(session) if session.process == "running" else None
        # The pane leaves a report as it exits. Time with the service down is no agent's time.
        exited_at = time.time()
        while reports := pending_reports(session.spool):
            exited_at = next((each.at for each in reports if each.channel == "wake"), exited_at)
            session = _consume(session, reports)
        if session.process != "running":
            return session
        happened = list(session.provider.observe(session))
        if ending:
            happened.append(Event("exited", "backend", ending._asdict(), exited_at))
        return _record(session, happened) if happened else session


def synced_sessions(project: Project) -> list[Session]:
    """All live sessions as they are now, sparing the work for those with no news."""
    # The service observes every session; without it, a reader must.
    observed = is_serving()
    return [
        session if observed and not _has_news(session) else sync(session)
        for session in store.live_sessions(project)
    ]


def await_event(
    session: Session, after: int, matches: Callable[[Event], bool], seconds: float
) -> Event | None:
    """The first matching event with an id above `after`, or None if time or the agent runs out."""
    deadline = time.monotonic() + seconds
    while True:
        session = sync(session)
        if found := next(filter(matches, events_of(session, after=after)), None):
            return found
        if session.process != "running" or time.monotonic() > deadline:
            return None
        time.sleep(0.02)


def _has_news(session: Session) -> bool:
    if pending_reports(session.spool):
        return True
    return session.process == "running" and bool(session.backend.poll(session))


def _record(session: Session, happened: Iterable[Event]) -> Session:
    from gemba_tasks.sessions.reducer import record

    with ledger.transaction(session.project):
        # Gemba may have begun to stop it since it was polled; that is no exit of its own.
        current = store.reload(session)
        if (current.process, current.launches) != (session.process, session.launches):
            return current
        return record(session, *happened)


def _consume(session: Session, reports: list[Report]) -> Session:
    """Apply each report exactly once, even if this process dies before deleting it."""
    from gemba_tasks.sessions.reducer import record

    project = session.project
    with ledger.transaction(project):
        sql = "DELETE FROM consumed_reports WHERE session = ? RETURNING key"
        consumed = {row["key"] for row in ledger.query(project, sql, session.id)}
        for report in reports:
            ledger.insert(project, "consumed_reports", session=session.id, key=report.key)
            if report.key in consumed or report.channel == "wake":
                continue
            ledger.query(project, "SAVEPOINT report")
            try:
                for event in _events_in(session, report):
                    session = record(session, replace(event, at=report.at))
            except _MALFORMED as error:
                ledger.query(project, "ROLLBACK TO report")
                session = record(session, Event("rejected", "backend", {"reason": ascii(error)}))
            ledger.query(project, "RELEASE report")
    for report in reports:
        report.path.unlink(missing_ok=True)
    return session


def _events_in(session: Session, report: Report) -> Iterator[Event]:
    """`state`, `ask` and `output` are the channels of the helper commands and the MCP server."""
    if report.channel not in ("state", "ask", "output"):
        yield from session.provider.translate(session, report)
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
