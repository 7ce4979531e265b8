"""Gemba's events in Prefect, for automations. `docs/events.md` lists them."""

from prefect.events import emit_event

from gemba_tasks.project import Project
from gemba_tasks.text import one_line


def emit(name: str, project: Project, subject: str, **payload: str | float | None) -> None:
    """Emit `gemba.NOUN.VERB`, given `NOUN.VERB`, about the noun whose id is `subject`."""
    noun = name.partition(".")[0]
    emit_event(
        f"gemba.{name}",
        resource={
            "prefect.resource.id": f"gemba.{noun}.{project.key}.{one_line(subject, 200)}",
            "prefect.resource.name": one_line(subject, 200),
            "gemba.project": one_line(project.name),
        },
        payload={"project": str(project.root), **payload},
    )
