"""Quick checks of a project's checkpoints, for `gemba doctor`."""

import shutil

from gemba_tasks.checkpoints.objects import Damaged, open_objects
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.store import restoring_marker
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database
from gemba_tasks.ledger.checkpoints import list_checkpoints

_LEAST_FREE_BYTES = 200 * 2**20


def store_problems(project: Project) -> list[tuple[str, str]]:
    """Each problem with its fix. Only `gemba checkpoint verify` reads everything."""
    problems = []
    if (free := shutil.disk_usage(project.state).free) < _LEAST_FREE_BYTES:
        problem = f"only {free // 2**20} MB is free for checkpoints in {project.state}"
        problems.append((problem, "Free some space."))
    if restoring_marker(project).exists():
        problems.append(("a restore has not finished", "See how it stands:  gemba audit"))
    for newest in list_checkpoints(project, "number = (SELECT max(number) FROM checkpoints)"):
        try:
            with open_objects(project) as objects:
                for part in newest.parts:
                    objects.read(Snapshot.load(objects, part.snapshot).files)
        except Damaged as error:
            problems.append((f"the latest checkpoint, {newest.id}, is damaged", error.fix))
        except GembaError as error:
            problems.append((error.message, error.fix))
    return problems


def last_nightly(project: Project) -> float | None:
    sql = (
        "SELECT created_at FROM checkpoints WHERE trigger = 'nightly' ORDER BY number DESC LIMIT 1"
    )
    return next((float(row[0]) for row in database.query(project, sql)), None)
