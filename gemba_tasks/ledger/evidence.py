"""The proof of a bead's work. What Gemba saw is `observed`; what an agent said is `reported`."""

import time
from collections.abc import Iterator
from typing import Any

from gemba_tasks.core.clock import duration, iso
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line, printable
from gemba_tasks.ledger import database, turns
from gemba_tasks.ledger.placements import evidence_elsewhere
from gemba_tasks.ledger.sessions import Session, seconds_spent, sessions_of
from gemba_tasks.scm.git import commit_of, is_ancestor, merge_base
from gemba_tasks.scm.history import commits_between, diff_summary

_MAX_DETAIL = 20_000
_MAX_REPORTED = 500


def add(
    session: Session, kind: str, ref: str, summary: str, detail: str = "", source: str = "observed"
) -> None:
    """Keep one item, replacing any of the same kind and reference."""
    source = "reported" if source == "reported" else "observed"
    sql = "SELECT count(*) FROM evidence WHERE session = ? AND source = 'reported'"
    if (
        source == "reported"
        and database.query(session.project, sql, session.id)[0][0] > _MAX_REPORTED
    ):
        return
    database.query(
        session.project,
        "REPLACE INTO evidence (session, kind, source, ref, summary, detail, captured_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        *(session.id, kind, source, ref, one_line(summary, 300)),
        *(printable(detail)[-_MAX_DETAIL:], time.time()),
    )


def record_commits(session: Session) -> None:
    """The bead's own commits and diff, without what its branch merged in from its base."""
    if not (head := commit_of(session.project.root, f"refs/heads/{session.branch}")):
        return
    fork = fork_point(session, head)
    commits = commits_between(session.project, [fork, session.base_commit], head)
    for commit, subject in commits:
        add(session, "commit", commit, f"Commit {commit[:10]} {subject}")
    if commits:
        add(session, "file", "diff", *diff_summary(session.project, fork, head))


def fork_point(session: Session, head: str) -> str:
    """The newest commit of the base that the branch has, its own work aside."""
    root = session.project.root
    fork = merge_base(root, session.base, head)
    if fork == head:
        # The merge that lands a bead has the epic's earlier tip as its first parent.
        fork = commit_of(root, f"{head}^") if session.epic else None
    return (
        fork if fork and not is_ancestor(root, fork, session.base_commit) else session.base_commit
    )


def evidence_for(project: Project, bead_id: str) -> list[dict[str, Any]]:
    """Of all the bead's sessions, oldest first, after those on other hosts."""
    here = [item for each in sessions_of(project, bead_id) for item in evidence_of(each)]
    return [*evidence_elsewhere(project, "bead", bead_id), *here]


def evidence_of(session: Session) -> list[dict[str, Any]]:
    sql = "SELECT * FROM evidence WHERE session = ? ORDER BY id"
    items = [*map(dict, database.query(session.project, sql, session.id)), *_measures(session)]
    return [
        item
        | {"id": f"{session.id}.{number}", "bead": session.bead}
        | {"captured_at": iso(item["captured_at"])}
        for number, item in enumerate(items, 1)
    ]


def summary_of(session: Session) -> str:
    """A few lines, for the comment on the bead."""
    items = [item for item in evidence_of(session) if not item["ref"].startswith("checkpoint")]
    lines = [f"- {item['summary']} ({item['source']})" for item in items[-30:]]
    return "\n".join([f"Gemba session {session.id}: {session.agent} on {session.branch}.", *lines])


def _measures(session: Session) -> Iterator[dict[str, Any]]:
    listed = turns.list_turns(session)
    checkpoints = [("before the agent started", session.start_checkpoint)]
    checkpoints += [(f"after turn {turn.number}", turn.checkpoint) for turn in listed]
    measures = [
        *((f"checkpoint:{id_}", f"Checkpoint {id_}, {when}") for when, id_ in checkpoints if id_),
        ("turns", count(len(listed), "turn")),
        ("time", f"{duration(seconds_spent(session))} of agent time"),
        (
            "tokens",
            f"{session.tokens_in:,} tokens in, {session.tokens_out:,} out"
            if session.traits.reports_tokens
            else "Tokens unknown: this agent reports none",
        ),
    ]
    for ref, summary in measures:
        yield {
            "session": session.id,
            "kind": "custom",
            "source": "observed",
            "ref": ref,
            "summary": summary,
            "detail": "",
            "captured_at": session.ended_at or time.time(),
        }
