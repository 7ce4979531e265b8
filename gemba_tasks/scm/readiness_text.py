"""A readiness report as text, the same in the terminal and in the Prefect UI."""

from collections.abc import Iterator, Mapping
from typing import Any

from gemba_tasks.text import one_line

Report = Mapping[str, Any]


def readiness_text(report: Report) -> str:
    rows = [(check["name"], check["state"], check["detail"]) for check in report["checks"]]
    rows += _action_rows(report)
    where = report["worktree"] or report["branch"] or "gone"
    lines = [f"Readiness of {report['bead'] or 'the project'}: {where}", ""]
    lines += _columns([("CHECK", "STATE", "DETAIL"), *rows])
    if others := report["worktrees"]:
        listed = [(each["branch"] or "-", _verdict(each), _digest(each)) for each in others]
        lines += ["", *_columns([("WORKTREE", "STATE", "DETAIL"), *listed])]
    seen = set()
    for each in (report, *others):
        for problem in each["problems"]:
            if (key := (problem["message"], problem["fix"])) not in seen:
                seen.add(key)
                where = "" if each is report else f"{each['branch'] or each['worktree']}: "
                lines += ["", f"! {where}{problem['message']}"]
                lines += [f"    {line}" for line in problem["fix"].splitlines()]
    return "\n".join(lines)


def _action_rows(report: Report) -> Iterator[tuple[str, str, str]]:
    publish = f"gemba publish {report['bead']}"
    commands = {
        "push": f"{publish} --push-only" if report["bead"] else "git push",
        "create_review": publish,
    }
    for name, action in report["actions"].items():
        if action["available"]:
            yield name.replace("_", " "), "available", commands[name]
        else:
            yield name.replace("_", " "), "unavailable", action["reason"].partition("\n")[0]


def _verdict(report: Report) -> str:
    states = {check["state"] for check in report["checks"]}
    return next((state for state in ("problem", "unknown") if state in states), "ok")


def _digest(report: Report) -> str:
    review = next(check["detail"] for check in report["checks"] if check["name"] == "review")
    return f"{report['summary']}; {review}" if "url" in report["review"] else str(report["summary"])


def _columns(rows: list[tuple[str, str, str]]) -> list[str]:
    names = [one_line(name, 60) for name, _, _ in rows]
    width = max(map(len, names))
    return [
        f"{name:{width}}  {state:11}  {one_line(detail, 300)}"
        for name, (_, state, detail) in zip(names, rows, strict=True)
    ]
