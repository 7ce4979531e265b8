"""A readiness report as text, the same in the terminal and in the Prefect UI."""

from collections.abc import Iterator, Mapping
from typing import Any

from gemba_tasks.core.text import columns, one_line

Report = Mapping[str, Any]


def readiness_text(report: Report) -> str:
    parts = [f"Readiness of {report_subject(report)}"]
    for table in report_tables(report):
        rows = [(one_line(name, 60), state, one_line(said, 300)) for name, state, said in table]
        parts.append(columns(rows))
    return "\n\n".join([*parts, *report_problems(report)])


def report_subject(report: Report) -> str:
    return f"{report['bead'] or 'the project'}: {report['worktree'] or report['branch'] or 'gone'}"


def report_tables(report: Report) -> Iterator[list[tuple[str, str, str]]]:
    checks = ((check["name"], check["state"], check["detail"]) for check in report["checks"])
    yield [("CHECK", "STATE", "DETAIL"), *checks, *_action_rows(report)]
    if others := report["worktrees"]:
        listed = ((each["bead"], _verdict(each), _digest(each)) for each in others)
        yield [("WORKTREE", "STATE", "DETAIL"), *listed]


def report_problems(report: Report) -> list[str]:
    """Each problem with its fix, listed once, since worktrees share a remote and a login."""
    found: dict[tuple[str, str], str] = {}
    for each in (report, *report["worktrees"]):
        where = "" if each is report else f"{each['bead']}: "
        for problem in each["problems"]:
            lines = [f"! {where}{problem['message']}", *problem["fix"].splitlines()]
            found.setdefault((problem["message"], problem["fix"]), "\n    ".join(lines))
    return list(found.values())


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
    pull = next(check["detail"] for check in report["checks"] if check["name"] == "review")
    return f"{report['summary']}; {pull}" if "url" in report["review"] else str(report["summary"])
