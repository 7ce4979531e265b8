"""`gemba checkpoint`. Only `create` needs the service."""

import shlex
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from gemba_tasks.cli import context, output
from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count

if TYPE_CHECKING:
    from gemba_tasks.ledger.checkpoints import Checkpoint, Part

app = App(name="checkpoint")
WholeProject = Annotated[bool, Parameter(name="--project")]


@app.command
def create(
    *, label: str | None = None, session: str | None = None, whole_project: WholeProject = False
) -> None:
    """Save the worktree that you are in.

    Parameters
    ----------
    label
        A name to restore it by. A labelled checkpoint is never pruned.
    session
        Save this session's worktree instead.
    whole_project
        Save the main checkout, every bead worktree and the beads.
    """
    from gemba_tasks.checkpoints.repos import worktree_at
    from gemba_tasks.hosts.remote_calls import call_at_worktree

    if session and whole_project:
        raise UsageError("usage", "choose --session or --project, not both.")
    project = context.project()
    place = {"project": str(project.root), "worktree": str(worktree_at(project, context.folder()))}
    asked = {"label": label, "session": session, "whole_project": whole_project}
    taken = call_at_worktree(project, "checkpoint", place | asked)
    where = "the project" if whole_project else taken["worktrees"][0]
    where += f" on {taken['host']}" if "host" in taken else ""
    output.show(taken, "\n".join([f"Saved {where} as {taken['id']}.", *_skipped(taken)]))


@app.command(name="list")
def list_(
    *, session: str | None = None, path: str | None = None, whole_project: WholeProject = False
) -> None:
    """List the project's checkpoints, newest first.

    Parameters
    ----------
    session
        Only those of this session's worktree.
    path
        Only those in which this file or folder changed: its versions.
    whole_project
        Only those of the whole project.
    """
    from gemba_tasks.checkpoints.compare import versions
    from gemba_tasks.checkpoints.repos import worktree_at
    from gemba_tasks.cli.rollback import from_root
    from gemba_tasks.ledger.checkpoints import list_checkpoints
    from gemba_tasks.ledger.sessions import find_session

    project = _project()
    found = [e for e in list_checkpoints(project) if e.scope == "project" or not whole_project]
    worktree = find_session(project, session).worktree if session else None
    found = [each for each in found if not worktree or each.part(worktree)]
    headers: tuple[str, ...] = ("id", "taken", "age", "trigger", "of", "label")
    if path is None:
        text = output.table(headers, map(_row, found)) if found else "No checkpoints yet."
        return output.show([each.as_json() for each in found], text)
    worktree = worktree or worktree_at(project, context.folder())
    actions = versions(project, worktree, from_root(path, worktree))
    found = [each for each in found if each.id in actions]
    table = output.table((*headers, "change"), [(*_row(e), actions[e.id]) for e in found])
    text = f"{table}\n\nTo restore one:  gemba rollback ID --path {shlex.quote(path)}"
    listed = [each.as_json() | {"action": actions[each.id]} for each in found]
    return output.show(listed, text if found else f"No checkpoint holds {path}.")


@app.command
def show(checkpoint: str, /) -> None:
    """Show one checkpoint, by its id or label."""
    from gemba_tasks.ledger.checkpoints import find_checkpoint

    found = find_checkpoint(_project(), checkpoint).as_json()
    facts = found | {"worktrees": "\n".join(found["worktrees"]), "skipped": None}
    facts |= {name: "saved" if found[name] else None for name in ("beads", "refs")}
    output.show(found, "\n".join([output.facts(facts), *_skipped(found)]))


@app.command
def diff(older: str, newer: str | None = None, /, *, names: bool = False) -> None:
    """Show what changed from one checkpoint to another, or to the files as they are now.

    Parameters
    ----------
    names
        List the files only.
    """
    from gemba_tasks.checkpoints import compare
    from gemba_tasks.checkpoints.objects import open_objects
    from gemba_tasks.ledger.checkpoints import find_checkpoint, latest_of

    project = _project()
    first = find_checkpoint(project, older)
    part = _part(project, first, None)
    with open_objects(project) as objects:
        if newer:
            pair = compare.snapshot_pair(first, find_checkpoint(project, newer), part.worktree)
        elif not part.worktree.is_dir():  # It was removed after its last checkpoint.
            last = latest_of(project, part.worktree) or first
            pair = compare.snapshot_pair(first, last, part.worktree)
        else:
            from gemba_tasks.checkpoints.capture import capture_part

            pair = part.snapshot, capture_part(project, objects, part.worktree).snapshot
        changes = compare.changes_between(objects, *pair)
        patch = None if names else compare.patch_between(objects, *pair)
    listing = "\n".join(f"{change['action']:<7} {change['path']}" for change in changes)
    text = (patch or listing).removesuffix("\n") or "No file differs."
    output.show({"changes": changes, "diff": patch}, text)


@app.command
def export(checkpoint: str, folder: Path, /, *, worktree: Path | None = None) -> None:
    """Write a checkpoint's files to a new folder.

    Parameters
    ----------
    worktree
        Which worktree of a project checkpoint. Default: the one you are in.
    """
    from gemba_tasks.checkpoints.writer import export as write_out
    from gemba_tasks.ledger.checkpoints import find_checkpoint

    project = _project()
    found, place = find_checkpoint(project, checkpoint), _from_here(folder)
    part = _part(project, found, worktree)
    files = write_out(project, part, place, found.beads if part.worktree == project.root else None)
    result = {"id": found.id, "folder": str(place), "files": files}
    output.show(result, f"Wrote {count(files, 'file')} to {place}.")


@app.command
def prune(*, dry_run: bool = False, damaged: bool = False) -> None:
    """Thin old checkpoints now, as is done each night.

    Parameters
    ----------
    dry_run
        Only say which would go.
    damaged
        Also drop those that are damaged beyond healing, even if they are labelled.
    """
    from gemba_tasks.checkpoints import retention

    result = retention.prune(_project(), dry_run=dry_run, damaged=damaged)
    verb, dropped = "Would drop" if dry_run else "Dropped", result["dropped"]
    summary = f"{verb} {count(len(dropped), 'checkpoint')}, keeping {result['kept']}."
    output.show(result, "\n".join([*dropped, summary]))


@app.command
def verify() -> int:
    """Read back everything that the checkpoints hold, and heal damage. Exits 1 if some is left."""
    from gemba_tasks.checkpoints.health import DROP_DAMAGED
    from gemba_tasks.checkpoints.health import verify as check

    result = check(_project())
    lines = [f"{each['id']}: {each['problem']}" for each in result["damaged"]]
    summary = (
        f"Checked {count(result['checkpoints'], 'checkpoint')}: {len(lines) or 'none'} damaged."
    )
    advice = (
        [DROP_DAMAGED] if lines else ["Damage was found and healed."] if result["healed"] else []
    )
    output.show(result, "\n".join([*lines, summary, *advice]))
    return 0 if result["ok"] else 1


def _project() -> Project:
    """Find the project, with any checkpoints that its ledger has lost."""
    from gemba_tasks.checkpoints.catalog import reconcile

    reconcile(project := context.project())
    return project


def _part(project: Project, checkpoint: Checkpoint, chosen: Path | None) -> Part:
    from gemba_tasks.checkpoints.repos import worktree_at

    if not chosen:
        return checkpoint.part(worktree_at(project, context.folder())) or checkpoint.parts[0]
    if part := checkpoint.part(_from_here(chosen)):
        return part
    held = "\n".join(str(part.worktree) for part in checkpoint.parts)
    raise Refused("other_scope", f"{checkpoint.id} does not hold {chosen}.", f"It holds:\n{held}")


def _from_here(path: Path) -> Path:
    return (context.folder() / path.expanduser()).resolve()


def _row(checkpoint: Checkpoint) -> tuple[object, ...]:
    taken = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(checkpoint.created_at))
    age = duration(time.time() - checkpoint.created_at)
    of = "project" if checkpoint.scope == "project" else checkpoint.parts[0].worktree.name
    return checkpoint.id, taken, age, checkpoint.trigger, of, checkpoint.label


def _skipped(checkpoint: dict[str, Any]) -> list[str]:
    lines = Counter(f"{each['path']} ({each['reason']})" for each in checkpoint["skipped"])
    return [
        f"Not saved: {line}{f', in {n} worktrees' if n > 1 else ''}" for line, n in lines.items()
    ]
