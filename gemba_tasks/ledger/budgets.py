"""Caps on time, turns, tokens and attempts, counted in the ledger across sessions."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gemba_tasks.core.clock import boot_id
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger import database
from gemba_tasks.ledger.placements import used_elsewhere
from gemba_tasks.ledger.profile import Profile, Traits

_USED = """
SELECT total(active_seconds + iif(active_boot = ?3, max(0, coalesce(?2 - active_since, 0)), 0))
           / 60 AS minutes,
       total(tokens_in + tokens_out) AS tokens,
       total(attempts) FILTER (WHERE id = work_id) AS attempts,
       total((SELECT count(*) FROM turns WHERE session = sessions.id AND ending IS NOT 'limited'))
           AS turns
FROM sessions WHERE {scope}
"""
_SCOPES = {
    # A bead that is reopened after it was completed starts afresh.
    "bead": "bead = ?1 AND number > (SELECT coalesce(max(number), 0) FROM sessions"
    " WHERE claim_id IN (SELECT claim_id FROM sessions"
    " WHERE bead = ?1 AND accepted AND released))",
    "epic": "epic = ?1",
}


@dataclass(frozen=True)
class Meter:
    level: str
    scope: str
    measure: str
    used: float
    cap: float

    @property
    def setting(self) -> str:
        own = (self.level, self.measure) == ("bead", "attempts")
        return "verify.attempts" if own else f"budget.{self.level}.{self.measure}"

    def __str__(self) -> str:
        used, cap = (f"{amount:,.2f}".rstrip("0").rstrip(".") for amount in (self.used, self.cap))
        return f"{self.level} {self.scope} has used {used} of its {cap} {self.measure}"


def meters(project: Project, bead: str, epic: str | None, settings: Settings) -> Iterator[Meter]:
    of_bead = dict(settings.budget.bead) | {"attempts": settings.verify.attempts}
    for level, scope, caps in (("bead", bead, of_bead), ("epic", epic, dict(settings.budget.epic))):
        if scope is None:
            continue
        used = database.query(
            project, _USED.format(scope=_SCOPES[level]), scope, time.monotonic(), boot_id()
        )[0]
        granted = [
            row[0]
            for row in database.query(project, "SELECT measure FROM grants WHERE scope = ?", scope)
        ]
        more = used_elsewhere(project, scope) if level == "epic" else {}
        for measure, cap in caps.items():
            if cap is not None:
                total = used[measure] + more.get(measure, 0)
                yield Meter(level, scope, measure, total, cap * (1 + granted.count(measure)))


def spent(
    project: Project, bead: str, epic: str | None, settings: Settings, *, starting: bool
) -> Meter | None:
    """Find a cap that forbids more work.

    The last allowed turn may finish, but no more may be `starting`.
    """
    for meter in meters(project, bead, epic, settings):
        if meter.setting == "verify.attempts":
            continue  # Looked at when a check fails, so a new dispatch always has one try.
        lenient = meter.measure in ("turns", "attempts") and not starting
        if meter.used > meter.cap or (meter.used == meter.cap and not lenient):
            return meter
    return None


def attempts(project: Project, bead: str, settings: Settings) -> Meter:
    """Count the bead's attempts. A dispatch past the cap has one, which the cap then includes."""
    meter = next(
        each for each in meters(project, bead, None, settings) if each.measure == "attempts"
    )
    return replace(meter, cap=max(meter.cap, meter.used))


def turns_left(project: Project, epic: str, settings: Settings) -> int | None:
    for meter in meters(project, epic, epic, settings):
        if meter.setting == "budget.epic.turns":
            return int(meter.cap - meter.used)
    return None


def grant(project: Project, bead: str, epic: str | None, settings: Settings) -> None:
    """Give one more allowance of whatever has run out."""
    with database.transaction(project):
        while out := [
            each for each in meters(project, bead, epic, settings) if each.used >= each.cap
        ]:
            for meter in out:
                database.insert(
                    project, "grants", scope=meter.scope, measure=meter.measure, at=time.time()
                )


def grant_attempts(project: Project, bead: str, settings: Settings) -> None:
    """Allow the bead another round of attempts, and no more of anything else."""
    while (tries := attempts(project, bead, settings)).used >= tries.cap:
        database.insert(project, "grants", scope=bead, measure="attempts", at=time.time())


def forget_grants(project: Project, bead: str) -> None:
    database.query(project, "DELETE FROM grants WHERE scope = ?", bead)


def require_countable(
    profile: Profile, traits: Traits, epic: str | None, settings: Settings
) -> None:
    capped = settings.budget.bead.tokens or (epic and settings.budget.epic.tokens)
    if capped and not traits.reports_tokens:
        raise Refused(
            "tokens_not_reported",
            f'a token cap is set, but "{profile.name}" reports no tokens, so it could not be kept.',
            "Use an agent that reports them (see gemba agents), or cap minutes instead.",
        )


def require_room(project: Project, bead: str, epic: str | None, settings: Settings) -> None:
    if meter := spent(project, bead, epic, settings, starting=True):
        raise Refused(
            "budget_spent",
            f"{meter}.",
            f"Raise {meter.setting} in .gemba/config.toml, or approve its escalation:"
            "  gemba escalations",
        )
