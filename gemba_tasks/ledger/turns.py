"""A session's turns."""

import json
from dataclasses import dataclass
from typing import Any

from gemba_tasks.ledger import database
from gemba_tasks.ledger.sessions import Session


@dataclass(frozen=True)
class Turn:
    id: int
    number: int
    prompt: str
    reply: str
    ending: str | None
    """`finished`, `interrupted`, `error` or `limited`; None while it runs."""
    started_at: float
    ended_at: float | None
    start_checkpoint: str | None
    checkpoint: str | None
    """None if the next turn ended too before one could be taken."""
    notes: dict[str, Any]
    """The provider's own, such as its id for the turn."""


def list_turns(session: Session) -> list[Turn]:
    """List the session's turns, oldest first, without those that were rolled back."""
    turns = []
    start = session.start_checkpoint
    sql = "SELECT * FROM turns WHERE session = ? AND NOT taken_back ORDER BY id"
    for row in database.query(session.project, sql, session.id):
        turns.append(
            database.build(Turn, row, notes=json.loads(row["notes"]), start_checkpoint=start)
        )
        start = row["checkpoint"]
    return turns


def last_ending(session: Session) -> str | None:
    """How the latest turn ended: None while it runs, `none` if there is no turn."""
    rows = database.query(
        session.project,
        "SELECT ending FROM turns WHERE session = ? AND NOT taken_back ORDER BY id DESC LIMIT 1",
        session.id,
    )
    return rows[0]["ending"] if rows else "none"


def turn_is_open(session: Session) -> bool:
    return last_ending(session) is None


def count_turns(session: Session) -> int:
    sql = "SELECT count(*) FROM turns WHERE session = ? AND NOT taken_back"
    return int(database.query(session.project, sql, session.id)[0][0])


def start_turn(session: Session, prompt: str, at: float, notes: dict[str, Any]) -> None:
    end_turn(session, "", "finished", at, {})
    row = {"prompt": prompt, "started_at": at, "notes": json.dumps(notes)}
    database.insert(
        session.project, "turns", session=session.id, number=count_turns(session) + 1, **row
    )


def forget_open_turn(session: Session) -> None:
    """Delete the turn that a failed launch left open, which never reached an agent."""
    sql = "DELETE FROM turns WHERE session = ? AND ending IS NULL"
    database.query(session.project, sql, session.id)


def add_to_prompt(session: Session, text: str) -> None:
    sql = "UPDATE turns SET prompt = prompt || ? WHERE session = ? AND ending IS NULL"
    database.query(session.project, sql, f"\n\n{text}", session.id)


def end_turn(session: Session, reply: str, ending: str, at: float, notes: dict[str, Any]) -> None:
    database.query(
        session.project,
        "UPDATE turns SET reply = ?, ending = ?, ended_at = ?, checkpoint_due = 1,"
        " notes = json_patch(notes, ?) WHERE session = ? AND ending IS NULL",
        *(reply, ending, at, json.dumps(notes), session.id),
    )


def awaiting_checkpoint(session: Session) -> int | None:
    """The id of the latest turn that has ended and has no checkpoint yet."""
    sql = "SELECT max(id) FROM turns WHERE session = ? AND checkpoint_due"
    turn_id: int | None = database.query(session.project, sql, session.id)[0][0]
    return turn_id


def set_checkpoint(session: Session, turn_id: int, checkpoint: str | None) -> None:
    database.query(
        session.project,
        "UPDATE turns SET checkpoint_due = 0, checkpoint = CASE id WHEN ?2 THEN ?3 END"
        " WHERE session = ?1 AND checkpoint_due AND id <= ?2",
        *(session.id, turn_id, checkpoint),
    )


def keep_only(session: Session, turn_ids: list[int]) -> None:
    """Mark every other turn as taken back. Budgets still count them."""
    database.query(
        session.project,
        "UPDATE turns SET taken_back = id NOT IN (SELECT value FROM json_each(?))"
        " WHERE session = ?",
        *(json.dumps(turn_ids), session.id),
    )
