"""Which provider serves a session. Each is imported only when it is used."""

from functools import cache

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import Session, live_sessions
from gemba_tasks.service.endpoint import is_serving
from gemba_tasks.sessions.provider import Provider
from gemba_tasks.sessions.spool import pending_reports
from gemba_tasks.sessions.sync import sync


def _claude() -> Provider:
    from gemba_tasks.agents.claude.provider import Claude

    return Claude()


def _codex() -> Provider:
    from gemba_tasks.agents.codex.provider import Codex

    return Codex()


def _acp() -> Provider:
    from gemba_tasks.agents.acp.provider import Acp

    return Acp()


def _opencode() -> Provider:
    from gemba_tasks.agents.opencode import OpenCode

    return OpenCode()


def _shell() -> Provider:
    from gemba_tasks.agents.shell import Shell

    return Shell()


def _generic() -> Provider:
    from gemba_tasks.agents.invoked import Invoked

    return Invoked()


PROVIDERS = {
    "claude": _claude,
    "codex": _codex,
    "acp": _acp,
    "opencode": _opencode,
    "shell": _shell,
    "generic": _generic,
}


@cache
def provider_named(name: str) -> Provider:
    return PROVIDERS[name]()


def provider_of(session: Session) -> Provider:
    return provider_named(session.profile.provider)


def refresh(session: Session) -> Session:
    """Return the session as it is now, with all that its agent has reported."""
    return session if session.ended_at else sync(session, provider_of(session))


def refreshed_sessions(project: Project) -> list[Session]:
    """Return all live sessions as they are now, sparing the work for those with no news."""
    # The service observes every session; without it, a reader must.
    observed = is_serving()
    return [
        session if observed and not _has_news(session) else refresh(session)
        for session in live_sessions(project)
    ]


def _has_news(session: Session) -> bool:
    if pending_reports(session.spool):
        return True
    return session.process == "running" and bool(backend_of(session).poll(session))
