"""The Prefect tasks of readiness and publishing."""

import time
from collections.abc import Mapping
from typing import Any

from prefect.runtime import task_run

from gemba_tasks.core.errors import GembaError, Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import fenced, one_line
from gemba_tasks.ledger import audit, pull_requests
from gemba_tasks.publishing import publish
from gemba_tasks.publishing.follower import require_followable
from gemba_tasks.publishing.forges.contract import PullRequest
from gemba_tasks.publishing.readiness import Survey, compile_report, survey
from gemba_tasks.publishing.readiness_text import report_problems, report_subject, report_tables
from gemba_tasks.publishing.remote_health import ask_remotes
from gemba_tasks.runs import artifacts, events
from gemba_tasks.runs.children import start_run
from gemba_tasks.runs.steps import RETRY_DELAYS, step

# A second try is only worth making with this long left for it.
_SECONDS_FOR_A_TRY = 3


@step("check the worktrees and beads")
def check_locally(project: Project, session: str | None) -> Survey:
    return survey(project, session)


@step("ask the remotes and GitHub", retries=1)
def check_remotes(project: Project, found: Survey, started: float) -> dict[str, Any]:
    """Finish the report. A forge's transient error is retried if there is time, else reported."""
    answers = ask_remotes(project, found.branches, spent=time.monotonic() - started)
    fault = next((each for health in answers.values() for each in health.transient_errors), None)
    if fault and task_run.run_count == 1:
        needed = fault.retry_after + RETRY_DELAYS[0] + _SECONDS_FOR_A_TRY
        if time.monotonic() - started + needed < load_settings(project).readiness.seconds:
            raise fault
    return compile_report(project, found, answers)


@step("show the report")
def show_readiness(project: Project, report: Mapping[str, Any]) -> None:
    artifacts.publish("readiness", _readiness_markdown(report), of=report["bead"] or project.name)


@step("check that publishing is set up")
def check_publishing(project: Project) -> None:
    """Refuse `--publish` now if it cannot work, and not after a night's work."""
    publish.require_setup(project)


@step("check that it can be published")
def plan_publishing(project: Project, bead_id: str, push_only: bool) -> publish.Publication:
    return publish.plan(project, bead_id, push_only)


@step("push the branch")
def push_branch(publication: publish.Publication) -> None:
    publish.push(publication)


@step("open or update the pull request")
def open_pull_request(publication: publish.Publication, draft: bool) -> PullRequest:
    return publish.open_or_update(publication, draft)


@step("start to follow it")
def start_following(publication: publish.Publication, pull: PullRequest, pushed: str) -> None:
    """Start a run that outlives this one. It takes over from any that follows already."""
    project, bead = publication.project, publication.bead_id
    pull_requests.begin(project, bead, publication.branch, pull.url, pull.number, pushed)
    parameters = {"project": str(project.root), "bead_id": bead}
    try:
        start_run("follow-pull-request", parameters, name=f"follow {one_line(bead)}", child=False)
    except Exception:
        pull_requests.end(project, bead, "its run could not be started.")
        raise


def publish_branch(
    project: Project,
    bead_id: str,
    draft: bool = False,
    push_only: bool = False,
    follow: bool = False,
) -> str:
    """Push a bead's or an epic's branch. The URL of its pull request; empty with `push_only`."""
    if push_only and (draft or follow):
        message = "pushing alone opens no pull request, so there is none to draft or follow."
        raise UsageError("usage", message, "Choose one or the other.")
    try:
        if follow:
            require_followable(project, bead_id)
        publication = plan_publishing(project, bead_id, push_only)
        if follow and (standing := publish.left_as_it_is(publication)):
            start_following(publication, standing, standing.head)
            return standing.url
        push_branch(publication)
        pull = None if push_only else open_pull_request(publication, draft)
    except GembaError as error:
        audit.record(project, "publish", asked=bead_id, outcome=f"failed: {error.message}")
        raise
    url = pull.url if pull else ""
    resolved = f"{publication.branch} at {publication.candidate.head}"
    audit.record(project, "publish", asked=bead_id, resolved=resolved, outcome=url or "pushed")
    artifacts.publish("published", _published(resolved, url), of=publication.bead_id)
    events.emit(
        "bead.published", project, publication.bead_id, bead=publication.bead_id, url=url or None
    )
    if pull and follow:
        start_following(publication, pull, str(publication.candidate.head))
    return url


def _readiness_markdown(report: Mapping[str, Any]) -> str:
    parts = [f"# Readiness of {artifacts.code(report_subject(report))}"]
    parts += [artifacts.table(headers, rows) for headers, *rows in report_tables(report)]
    if problems := report_problems(report):
        parts += ["## Problems and their fixes", fenced("\n\n".join(problems))]
    return "\n\n".join(parts)


def _published(pushed: str, url: str) -> str:
    link = f"[Open the pull request](<{url}>)\n\n" if url.startswith("https://") else ""
    return f"# Published\n\n{link}{fenced(pushed)}"


def publish_finished(project: Project, bead_id: str) -> str:
    """Publish work that this run has closed. A refusal is a failure, since things have changed."""
    try:
        return publish_branch(project, bead_id)
    except Refused as refusal:
        message = f"{bead_id} is done, but was not published: {refusal.message}"
        raise GembaError(refusal.code, message, refusal.fix) from refusal
