"""A bead's or an epic's patch as an artifact, masked and bounded."""

import re
from collections.abc import Sequence

from prefect import get_run_logger

from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.masking import masked, secret_values
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import fenced, spelled_out
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.runs import artifacts
from gemba_tasks.work.change import change_of

MOST_FOR_A_FILE, MOST_IN_ALL = 20_000, 200_000


def show_patch(project: Project, bead_id: str, sessions: Sequence[Session]) -> None:
    """Show the change that these sessions made. The run's outcome does not depend on that."""
    try:
        change = change_of(project, bead_id)
        patch = change.patch()
    except (GembaError, OSError) as error:
        get_run_logger().warning("No patch: %s", explain(error).message)
        return
    secrets = {secret for each in sessions for secret in secret_values(each.profile.env)}
    files, is_whole = shortened(patch)
    parts = [
        fenced(change.stat()),
        "It includes what is not committed." if change.uncommitted else "",
        "" if is_whole else f"Part is left out. For all: {artifacts.code(f'gemba diff {bead_id}')}",
        *(fenced(spelled_out(masked(each, *secrets))) for each in files),
    ]
    artifacts.publish("patch", "\n\n".join(filter(None, parts)), of=bead_id)


def shortened(patch: str) -> tuple[list[str], bool]:
    """Split a patch by file, so that one long file hides no other, and tell if all of it fits.

    It is cut between lines, since half of a secret could not be masked.
    """
    files, room, is_whole = [], MOST_IN_ALL, True
    for text in filter(None, re.split(r"(?m)^(?=diff --git )", patch)):
        if len(text) > (most := min(room, MOST_FOR_A_FILE)):
            is_whole = False
            if not (start := text[:most].rpartition("\n")[0]):
                break
            text = f"{start}\n…"
        files.append(text.rstrip("\n"))
        room = max(room - len(text), 0)
    return files, is_whole
