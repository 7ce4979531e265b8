"""Gemba's events in Prefect, for automations."""

from functools import cache

from prefect.events import emit_event

from gemba_tasks.core.masking import masked
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import host_name
from gemba_tasks.core.text import one_line
from gemba_tasks.notifications import outbox

_SESSION = "session bead epic agent"
# When each is emitted, and the keys of its payload beside `project`. The reference prints this.
EVENTS = {
    "bead.ready": ("A bead became ready while `auto` is on. Starts a dispatch.", "bead source"),
    "bead.claimed": ("A session has the bead, and its agent runs.", _SESSION),
    "bead.closed": ("The bead is done. An epic has only `bead` and `epic`.", _SESSION),
    "bead.released": ("A session gave its bead back.", _SESSION),
    "bead.published": ("Its branch was pushed, and any pull request is up to date.", "bead url"),
    "bead.merged": ("Its work reached a branch of yours.", "bead into commit undo_checkpoint"),
    "pull_request.stuck": ("Following it has met something that needs you.", "bead url detail"),
    "session.started": ("The agent was launched.", f"{_SESSION} fidelity"),
    "session.passed_on": (
        "The next agent of a `fallback` has the session. `turns` are those of the `previous`.",
        f"{_SESSION} previous turns detail",
    ),
    "session.completed": ("The session finished its bead.", f"{_SESSION} detail"),
    "session.failed": ("The session failed.", f"{_SESSION} detail"),
    "session.canceled": ("Someone ended the session.", f"{_SESSION} detail"),
    "turn.ended": ("A turn is over, and checkpointed.", f"{_SESSION} number"),
    "escalation.opened": (
        "Something waits for the operator.",
        f"{_SESSION} escalation kind urgency prompt",
    ),
    "escalation.closed": (
        "It was answered, or no longer matters.",
        f"{_SESSION} escalation kind urgency resolution",
    ),
    "epic.started": ("A cascade began.", "epic"),
    "epic.completed": ("All of its beads are merged and closed.", "epic detail"),
    "epic.failed": ("It stopped with beads that failed or are blocked.", "epic detail"),
    "epic.canceled": ("Its run was cancelled.", "epic detail"),
    "checkpoint.taken": (
        "One was taken on request, at night, or around an epic.",
        "checkpoint trigger scope skipped",
    ),
    "restore.planned": ("A rollback was planned, and nothing has changed.", "target changes"),
    "restore.done": ("A rollback was carried out.", "undo_checkpoint changes"),
    "report.ready": ("A project's report was made, and has something to tell.", "detail"),
    "notice.posted": ("A notice waits to be sent to the user. Starts `notify`.", ""),
}
_FREE_TEXT = ("detail", "prompt", "resolution")
_host = cache(host_name)  # The service restarts when the name changes.


def emit(name: str, project: Project, subject: str, **payload: str | float | None) -> None:
    """Emit `gemba.NOUN.VERB`, given `NOUN.VERB`, about the noun whose id is `subject`.

    If it is news for the user, a notice is posted too.
    """
    assert name in EVENTS, name
    payload |= {key: masked(str(payload[key])) for key in _FREE_TEXT if payload.get(key)}
    noun = name.partition(".")[0]
    emit_event(
        f"gemba.{name}",
        resource={
            "prefect.resource.id": f"gemba.{noun}.{project.key}.{one_line(subject, 200)}",
            "prefect.resource.name": one_line(subject, 200),
            "gemba.project": one_line(project.name),
            "gemba.host": _host(),
        },
        payload={"project": str(project.root), **payload},
    )
    if (notice := outbox.notice_for(name, project, payload)) and outbox.post(notice):
        emit("notice.posted", project, subject)
