"""The steps of following a pull request."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import GembaError, Refused, TransientError, explain
from gemba_tasks.ledger import pull_requests
from gemba_tasks.publishing.concerns import Concern
from gemba_tasks.publishing.follower import Follower, GaveUp
from gemba_tasks.publishing.forges.contract import PullRequest
from gemba_tasks.runs import artifacts, current, events
from gemba_tasks.runs.prefect_internals import stop_if_suspended
from gemba_tasks.runs.replies import Canceled, Conclusion
from gemba_tasks.runs.revision_steps import revise_and_wait
from gemba_tasks.runs.steps import step
from gemba_tasks.scm.layout import find_project
from gemba_tasks.service.requests import Request

_GLANCE_SECONDS = 0.5


@contextmanager
def following(path: Path, bead_id: str) -> Iterator[Follower]:
    """Be the pull request's one run. If that fails for any reason, the user is told."""
    project = find_project(path)
    pull_requests.take_over(project, bead_id, current.run_id(), current.url(), current.asked_at())
    again = f"gemba publish {bead_id} --follow"
    if not (record := pull_requests.of_run(project, current.run_id())):
        if pull_requests.find(project, bead_id):
            raise Canceled("canceled", "following was stopped, or another run has taken over.")
        message = f"no pull request of {bead_id} has been followed yet."
        raise Refused("not_followed", message, f"Run publish with follow set:  {again}")

    def alert(detail: str) -> None:
        about = {"bead": record.bead, "url": record.url, "detail": detail}
        events.emit("pull_request.stuck", project, record.bead, **about)

    follower = Follower(project, record, alert)
    try:
        yield follower
    except Exception as error:
        failure = explain(error)
        follower.give_up(failure.message)
        _show(follower)
        fix = f"{failure.fix}\nTo carry on, with new rounds:  {again}".strip()
        message = f"gave up on {record.url}: {failure.message}"
        raise GembaError(failure.code, message, fix) from error
    _show(follower)


def looks(follower: Follower) -> Iterator[None]:
    """Yield whenever a look is due, for as long as this run follows the pull request."""
    request, shown = Request.find(current.flow_run().idempotency_key), None
    while follower.is_wanted():
        stop_if_suspended()
        if not follower.is_due():
            time.sleep(_GLANCE_SECONDS)
            continue
        if request:
            request.keep()
        yield
        if shown != (shown := follower.record.note):
            _show(follower)


@contextmanager
def outlasting(follower: Follower) -> Iterator[None]:
    """Outlast a fault of the forge, or of the Prefect server, until the next look."""
    with follower.outlasting():
        try:
            yield
        except httpx.HTTPError as error:
            raise TransientError("service_unreachable", "Prefect did not answer.") from error


# The next look is the retry, and a stop does not have to wait for it.
@step("begin a round", retries=0)
def begin_round(follower: Follower, pull: PullRequest, concerns: list[Concern]) -> None:
    follower.begin_round(pull, concerns)


def see_round_through(follower: Follower) -> None:
    """Have an agent revise the work, and keep an eye on the pull request meanwhile."""

    def is_wanted() -> bool:
        stop_if_suspended()
        if follower.is_wanted() and follower.is_due():
            # The look after the round meets a lasting refusal again.
            with suppress(GaveUp), follower.outlasting():
                follower.look()
        return follower.is_wanted()

    if not (now := follower.round):
        return
    _show(follower)
    project, bead = follower.project, follower.record.bead
    try:
        revised = revise_and_wait(
            project, bead, now.text, key=now.key, merge=now.merge, wanted=is_wanted
        )
    except Refused as refusal:
        follower.end_round(now, None, refusal.message)
    else:
        follower.end_round(now, revised.commit, revised.failure)


@step("push the fix", retries=0)
def push_fix(follower: Follower, pull: PullRequest) -> None:
    follower.push(pull)
    bead = follower.record.bead
    events.emit("bead.published", follower.project, bead, bead=bead, url=pull.url)


def stop_following(path: Path, flow_run_id: str, why: str) -> None:
    pull_requests.change(find_project(path), flow_run_id, note=f"{why}.", ended_at=time.time())


def outcome_of(follower: Follower) -> Conclusion:
    record = pull_requests.find(follower.project, follower.record.bead) or follower.record
    if record.flow_run_id != follower.run_id:
        return Conclusion(record.as_json(), "A newer run follows it.")
    if not follower.is_settled:  # A run that completes forgets the token, which a Retry needs.
        raise Canceled("canceled", record.line())
    return Conclusion(record.as_json(), record.line())


def _show(follower: Follower) -> None:
    record = pull_requests.find(follower.project, follower.record.bead) or follower.record
    rows = [
        (iso(each.started_at), each.title, each.failure or (each.commit or "under way")[:12])
        for each in pull_requests.rounds_of(follower.project, record.url)
    ]
    parts = [
        f"# Pull request {record.number}",
        artifacts.code(record.line(), 600),
        f"[Open it](<{record.url}>)" if record.url.startswith("https://") else "",
        artifacts.table(("Began", "Round", "Fix"), rows) if rows else "",
    ]
    with suppress(httpx.HTTPError):
        artifacts.publish("pull-request", "\n\n".join(filter(None, parts)), of=record.bead)
