"""Artifacts on the current run. Other people's text belongs in `fenced` or `code`."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter

from gemba_tasks.runs import current
from gemba_tasks.service.endpoint import run_url
from gemba_tasks.text import one_line


def publish(name: str, markdown: str, *, of: str = "") -> None:
    """Show Markdown under the key `name-of`, replacing what this run showed there before."""
    key = re.sub(r"[^a-z0-9]+", "-", f"{name} {of}".lower()).strip("-")
    if len(key) > 100:
        key = f"{key[:90]}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    client, run = current.client(), current.flow_run()
    same = ArtifactFilter.model_validate(
        {"key": {"any_": [key]}, "flow_run_id": {"any_": [run.id]}}
    )
    if earlier := client.read_artifacts(artifact_filter=same):
        client.update_artifact(earlier[0].id, ArtifactUpdate(data=markdown))
    else:
        client.create_artifact(
            ArtifactCreate(key=key, type="markdown", data=markdown, flow_run_id=run.id)
        )


class _Link(str):
    """Markdown of Gemba's own, which a table leaves as it is."""


def run_link(label: str, flow_run_id: str | None) -> str:
    """By its path alone, so that it holds behind a tunnel or on another port."""
    return _Link(f"[{code(label)}]({run_url('', flow_run_id)})") if flow_run_id else label


def code(value: object, width: int = 300) -> str:
    """One line of inert text, fit for a table's cell too."""
    if isinstance(value, _Link):
        return value
    text = one_line("" if value is None else str(value), width).replace("`", "'").replace("|", "¦")
    return f"`{text}`" if text else ""


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The headers are Gemba's own words; every cell is inert."""
    lines = [headers, ["---"] * len(headers), *([code(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
