"""Bringing the ledger up to date with the spool and the backend. Anyone may, at any time."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger import database
from gemba_tasks.ledger.events import LoggedEvent, events_of, replace_consumed
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.sessions import events
from gemba_tasks.sessions.events import Event
from gemba_tasks.sessions.provider import Provider
from gemba_tasks.sessions.reducer import record
from gemba_tasks.sessions.spool import Report, pending_reports

# A report that meets one of these is not at fault, and is applied at the next sync.
_PASSING = (OSError, sqlite3.OperationalError)


def sync(session: Session, provider: Provider) -> Session:
    """Apply what the agent has reported, and return the session as it is now."""
    if session.ended_at:
        return session
    with locked(session.folder / Lock.SYNC):
        known, session = session.agent, reload(session)
        if session.agent != known:
            return session  # `provider` is the last agent's, and would misread this one's reports.
        # Asked first, so that all the agent said before it exited is applied before its exit.
        ending = backend_of(session).poll(session) if session.process == "running" else None
        # The pane leaves a report as it exits. Time with the service down is no agent's time.
        exited_at = time.time()
        while reports := pending_reports(session.spool):
            exited_at = next((each.at for each in reports if each.channel == "wake"), exited_at)
            session = _consume(session, provider, _without_requests(session, reports))
        if session.process != "running":
            return session
        happened = list(provider.observe(session))
        if ending:
            happened.append(events.Exited("backend", *ending, at=exited_at))
        return _record_unless_stopped(session, happened) if happened else session


def await_event(
    session: Session,
    provider: Provider,
    after: int,
    matches: Callable[[LoggedEvent], bool],
    seconds: float,
) -> LoggedEvent | None:
    """Wait for a matching event with an id above `after`. None if time or the agent runs out."""

    def found() -> LoggedEvent | None:
        return next(filter(matches, events_of(session, after=after)), None)

    wait_until(lambda: sync(session, provider).process != "running" or found(), seconds)
    return found()


def _record_unless_stopped(session: Session, happened: Iterable[Event]) -> Session:
    with database.transaction(session.project):
        # Gemba may have begun to stop it since it was polled; that is no exit of its own.
        current = reload(session)
        if (current.process, current.launches) != (session.process, session.launches):
            return current
        return record(session, *happened)


def _without_requests(session: Session, reports: list[Report]) -> list[Report]:
    """Answer the requests for beads, which may be slow and so must not hold the ledger."""
    for report in reports:
        if report.channel == "beads":
            from gemba_tasks.sessions.bead_requests import answer

            answer(session, report)
    return [report for report in reports if report.channel != "beads"]


def _consume(session: Session, provider: Provider, reports: list[Report]) -> Session:
    """Apply each report exactly once, even if this process dies before deleting it."""
    rejected = None
    with database.transaction(session.project):
        consumed = replace_consumed(session, [report.key for report in reports])
        for report in reports:
            if report.key in consumed or report.channel == "wake":
                continue
            try:
                with database.transaction(session.project):
                    for event in _events_in(session, provider, report):
                        session = record(session, replace(event, at=report.at))
            except _PASSING:
                raise
            except Exception as error:
                session, rejected = (
                    record(session, events.Rejected("backend", ascii(error))),
                    report,
                )
    if rejected:  # The latest one is kept, to see what was wrong with it.
        with suppress(OSError, ValueError):
            (session.folder / "rejected-report").write_bytes(rejected.body())
    for report in reports:
        report.path.unlink(missing_ok=True)
    return session


def _events_in(session: Session, provider: Provider, report: Report) -> Iterator[Event]:
    """Read a report of a helper command or the MCP server, or else let the provider read it."""
    if report.channel not in ("state", "ask", "output"):
        yield from provider.translate(session, report)
        return
    fields: dict[str, Any] = report.fields()
    if report.channel == "output":
        yield events.Output("reported", fields["name"], fields["text"])
    elif report.channel == "ask":
        yield _question(session, fields)
    elif fields["state"] == "bead-done":
        yield events.Done("reported", fields.get("note"))
    else:
        yield events.State("reported", fields["state"], fields.get("note"))


def _question(session: Session, fields: dict[str, str]) -> Event:
    mode = session.profile.interaction_mode
    if mode == "dangerous" or fields["kind"] not in ("question", "blocker"):
        raise ValueError("the agent may not ask that")
    stops = fields["kind"] == "blocker" or mode == "cautious"
    return events.Asked(
        "reported",
        fields["kind"],
        f"{fields.get('title', '')}\n{fields['text']}".strip(),
        urgency="blocking" if stops else "advisory",
        data={"role": fields.get("role") or None},
    )
