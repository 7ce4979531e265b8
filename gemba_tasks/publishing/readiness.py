"""The readiness report of a project and its worktrees, or of one session, as JSON."""

import contextvars
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, one_line
from gemba_tasks.publishing.forges.contract import Access, PullRequest
from gemba_tasks.publishing.remote_health import RemoteHealth, ask_remotes
from gemba_tasks.publishing.subjects import Candidate, Subject, actions, subjects_of
from gemba_tasks.scm import divergence
from gemba_tasks.scm.git import git_command
from gemba_tasks.scm.local_health import LocalHealth, branch_health, local_health
from gemba_tasks.scm.remotes import Remotes

_NOT_CHECKED = Refused("not_checked", "not checked.", "Leave out --local:  gemba readiness")
_UNREACHED = ("no_remote", "remote_unreachable", "git_timeout", "no_answer")
State = Literal["ok", "problem", "unknown", "none"]
_AUTH_STATES = {
    "no_token": "missing",
    "no_remote": "missing",
    "bad_token": "invalid",
    "forbidden": "denied",
    "sso_required": "denied",
    "repository_not_found": "denied",
    "forge_unsupported": "unsupported",
}


@dataclass
class Row:
    """A row of the table that people see. What is not known is never `ok`."""

    name: str
    state: State
    detail: str
    problems: list[GembaError] = field(default_factory=list)


@dataclass(frozen=True)
class Survey:
    """All that can be known without a network."""

    checkouts: list[tuple[Subject, LocalHealth]]
    beads: Row

    @property
    def branches(self) -> list[str | None]:
        return [local.status.branch for _, local in self.checkouts]


def readiness_report(
    project: Project, session: str | None = None, local: bool = False
) -> dict[str, Any]:
    found = survey(project, session)
    ask = _unasked if local else ask_remotes
    return compile_report(project, found, ask(project, found.branches))


def survey(project: Project, session: str | None) -> Survey:
    subjects = subjects_of(project, session)
    with ThreadPoolExecutor((os.cpu_count() or 1) + 1) as pool:
        beads = pool.submit(contextvars.copy_context().run, _beads, project)
        checks = [
            pool.submit(contextvars.copy_context().run, _health, project, it) for it in subjects
        ]
    healths = [check.result() for check in checks]
    return Survey(list(zip(subjects, healths, strict=True)), beads.result())


def compile_report(
    project: Project, found: Survey, answers: Mapping[str | None, RemoteHealth]
) -> dict[str, Any]:
    """The first checkout's report, with the others' under `worktrees`."""
    reached = any(isinstance(each.heads, dict) for each in answers.values())
    tracked = divergence.tracked_commits(project) if reached else {}
    first, *others = (
        _report(project, subject, local, answers[local.status.branch], found.beads, tracked)
        for subject, local in found.checkouts
    )
    return first | {"worktrees": others}


def _health(project: Project, subject: Subject) -> LocalHealth:
    if subject.worktree:
        return local_health(project, subject.worktree, subject.base)
    return branch_health(project, subject.branch or "", subject.base)


def _unasked(project: Project, branches: Sequence[str | None]) -> dict[str | None, RemoteHealth]:
    remotes = Remotes(project)
    return {name: RemoteHealth.unknown(remotes.for_branch(name), _NOT_CHECKED) for name in branches}


def _beads(project: Project) -> Row:
    try:
        healthy, found, fix = open_store(project).health()
    except GembaError as error:
        healthy, found, fix = False, error.message, error.fix
    if healthy:
        return Row("beads", "ok", found)
    return Row("beads", "problem", found, [GembaError("beads", found, fix)])


def _report(
    project: Project,
    subject: Subject,
    local: LocalHealth,
    health: RemoteHealth,
    beads: Row,
    tracked: dict[str, str],
) -> dict[str, Any]:
    status = local.status
    local, moved = _with_live_heads(project, local, health, tracked)
    pull = health.pull(status.branch)
    checks = [
        *_local_checks(local),
        _remote_check(project, local, health, moved),
        _auth_check(health),
        _pull_request_check(pull, local, health),
        beads,
        _analysis_check(local),
    ]
    problems = {problem.args: problem for check in checks for problem in check.problems}
    bead = subject.bead if status.branch == subject.branch else None
    candidate = Candidate(status.branch, status.head, subject.base, bead)
    return local.as_json() | {
        "session": subject.session,
        "bead": subject.bead,
        "remote": _remote_json(health, moved),
        "auth": _auth_json(health),
        "review": _pull_request_json(pull),
        "beads": {"healthy": beads.state == "ok", "detail": beads.detail},
        "actions": {name: it.as_json() for name, it in actions(project, candidate, health).items()},
        "checks": [{"name": it.name, "state": it.state, "detail": it.detail} for it in checks],
        "problems": [problem.as_json() for problem in problems.values()],
    }


def _with_live_heads(
    project: Project, local: LocalHealth, health: RemoteHealth, tracked: dict[str, str]
) -> tuple[LocalHealth, bool]:
    """Correct the last fetch by what the remote has now, and say if the upstream has moved."""
    heads, status = health.heads, local.status
    if not isinstance(heads, dict) or not health.remote or not status.head:
        return local, False
    prefix = f"{health.remote.name}/"
    still_there = [
        commit
        for name, commit in tracked.items()
        if not name.startswith(prefix) or name.removeprefix(prefix) in heads
    ]
    held = {*heads.values(), *still_there}
    local = replace(local, unpushed=divergence.commits_beyond(project, status.head, held))
    if not status.upstream or not status.upstream.startswith(prefix):
        return local, False
    moved = heads.get(status.upstream.removeprefix(prefix)) != tracked.get(status.upstream)
    return replace(local, confirmed=not moved), moved


def _remote_json(health: RemoteHealth, moved: bool) -> dict[str, Any]:
    remote, heads = health.remote, health.heads
    reachable = isinstance(heads, dict)
    unasked = isinstance(heads, GembaError) and heads.code not in _UNREACHED
    return {
        "configured": bool(remote),
        "name": remote and remote.name,
        "url": remote and remote.shown_url,
        "reachable": None if unasked else reachable,
        "fetch_needed": moved if reachable else None,
        "forge": health.forge and health.forge.name,
    }


def _auth_json(health: RemoteHealth) -> dict[str, Any]:
    access = health.access
    if isinstance(access, Access):
        shown = ("source", "may_push", "repository", "target")
        return {"state": "ok"} | {name: getattr(access, name) for name in shown}
    state = _AUTH_STATES.get(access.code, "unknown")
    return {"state": state, "may_push": None, "reason": access.message}


def _pull_request_json(pull: PullRequest | GembaError | None) -> dict[str, Any]:
    if isinstance(pull, GembaError):
        state = "unsupported" if pull.code == "forge_unsupported" else "unknown"
        return {"state": state, "reason": pull.message}
    return pull.as_json() if pull else {"state": "none"}


def _local_checks(local: LocalHealth) -> Iterator[Row]:
    if local.fault:
        yield Row("worktree", "unknown", local.fault.message, [local.fault])
        return

    def row(name: str, detail: str, *codes: str) -> Row:
        found = [problem for problem in local.problems if problem.code in codes]
        return Row(name, "problem" if found else "ok", detail, found)

    status = local.status
    busy = f"; {status.operation} in progress" if status.operation else ""
    files = row("worktree", local.describe_changes() + busy, "dirty", "operation_in_progress")
    yield files if local.worktree else replace(files, state="none")
    position = f"{status.branch or 'detached HEAD'}: {local.describe_upstream()}"
    yield row("branch", position, "detached", "no_commits", "upstream_gone", "behind")
    if local.base:
        merge = row("merge", local.describe_merge(), "conflicts", "merge_unknown")
        yield replace(merge, state="unknown") if local.conflicts is None else merge


def _remote_check(project: Project, local: LocalHealth, health: RemoteHealth, moved: bool) -> Row:
    unpushed = f"{count(local.unpushed or 0, 'commit')} unpushed"
    unpushed = "unpushed unknown" if local.unpushed is None else unpushed
    if not health.remote:
        return _failed("remote", health.heads, f"; {unpushed}")
    if isinstance(health.heads, GembaError):
        return _failed("remote", health.heads, f"; {unpushed} ({local.age()})")
    detail = f"{health.remote.name} is reachable at {health.remote.shown_url}; {unpushed}"
    if not moved:
        return Row("remote", "ok", detail)
    message = (
        f"{local.status.upstream} has changed on the remote; ahead and behind are out of date."
    )
    fix = git_command(project.root, "fetch", "--prune", health.remote.name)
    return Row("remote", "problem", f"{detail}; fetch needed", [GembaError("stale", message, fix)])


def _auth_check(health: RemoteHealth) -> Row:
    access = health.access
    if isinstance(access, GembaError):
        return _failed("login", access)
    if access.obstacle:
        return Row("login", "problem", access.obstacle.message, [access.obstacle])
    if access.may_push is None:
        return Row("login", "unknown", f"{access.source} works; {access.note}")
    note = f" ({access.note})" if access.note else ""
    return Row("login", "ok", f"{access.source} works, and may push to {access.repository}{note}")


def _pull_request_check(
    pull: PullRequest | GembaError | None, local: LocalHealth, health: RemoteHealth
) -> Row:
    if isinstance(pull, GembaError):
        return replace(_failed("review", pull), state="unknown")
    if pull is None:
        return Row("review", "none", "no pull request")
    if pull.state != "open":
        state: State = "ok" if pull.state == "merged" else "none"
        return Row("review", state, f"{pull.url} is {pull.state}")
    problems = list(_pull_request_problems(pull, local, health.target_remote))
    facts = [
        "draft" if pull.draft else "open",
        f"checks {pull.checks}",
        f"review {pull.decision.replace('_', ' ')}",
        f"merge {pull.merge}",
    ]
    undecided = pull.checks in ("unknown", "pending") or pull.merge == "unknown"
    state = "problem" if problems else "unknown" if undecided else "ok"
    return Row("review", state, f"{pull.url}: {', '.join(facts)}", problems)


def _pull_request_problems(
    pull: PullRequest, local: LocalHealth, remote: str
) -> Iterator[GembaError]:
    name, view = f"pull request {pull.number}", f"gh pr view --comments {pull.url}"
    if pull.head != local.status.head:
        message = f"{name} and its checks are for {pull.head[:12]}, which is not HEAD."
        fix = local.command("pull", "--no-rebase")
        yield GembaError("review_outdated", message, f"{fix} && {local.command('push')}")
    if pull.checks == "failing":
        message = f"checks fail on {name}: {one_line(', '.join(pull.failing_checks), 200)}."
        yield GembaError("checks_failing", message, f"gh pr checks {pull.url}")
    if pull.decision == "changes_requested":
        yield GembaError("changes_requested", f"a reviewer asks for changes to {name}.", view)
    if pull.merge in ("conflicts", "behind"):
        how = "conflicts with" if pull.merge == "conflicts" else "is behind"
        fix = f"gh pr update-branch {pull.url}"
        if pull.merge == "conflicts":
            fix = local.command("pull", "--no-rebase", remote, pull.base)
        yield GembaError("review_merge", f"{name} {how} {pull.base}.", fix)
    elif pull.merge == "blocked" and not pull.draft:
        yield GembaError("review_blocked", f"a rule of {pull.base} blocks {name}.", view)


def _analysis_check(local: LocalHealth) -> Row:
    states: dict[str, State] = {"current": "ok", "stale": "problem", "missing": "none"}
    found = [problem for problem in local.problems if problem.code == "analysis"]
    return Row("analysis", states.get(local.analysis, "unknown"), local.analysis, found)


def _failed(name: str, error: object, more: str = "") -> Row:
    assert isinstance(error, GembaError)
    detail = error.message.removesuffix(".") + more
    if error.code in ("not_checked", "forge_unsupported"):
        return Row(name, "unknown", detail)
    known = error.code in _AUTH_STATES or error.code == "remote_unreachable"
    return Row(name, "problem" if known else "unknown", detail, [error])
