"""The proof of a bead's work. What Gemba saw is `observed`; what an agent said is `reported`."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gemba_tasks.core.clock import duration, iso
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line, printable
from gemba_tasks.ledger import database, landings, merge_queue, revisions, turns
from gemba_tasks.ledger.placements import evidence_elsewhere
from gemba_tasks.ledger.sessions import Session, seconds_spent, sessions_of
from gemba_tasks.scm.branches import branch_tip, epic_branch
from gemba_tasks.scm.git import commit_of, is_ancestor
from gemba_tasks.scm.history import commits_between, diff_summary, fork_of

FLAG = "flag:"
NO_NOTE = "The agent says that the bead is done."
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


def flag(session: Session, name: str, text: str, detail: str = "") -> None:
    """Keep something that a person should know before trusting the work."""
    add(session, "custom", f"{FLAG}{name}", f"Flag: {text}", detail)


def unflag(session: Session, prefix: str) -> None:
    sql = "DELETE FROM evidence WHERE session = ? AND source = 'observed' AND ref LIKE ?"
    database.query(session.project, sql, session.id, f"{FLAG}{prefix}%")


def flags_among(items: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return [it for it in items if it["source"] == "observed" and it["ref"].startswith(FLAG)]


def flag_texts(items: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(it["summary"].removeprefix("Flag: ") for it in flags_among(items)))


def landed_flags(project: Project, epic_id: str) -> dict[str, list[str]]:
    """Return what is flagged in each bead whose work is on the epic's branch, if anything is."""
    found: dict[str, list[str]] = {}
    for landing in (each for each in landings.of_epic(project, epic_id) if not each.undone_by):
        items = _stored(project, landing.session)
        if flags := flag_texts(items or evidence_elsewhere(project, "bead", landing.bead)):
            found[landing.bead] = list(dict.fromkeys([*flags, *found.get(landing.bead, ())]))
    return found


def epic_flags(project: Project, epic_id: str) -> list[dict[str, Any]]:
    """Say so if the epic's branch is not at the last commit that went through the gate."""
    verified, branch = landings.tip(project, epic_id), epic_branch(epic_id)
    if not (verified and landings.of_epic(project, epic_id)):
        return []
    if (tip := branch_tip(project, branch)) in (None, verified):
        return []
    item = _observed("", f"{FLAG}unverified", _not_verified(branch, str(tip), verified))
    return [item | {"id": f"{epic_id}.1", "bead": epic_id, "captured_at": iso(time.time())}]


def record_commits(session: Session) -> None:
    """Keep the bead's own commits and diff, without what its branch merged in from its base."""
    if not (span := own_span(session)):
        return
    fork, head = span
    merged = revisions.commits_to_merge(session.project, session.bead, done=True)
    commits = commits_between(session.project, [fork, session.base_commit, *merged], head)
    for commit, subject in commits:
        add(session, "commit", commit, f"Commit {commit[:10]} {subject}")
    if commits:
        add(session, "file", "diff", *diff_summary(session.project, fork, head))


def own_span(session: Session) -> tuple[str, str] | None:
    """Return where the session's own commits begin and end. Of landed work, what was handed in."""
    head = branch_tip(session.project, session.branch)
    landed = _landing_of(session)
    if landed and (entry := merge_queue.entry_of(session.project, session.id)):
        head = entry.head
    if not head and session.verified_commit:  # Its branch was merged and deleted.
        head = commit_of(session.project.root, session.verified_commit)
    return (fork_point(session, head), head) if head else None


def fork_point(session: Session, head: str) -> str:
    """Return the newest commit of the base that `head` has, its own work aside."""
    root, landed = session.project.root, _landing_of(session)
    tip = session.epic and not session.ticket and landings.tip(session.project, session.epic)
    fork = fork_of(session.project, landed.onto if landed else tip or session.base, head)
    if (
        not fork
        or (fork == head and not session.epic)
        or is_ancestor(root, fork, session.base_commit)
    ):
        return session.base_commit
    return fork


def evidence_for(project: Project, bead_id: str) -> list[dict[str, Any]]:
    """Return the evidence of all the bead's sessions, oldest first, after those on other hosts."""
    here = [item for each in sessions_of(project, bead_id) for item in evidence_of(each)]
    return [*evidence_elsewhere(project, "bead", bead_id), *here, *epic_flags(project, bead_id)]


def stored(session: Session) -> list[dict[str, Any]]:
    """Return the items that were kept as they happened. That needs no git."""
    return _stored(session.project, session.id)


def last_word(session: Session) -> str:
    """Return the agent's own account of its work: its note on finishing, and its last reply."""
    note = done_note(stored(session))
    reply = next((turn.reply for turn in reversed(turns.list_turns(session)) if turn.reply), "")
    is_repeated = one_line(reply, 300) == note
    return (reply if is_repeated else f"{note}\n{reply}").strip()


def done_note(items: Iterable[Mapping[str, Any]]) -> str:
    notes = (item["summary"] for item in items if item["ref"].startswith("done-"))
    return "".join([note for note in notes if note != NO_NOTE][-1:])


def evidence_of(session: Session) -> list[dict[str, Any]]:
    items = [*stored(session), *_measures(session)]
    return [
        item
        | {"id": f"{session.id}.{number}", "bead": session.bead}
        | {"captured_at": iso(item["captured_at"])}
        for number, item in enumerate(items, 1)
    ]


def summary_of(session: Session) -> str:
    """Sum the evidence up in a few lines, for the comment on the bead."""
    items = [item for item in evidence_of(session) if not item["ref"].startswith("checkpoint")]
    lines = [f"- {item['summary']} ({item['source']})" for item in items[-30:]]
    return "\n".join([f"Gemba session {session.id}: {session.agent} on {session.branch}.", *lines])


def _stored(project: Project, session_id: str | None) -> list[dict[str, Any]]:
    sql = "SELECT * FROM evidence WHERE session = ? ORDER BY id"
    return [*map(dict, database.query(project, sql, session_id))]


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
    if unverified := _unverified_commits(session):
        measures.append((f"{FLAG}unverified", unverified))
    for ref, summary in measures:
        yield _observed(session.id, ref, summary) | {"captured_at": session.ended_at or time.time()}


def _observed(session_id: str, ref: str, summary: str) -> dict[str, Any]:
    said = {"ref": ref, "summary": summary, "detail": ""}
    return {"session": session_id, "kind": "custom", "source": "observed", **said}


def _landing_of(session: Session) -> landings.Landing | None:
    own = landings.of_bead(session.project, session.bead) if session.epic else []
    return next((each for each in own if each.session == session.id), None)


def _unverified_commits(session: Session) -> str | None:
    """Say so if the bead's branch has left the commit that was accepted."""
    project, verified = session.project, session.verified_commit
    if not verified or (tip := branch_tip(project, session.branch)) in (None, verified):
        return None
    if sessions_of(project, session.bead)[-1].id != session.id:
        return None
    if session.epic and is_ancestor(project.root, str(tip), verified):
        return None
    return _not_verified(session.branch, str(tip), verified)


def _not_verified(branch: str, tip: str, verified: str) -> str:
    return f"Flag: {branch} is at {tip[:7]}, which is not verified. {verified[:7]} is."
