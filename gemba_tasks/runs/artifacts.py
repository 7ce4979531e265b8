"""Artifacts on the current run. Other people's text belongs in `fenced` or `code`."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter

from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import one_line
from gemba_tasks.runs import current
from gemba_tasks.service.endpoint import run_url

# What each artifact's card says on the run's page.
_DESCRIPTIONS = {
    "session": "The agent, what it can do, and how to attach.",
    "transcript": "The agent's latest output.",
    "evidence": "Commits, checks and checkpoints.",
    "epic-progress": "Where each bead stands, and why.",
    "patch": "What was changed, line by line.",
    "checkpoint": "What was saved, and what was not.",
    "restore": "What was restored, and how to undo it.",
    "restore-plan": "What a restore would change.",
    "merged": "What was merged, and how to undo it.",
    "readiness": "Source control, Beads and analysis.",
    "pull-request": "How a followed pull request stands, and its rounds.",
    "published": "What was pushed, and its pull request.",
    "report": "Beads done and failed, time, retries and tokens.",
}


class Markdown(str):
    """Markdown of Gemba's own, which a table leaves as it is."""


def publish(name: str, markdown: str, *, of: str = "") -> None:
    """Show Markdown under the key `name-of`, replacing what this run showed there before."""
    key = re.sub(r"[^a-z0-9]+", "-", f"{name} {of}".lower()).strip("-")
    if len(key) > 100:
        key = f"{key[:90]}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    markdown = masked(markdown)
    client, run = current.client(), current.flow_run()
    same = ArtifactFilter.model_validate(
        {"key": {"any_": [key]}, "flow_run_id": {"any_": [run.id]}}
    )
    if earlier := client.read_artifacts(artifact_filter=same):
        client.update_artifact(earlier[0].id, ArtifactUpdate(data=markdown))
    else:
        about = _DESCRIPTIONS.get(name)
        client.create_artifact(
            ArtifactCreate(
                key=key, type="markdown", data=markdown, description=about, flow_run_id=run.id
            )
        )


def run_link(label: str, flow_run_id: str | None) -> str:
    """A link to a run, by its path alone, so that it holds behind a tunnel or on another port."""
    return Markdown(f"[{code(label)}]({run_url('', flow_run_id)})" if flow_run_id else code(label))


def code(value: object, width: int = 300) -> str:
    """One line of inert text, fit for a table's cell too."""
    if isinstance(value, Markdown):
        return value
    text = one_line("" if value is None else str(value), width).replace("`", "'").replace("|", "¦")
    return f"`{text}`" if text else ""


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table. Every cell that is not `Markdown` is inert; the headers are not."""
    lines = [headers, ["---"] * len(headers), *([code(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
