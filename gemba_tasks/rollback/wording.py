"""A plan and its result in words, for terminals and for the Prefect UI."""

import os
from collections import Counter
from typing import Any

from gemba_tasks.core.clock import duration
from gemba_tasks.core.text import count, one_line

MOST_LINES = 200


def changes_anything(plan: dict[str, Any]) -> bool:
    return any(plan[part] for part in ("changes", "staged", "heads", "beads", "conversation"))


def describe_plan(plan: dict[str, Any]) -> str:
    where = "the project" if plan["scope"] == "project" else plan["worktrees"][0]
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
    totals = Counter(change["action"] for change in changes)
    summary = ", ".join(f"{number:,} to {action}" for action, number in totals.items())
    lines += _section(f"Files: {summary}", [f"{c['action']:<7} {name(c)}" for c in changes])
    lines += _section("Staged state goes back", list(map(name, plan["staged"])), 20)
    for head in plan["heads"]:
        title = f"{head['branch']} moves from {head['from'][:10]} to {head['to'][:10]}"
        dropped = [f"drops {one_line(commit)}" for commit in head["dropped"]]
        lines += _section(title, dropped or ["drops no commit"])
    lines += _section("Beads", [f"{b['id']}: {b['from']} -> {b['to']}" for b in plan["beads"]])
    lines += _section("Left alone", [f"{name(u)} ({u['reason']})" for u in plan["untouched"]], 50)
    if not changes_anything(plan):
        lines += ["", "Nothing differs, so there is nothing to restore."]
    return "\n".join([*lines, "", *plan["notes"]] if plan["notes"] else lines)


def describe_result(result: dict[str, Any]) -> str:
    lines = [f"Restored {count(result['changed'], 'file')}."]
    lines += [f"Left alone, as it was written meanwhile: {path}" for path in result["left_alone"]]
    way_back = f"What was there is in {result['undo_checkpoint']}. To go back:  gemba rollback undo"
    return "\n".join([*lines, way_back])


def _evidence(target: dict[str, Any]) -> str:
    name = target["id"][:10] if target["kind"] == "commit" else target["id"]
    age = duration(target["age_seconds"])
    return f"{target['kind']} {name} ({target['title']}), {target['created_at']}, {age} ago"


def _section(title: str, items: list[str], most: int = MOST_LINES) -> list[str]:
    more = [f"and {len(items) - most:,} more; --json lists all"] if len(items) > most else []
    return ["", title, *(f"  {item}" for item in items[:most] + more)] if items else []
