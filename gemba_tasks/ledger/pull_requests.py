"""The pull requests that are followed, and their rounds, so that a restart forgets nothing."""

import json
import math
import time
from dataclasses import dataclass
from typing import Any

from gemba_tasks.core.clock import duration, iso
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import database

# A look that is this late has no run to make it.
_OVERDUE_SECONDS = 900


@dataclass(frozen=True)
class Followed:
    bead: str
    branch: str
    url: str
    number: int
    pushed: str
    """The last commit that the pull request is known to have had."""
    fix: str | None
    """A verified commit that waits to be pushed."""
    rounds: int
    """How many have begun since the user asked for it to be followed."""
    note: str
    """What is happening, or why following has ended."""
    flow_run_id: str | None
    flow_run_url: str | None
    asked_at: float
    due_at: float
    """When the forge is next asked."""
    ended_at: float | None
    stuck: bool
    """Gemba gave up, and the user has not dealt with that."""

    @property
    def state(self) -> str:
        if self.ended_at:
            return "stuck" if self.stuck else "ended"
        return "overdue" if time.time() - self.due_at > _OVERDUE_SECONDS else "following"

    def as_json(self) -> dict[str, Any]:
        shown = ("bead", "url", "state", "rounds", "note", "flow_run_url")
        ended = {"ended_at": self.ended_at and iso(self.ended_at)}
        return {name: getattr(self, name) for name in shown} | ended

    def line(self) -> str:
        again = f"  (gemba publish {self.bead} --follow, or --unfollow)"
        said = {
            "stuck": f"gave up on {self.url}: {one_line(self.note, 300)}{again}",
            "overdue": f"no look at {self.url} for {duration(time.time() - self.due_at)}.{again}",
            "following": f"following {self.url}: {one_line(self.note, 200)}",
            "ended": f"no longer following {self.url}: {one_line(self.note, 200)}",
        }
        return f"{one_line(self.bead)}: {said[self.state]}"


@dataclass(frozen=True)
class Round:
    id: int
    concerns: list[str]
    """The keys of what it deals with."""
    text: str
    """What the agent is told. Its first line sums it up, in Gemba's own words."""
    merge: str | None
    """A commit that the fix must contain."""
    started_at: float
    commit: str | None
    failure: str | None

    @property
    def key(self) -> str:
        """That of the revision which gives it to an agent."""
        return f"pull-request-round-{self.id}"

    @property
    def title(self) -> str:
        return self.text.partition("\n")[0]


def _select(project: Project, where: str, *values: object) -> list[Followed]:
    rows = database.query(project, f"SELECT * FROM followed WHERE {where}", *values)
    return [database.build(Followed, row, stuck=bool(row["stuck"])) for row in rows]


def find(project: Project, bead_id: str) -> Followed | None:
    found = _select(project, "bead = ?1 COLLATE NOCASE ORDER BY bead != ?1", bead_id)
    return next(iter(found), None)


def to_show(project: Project, ended_since: float = math.inf) -> list[Followed]:
    """List those that Gemba gave up on, then those that it follows or has followed since."""
    where = "ended_at IS NULL OR stuck OR ended_at > ? ORDER BY stuck DESC, asked_at"
    return _select(project, where, ended_since)


def begin(project: Project, bead_id: str, branch: str, url: str, number: int, pushed: str) -> None:
    """Record that the user asks for a pull request to be followed, by a run that is yet to start.

    Failed rounds get another try. The count starts afresh only if following had ended.
    """
    with database.transaction(project):
        earlier = next(iter(_select(project, "bead = ? AND url = ?", bead_id, url)), None)
        database.query(project, "DELETE FROM followed WHERE bead = ?", bead_id)
        database.insert(
            project,
            "followed",
            bead=bead_id,
            branch=branch,
            url=url,
            number=number,
            pushed=pushed,
            fix=earlier and earlier.fix,
            rounds=earlier.rounds if earlier and not earlier.ended_at else 0,
            note="starting",
            asked_at=time.time(),
            due_at=time.time(),
            stuck=False,
        )
        sql = "UPDATE rounds SET concerns = '[]' WHERE url = ? AND failure NOTNULL"
        database.query(project, sql, url)


def take_over(project: Project, bead_id: str, run_id: str, run_url: str, asked_at: float) -> None:
    """Give the pull request to this run, unless the user has asked for something else since.

    So a Retry begins again what had ended, and a restart of the service does not.
    """
    with database.transaction(project):
        now = find(project, bead_id)
        if now and now.ended_at and asked_at > now.ended_at:
            begin(project, now.bead, now.branch, now.url, now.number, now.pushed)
        elif not now or now.ended_at or (now.flow_run_id and asked_at <= now.asked_at):
            return
        run = {"flow_run_id": run_id, "flow_run_url": run_url, "asked_at": asked_at}
        database.update(project, "followed", {"bead": now.bead}, **run)


def change(project: Project, run_id: str, **changes: object) -> None:
    """Change the pull request that this run follows. Nothing happens if it no longer does."""
    with database.transaction(project):
        if of_run(project, run_id):
            database.update(project, "followed", {"flow_run_id": run_id}, **changes)


def of_run(project: Project, run_id: str) -> Followed | None:
    return next(iter(_select(project, "flow_run_id = ? AND ended_at IS NULL", run_id)), None)


def end(project: Project, bead_id: str, note: str) -> None:
    """Stop following. One that Gemba gave up on no longer waits for the user."""
    ended = {"note": note, "ended_at": time.time(), "stuck": False}
    database.update(project, "followed", {"bead": bead_id}, **ended)


def rounds_of(project: Project, url: str) -> list[Round]:
    rows = database.query(project, "SELECT * FROM rounds WHERE url = ? ORDER BY id", url)
    return [database.build(Round, row, concerns=json.loads(row["concerns"])) for row in rows]


def open_round(project: Project, url: str) -> Round | None:
    return next((it for it in rounds_of(project, url) if not (it.commit or it.failure)), None)


def begin_round(
    project: Project, run_id: str, concerns: list[str], text: str, merge: str | None, pushed: str
) -> None:
    """Count a round and mark its concerns as handled, both or neither."""
    with database.transaction(project):
        if now := of_run(project, run_id):
            row = {"concerns": json.dumps(concerns), "text": text, "merge": merge}
            database.insert(project, "rounds", url=now.url, started_at=time.time(), **row)
            change(project, run_id, rounds=now.rounds + 1, pushed=pushed)


def end_round(
    project: Project, run_id: str, round_id: int, commit: str | None, failure: str | None
) -> None:
    with database.transaction(project):
        if now := of_run(project, run_id):
            sql = 'UPDATE rounds SET "commit" = ?, failure = ? WHERE id = ?'
            database.query(project, sql, commit, failure, round_id)
            change(project, run_id, fix=commit or now.fix)
