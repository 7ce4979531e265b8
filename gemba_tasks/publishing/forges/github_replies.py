"""Making sense of what GitHub says of checks, logs and reviews. Nothing here makes a request."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gemba_tasks.core.text import one_line
from gemba_tasks.publishing.forges.contract import Checks, Comment, FailedCheck

Reply = Mapping[str, Any]

_PASSED = ("success", "neutral", "skipped")
_BROKEN = ("failure", "timed_out")
_TIME_STAMP = re.compile(r"(?m)^\d{4}-\d\d-\d\dT[\d:.]{8,20}Z ")
_MOST_ANNOTATIONS = 10
_CODE_LINES = 4


def checks(runs: Sequence[Reply], statuses: Sequence[Reply]) -> Checks:
    """Sum up the check runs and the commit statuses. Either list can fail a commit."""
    runs = _latest(runs)
    failed = [
        FailedCheck(
            run["name"],
            run["html_url"] or "",
            "\n".join(filter(None, map(run["output"].get, ("title", "summary", "text")))),
            run["id"],
            has_log=_app(run) == "github-actions",
            blames_code=run["conclusion"] in _BROKEN,
        )
        for run in runs
        if run["conclusion"] not in (None, *_PASSED)
    ]
    failed += [
        FailedCheck(each["context"], each["target_url"] or "", each["description"] or "")
        for each in statuses
        if each["state"] in ("failure", "error")
    ]
    pending = sum(run["conclusion"] is None for run in runs)
    pending += sum(each["state"] == "pending" for each in statuses)
    return Checks(len(runs) + len(statuses), pending, tuple(failed))


def annotation_lines(annotations: Sequence[Reply]) -> str:
    failures = [each for each in annotations if each["annotation_level"] == "failure"]
    return "\n".join(
        one_line(f"{each['path']}:{each['start_line']}: {each['message'] or each['title']}", 300)
        for each in failures[:_MOST_ANNOTATIONS]
    )


def up_to_last_error(log: str) -> str:
    """Return a job's log without its time stamps, and without the cleanup after the failure."""
    log = _TIME_STAMP.sub("", log)
    before, mark, after = log.rpartition("##[error]")
    return before + mark + after.partition("\n")[0] if mark else log


def comments(reviews: Sequence[Reply], on_lines: Sequence[Reply]) -> list[Comment]:
    """List what reviewers ask for.

    A draft or a dismissed review asks for nothing, nor does one whose author has approved since.
    Of an approval only the comments on lines count.
    """
    approvals = {_login(it): at for at, it in enumerate(reviews) if it["state"] == "APPROVED"}
    standing = [
        review
        for at, review in enumerate(reviews)
        if review["state"] not in ("PENDING", "DISMISSED")
        and at >= approvals.get(_login(review), 0)
    ]
    found = [
        Comment(f"review {review['id']}", _login(review), review["body"] or "")
        for review in standing
        if review["state"] != "APPROVED"
    ]
    # A comment whose review is not listed yet waits, so that a review is seen whole.
    heard = {None, *(review["id"] for review in standing)}
    found += [_on_line(each) for each in on_lines if each["pull_request_review_id"] in heard]
    return [each for each in found if each.author and each.text.strip()]


def _on_line(comment: Reply) -> Comment:
    # `line` is null once the code under the comment has changed.
    line = comment.get("line") or comment.get("original_line")
    on_file = not line or comment.get("subject_type") == "file"
    return Comment(
        f"comment {comment['id']}",
        _login(comment),
        comment["body"],
        comment["path"] if on_file else f"{comment['path']}:{line}",
        "" if on_file else "\n".join(comment["diff_hunk"].splitlines()[-_CODE_LINES:]),
    )


def _latest(runs: Sequence[Reply]) -> list[Reply]:
    """Leave out each run that ended before another of its name began.

    GitHub lists the latest of each suite, so a workflow that is started again leaves its old runs.
    Runs that overlap may be of two workflows, and both count.
    """
    began: dict[tuple[str, str], str] = {}
    for run in runs:
        name = _app(run), run["name"]
        began[name] = max(began.get(name, ""), run["started_at"] or "")
    return [
        run
        for run in runs
        if not run["completed_at"]
        or run["completed_at"] >= began[_app(run), run["name"]]
        or run["started_at"] == began[_app(run), run["name"]]
    ]


def _app(run: Reply) -> str:
    return str((run["app"] or {}).get("slug"))


def _login(said: Reply) -> str:
    """Return the author's login, which is empty for a deleted account."""
    return str((said["user"] or {}).get("login", ""))
