"""A session's lifecycle."""

from gemba_tasks.ledger import database
from gemba_tasks.ledger.sessions import Session, reload, update


def leave_follow_up(session: Session, text: str) -> Session:
    """Keep text for the agent until it can take it. Its claim to be done no longer stands."""
    with database.transaction(session.project):
        waiting = reload(session).follow_up
        return update(session, follow_up=f"{waiting}\n\n{text}".strip(), done=False)
