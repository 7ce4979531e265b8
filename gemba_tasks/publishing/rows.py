"""The rows of the readiness table. What is not known is never `ok`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line
from gemba_tasks.publishing.forges.contract import Review
from gemba_tasks.publishing.remote_health import RemoteHealth
from gemba_tasks.scm.git import git_command
from gemba_tasks.scm.local_health import LocalHealth
from gemba_tasks.scm.problems import Problem

State = Literal["ok", "problem", "unknown", "none"]
AUTH_STATES = {
    "no_token": "missing",
    "no_remote": "missing",
    "bad_token": "invalid",
    "forbidden": "denied",
    "sso_required": "denied",
    "repository_not_found": "denied",
    "forge_unsupported": "unsupported",
}


@dataclass
class Check:
    name: str
    state: State
    detail: str
    problems: list[Problem] = field(default_factory=list)


def local_checks(local: LocalHealth) -> Iterator[Check]:
    if local.fault:
        yield Check("worktree", "unknown", local.fault.message, [local.fault])
        return

    def row(name: str, detail: str, *codes: str) -> Check:
        found = [problem for problem in local.problems if problem.code in codes]
        return Check(name, "problem" if found else "ok", detail, found)

    status = local.status
    busy = f"; {status.operation} in progress" if status.operation else ""
    files = row("worktree", local.describe_changes() + busy, "dirty", "operation_in_progress")
    yield files if local.worktree else replace(files, state="none")
    position = f"{status.branch or 'detached HEAD'}: {local.describe_upstream()}"
    yield row("branch", position, "detached", "no_commits", "upstream_gone", "behind")
    if local.base:
        merge = row("merge", local.describe_merge(), "conflicts", "merge_unknown")
        yield replace(merge, state="unknown") if local.conflicts is None else merge


def remote_check(project: Project, local: LocalHealth, health: RemoteHealth, moved: bool) -> Check:
    unpushed = f"{count(local.unpushed or 0, 'commit')} unpushed"
    unpushed = "unpushed unknown" if local.unpushed is None else unpushed
    if not health.remote:
        return _failed("remote", health.heads, f"; {unpushed}")
    if isinstance(health.heads, GembaError):
        return _failed("remote", health.heads, f"; {unpushed} ({local.age()})")
    detail = f"{health.remote.name} is reachable at {health.remote.shown_url}; {unpushed}"
    if not moved:
        return Check("remote", "ok", detail)
    message = (
        f"{local.status.upstream} has changed on the remote; ahead and behind are out of date."
    )
    fix = git_command(project.root, "fetch", "--prune", health.remote.name)
    return Check("remote", "problem", f"{detail}; fetch needed", [Problem("stale", message, fix)])


def auth_check(health: RemoteHealth) -> Check:
    access = health.access
    if isinstance(access, GembaError):
        return _failed("login", access)
    if access.obstacle:
        return Check("login", "problem", access.obstacle.message, [access.obstacle])
    if access.may_push is None:
        return Check("login", "unknown", f"{access.source} works; {access.note}")
    note = f" ({access.note})" if access.note else ""
    return Check("login", "ok", f"{access.source} works, and may push to {access.repository}{note}")


def review_check(
    review: Review | GembaError | None, local: LocalHealth, health: RemoteHealth
) -> Check:
    if isinstance(review, GembaError):
        return replace(_failed("review", review), state="unknown")
    if review is None:
        return Check("review", "none", "no pull request")
    if review.state != "open":
        state: State = "ok" if review.state == "merged" else "none"
        return Check("review", state, f"{review.url} is {review.state}")
    problems = list(_review_problems(review, local, health.review_remote))
    facts = [
        "draft" if review.draft else "open",
        f"checks {review.checks}",
        f"review {review.decision.replace('_', ' ')}",
        f"merge {review.merge}",
    ]
    undecided = review.checks in ("unknown", "pending") or review.merge == "unknown"
    state = "problem" if problems else "unknown" if undecided else "ok"
    return Check("review", state, f"{review.url}: {', '.join(facts)}", problems)


def _review_problems(review: Review, local: LocalHealth, remote: str) -> Iterator[Problem]:
    name, view = f"pull request {review.number}", f"gh pr view --comments {review.url}"
    if review.head != local.status.head:
        message = f"{name} and its checks are for {review.head[:12]}, which is not HEAD."
        fix = local.command("pull", "--no-rebase")
        yield Problem("review_outdated", message, f"{fix} && {local.command('push')}")
    if review.checks == "failing":
        message = f"checks fail on {name}: {one_line(', '.join(review.failing_checks), 200)}."
        yield Problem("checks_failing", message, f"gh pr checks {review.url}")
    if review.decision == "changes_requested":
        yield Problem("changes_requested", f"a reviewer asks for changes to {name}.", view)
    if review.merge in ("conflicts", "behind"):
        how = "conflicts with" if review.merge == "conflicts" else "is behind"
        fix = f"gh pr update-branch {review.url}"
        if review.merge == "conflicts":
            fix = local.command("pull", "--no-rebase", remote, review.base)
        yield Problem("review_merge", f"{name} {how} {review.base}.", fix)
    elif review.merge == "blocked" and not review.draft:
        yield Problem("review_blocked", f"a rule of {review.base} blocks {name}.", view)


def analysis_check(local: LocalHealth) -> Check:
    states: dict[str, State] = {"current": "ok", "stale": "problem", "missing": "none"}
    found = [problem for problem in local.problems if problem.code == "analysis"]
    return Check("analysis", states.get(local.analysis, "unknown"), local.analysis, found)


def _failed(name: str, error: object, more: str = "") -> Check:
    assert isinstance(error, GembaError)
    detail = error.message.removesuffix(".") + more
    if error.code in ("not_checked", "forge_unsupported"):
        return Check(name, "unknown", detail)
    known = error.code in AUTH_STATES or error.code == "remote_unreachable"
    return Check(name, "problem" if known else "unknown", detail, [Problem.of(error)])
