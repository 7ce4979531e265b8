"""A plan and its result in words, for terminals and for the Prefect UI."""

import os
from collections import Counter
from typing import Any

from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import UsageError
from gemba_tasks.core.text import count, one_line

MOST_LINES = 200
MAX_TARGET = 300


def check_length(target: str) -> None:
    """Refuse a target that is too long to be a label, a commit or a time."""
    if len(target) > MAX_TARGET:
        message = f"a target has at most {MAX_TARGET} characters, and this has {len(target):,}."
        raise UsageError("usage", message, "For example:  gemba rollback yesterday")


def totals(counts: dict[str, int]) -> str:
    """Say "2 files, 1 bead, 3 refs", leaving out the beads or refs if there are none."""
    shown = {noun: number for noun, number in counts.items() if number or noun == "files"}
    return ", ".join(count(number, noun[:-1]) for noun, number in shown.items())


def changes_anything(plan: dict[str, Any]) -> bool:
    parts = ("changes", "staged", "heads", "refs", "beads", "conversation", "repository")
    return any(plan[part] for part in parts)


def describe_plan(plan: dict[str, Any]) -> str:
    where = "the project" if plan["scope"] == "project" else plan["worktrees"][0]
    where = f"the epic {plan['epic']}" if plan["epic"] else where
    lines = [f"Restore {where}", f"  to           {_evidence(plan['target'])}"]
    lines += [
        f"  just {side:<7} {_evidence(plan[side])}" for side in ("before", "after") if plan[side]
    ]

    def name(item: dict[str, str]) -> str:
        several = len(plan["worktrees"]) > 1
        prefix = f"{os.path.basename(item['worktree'])}: " if several else ""
        return prefix + one_line(item["path"], 300)

    # Deletions first, so that a long list cannot hide them.
    changes = sorted(plan["changes"], key=lambda change: change["action"] != "delete")
    actions = Counter(change["action"] for change in changes)
    summary = ", ".join(f"{number:,} to {action}" for action, number in actions.items())
    lines += _section(f"Files: {summary}", [f"{c['action']:<7} {name(c)}" for c in changes])
    lines += _section("Staged state goes back", list(map(name, plan["staged"])), 20)
    undone = [
        f"{c['commit']} {one_line(c['subject'])}" for c in plan["commits"] if not c["dropped"]
    ]
    lines += _section("Commits whose changes are undone; they stay on the branch", undone, 50)
    for head in plan["heads"]:
        title = f"{head['branch']} moves from {head['from'][:10]} to {head['to'][:10]}"
        dropped = [f"drops {one_line(commit)}" for commit in head["dropped"]]
        lines += _section(title, dropped or ["drops no commit"])
    lines += _section("Branches, tags and stash", list(map(_ref, plan["refs"])))
    lines += _section("Beads", [f"{b['id']}: {b['from']} -> {b['to']}" for b in plan["beads"]])
    lines += _section("Left alone", [f"{name(u)} ({u['reason']})" for u in plan["untouched"]], 50)
    kept = [f"{_ref_name(each['ref'])} ({each['reason']})" for each in plan["refs_untouched"]]
    lines += _section("Branches and tags left alone", kept)
    if changes_anything(plan):
        lines += ["", f"In all: {totals(plan['counts'])}."]
    else:
        lines += ["", "Nothing differs, so there is nothing to restore."]
    return "\n".join([*lines, "", *plan["notes"]] if plan["notes"] else lines)


def describe_result(result: dict[str, Any]) -> str:
    lines = [f"Restored {totals(result.get('counts') or {'files': result['changed']})}."]
    lines += [f"Left alone, as it was written meanwhile: {path}" for path in result["left_alone"]]
    way_back = f"What was there is in {result['undo_checkpoint']}. To go back:  gemba rollback undo"
    return "\n".join([*lines, way_back])


def _ref(move: dict[str, Any]) -> str:
    name = f"{_ref_name(move['ref'])} {one_line(move['message'])}".rstrip()
    if move["from"] and move["to"]:
        return f"move    {name} from {move['from'][:10]} to {move['to'][:10]}"
    return (
        f"{'create' if move['to'] else 'delete':<7} {name} at {(move['to'] or move['from'])[:10]}"
    )


def _ref_name(ref: str) -> str:
    return one_line(ref.removeprefix("refs/").removeprefix("heads/"), 300)


def _evidence(target: dict[str, Any]) -> str:
    name = target["id"][:10] if target["kind"] == "commit" else target["id"]
    age = duration(target["age_seconds"])
    return f"{target['kind']} {name} ({target['title']}), {target['created_at']}, {age} ago"


def _section(title: str, items: list[str], most: int = MOST_LINES) -> list[str]:
    more = [f"and {len(items) - most:,} more; --json lists all"] if len(items) > most else []
    return ["", title, *(f"  {item}" for item in items[:most] + more)] if items else []
