"""What sessions have used: agent time, retries, tokens and their cost."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gemba_tasks.core.clock import duration
from gemba_tasks.core.prices import cost_of
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.ledger import model_requests
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.ledger.shares import shares_of


@dataclass(frozen=True)
class Totals:
    seconds: float = 0
    retries: int = 0
    """Failed attempts, and sessions that took a failed bead up again."""
    tokens: int = 0
    uncounted: int = 0
    """Sessions whose agent ran, and reports no tokens."""
    dollars: float = 0
    priced: int = 0
    """The tokens that `dollars` is for."""

    def __add__(self, other: Totals) -> Totals:
        return Totals(**{name: own + vars(other)[name] for name, own in vars(self).items()})

    @property
    def cost(self) -> float | None:
        return round(self.dollars, 6) if self.priced else None

    def as_json(self) -> dict[str, Any]:
        return {
            "seconds": round(self.seconds, 1),
            "retries": self.retries,
            "tokens": self.tokens if self.tokens or not self.uncounted else None,
            "sessions_without_tokens": self.uncounted,
            "cost": self.cost,
            "tokens_without_price": self.tokens - self.priced,
        }

    def __str__(self) -> str:
        parts = [f"{duration(self.seconds)} of agent time"]
        if self.retries:
            parts.append("1 retry" if self.retries == 1 else f"{self.retries:,} retries")
        if self.tokens:
            silent = f" (unknown for {count(self.uncounted, 'session')})" if self.uncounted else ""
            parts += [
                f"{self.tokens:,} tokens{silent}",
                f"{self.cost_text} at list prices" if self.priced else "cost unknown",
            ]
        elif self.uncounted:
            parts.append("tokens unknown")
        return ", ".join(parts)

    @property
    def cost_text(self) -> str:
        if not self.priced:
            return "unknown"
        amount = "under $0.01" if self.dollars < 0.005 else f"${self.dollars:,.2f}"
        return amount if self.priced == self.tokens else f"{amount} for {self.priced:,} of them"


def added_up(named: Iterable[tuple[str, Totals]]) -> dict[str, Totals]:
    """Sum the totals that have the same name."""
    found: dict[str, Totals] = {}
    for name, used in named:
        found[name] = found[name] + used if name in found else used
    return found


def totals_by_agent(project: Project, sessions: Sequence[Session]) -> dict[str, Totals]:
    """Return what each agent has used in these sessions, given oldest first."""
    return added_up(
        (agent if session.role == "author" else f"{agent} as {session.role}", used)
        for session, agent, used in _of_each_share(project, sessions)
    )


def totals_by_bead(project: Project, sessions: Sequence[Session]) -> dict[str, Totals]:
    return added_up((session.bead, used) for session, _, used in _of_each_share(project, sessions))


def _of_each_share(
    project: Project, sessions: Sequence[Session]
) -> Iterator[tuple[Session, str, Totals]]:
    requests = model_requests.of_sessions(project, (each.id for each in sessions))
    failed: set[str] = set()
    for session in sessions:
        is_again = session.role == "author" and session.bead in failed
        if session.role == "author":
            (failed.add if session.outcome == "failed" else failed.discard)(session.bead)
        # The attempt that a session gave up on is retried only by the next one.
        gave_up = session.outcome == "failed" and session.detail.startswith("gave up")
        start = 0.0
        for share in shares_of(session):
            is_last, end = not share.ended_at, share.ended_at or math.inf
            if share.turns or is_last:
                retries = max(share.attempts - (is_last and gave_up), 0) + (is_last and is_again)
                tokens = (share.tokens_in or 0) + (share.tokens_out or 0)
                uncounted = int(share.tokens_in is None and session.launches > 0)
                own = requests.get(session.id, ()) if tokens else ()
                cost = cost_of(each for each in own if start < each.at <= end)
                yield session, share.agent, Totals(share.seconds, retries, tokens, uncounted, *cost)
            start = end
