"""Each agent's share of a session that has passed from one agent to another."""

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database, turns
from gemba_tasks.ledger.sessions import Session, Share, seconds_spent

_LIMITS = """
SELECT agent, max(until) FROM (
    SELECT json_extract(profile, '$.name') AS agent, wake_at AS until
    FROM sessions WHERE epic = ?1 AND ended_at IS NULL
    UNION ALL
    SELECT json_extract(value, '$.agent'), json_extract(value, '$.limited_until')
    FROM sessions, json_each(earlier) WHERE epic = ?1 AND json_extract(value, '$.ended_at')
        > coalesce((SELECT started_at FROM epics WHERE id = ?1), 0)
) WHERE until > ?2 GROUP BY agent
"""


def shares_of(session: Session) -> list[Share]:
    """List the shares, oldest first. The last is that of the agent that has the session now."""
    earlier, counted = session.earlier, session.traits.reports_tokens
    tokens_in = session.tokens_in - sum(each.tokens_in or 0 for each in earlier)
    tokens_out = session.tokens_out - sum(each.tokens_out or 0 for each in earlier)
    own = Share(
        agent=session.agent,
        turns=max(turns.count_turns(session) - sum(each.turns for each in earlier), 0),
        seconds=seconds_spent(session) - sum(each.seconds for each in earlier),
        attempts=session.attempts - sum(each.attempts for each in earlier),
        tokens_in=tokens_in if counted else None,
        tokens_out=tokens_out if counted else None,
    )
    return [*earlier, own]


def agents_of(session: Session) -> list[str]:
    """Name the earlier agents that had a turn, and then the present one."""
    return [*(each.agent for each in session.earlier if each.turns), session.agent]


def known_limits(project: Project, epic_id: str | None, after: float) -> dict[str, float]:
    """Return until when each agent is at a limit that lasts beyond `after`.

    Only this run of the epic counts, so that dispatching it again tries every agent again.
    """
    return dict(map(tuple, database.query(project, _LIMITS, epic_id, after)))
