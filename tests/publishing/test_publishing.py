import re

import pytest

from gemba_tasks.beads.model import Bead
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.publishing import publish as publishing
from gemba_tasks.publishing.pull_request_text import section_for
from gemba_tasks.publishing.readiness import readiness_report
from gemba_tasks.work.summary import Summary
from tests.support.github import HOST, TOKEN

URL = f"https://{HOST}/acme/app/pull/1"


@pytest.fixture
def publish(as_user):
    def steps(project, bead="app-1", draft=False):
        plan = publishing.plan(project, bead)
        publishing.push(plan)
        return publishing.open_or_update(plan, draft).url

    return lambda *args, **options: as_user(steps, *args, **options)


def test_publishing_pushes_that_branch_alone_and_opens_a_pull_request(
    hosted, work, github, publish
):
    hosted.git("config", "push.followTags", "true")
    work.git("tag", "-a", "-m", "private", "private")
    assert publish(draft=True) == URL
    [pull] = github.pulls
    assert (pull["title"], pull["base"], pull["draft"]) == ("app-1: Add a greeting", "main", True)
    assert "Say hello." in pull["body"]
    assert github.commit_at("acme/app", "bead/app-1") == work.git("rev-parse", "HEAD")
    assert not github.commit_at("acme/app", "private")


def test_publishing_again_updates_and_keeps_what_people_wrote(hosted, work, github, publish):
    publish()
    [pull] = github.pulls
    pull["body"] = f"Above.\r\n{pull['body']}\r\nBelow."
    beads = hosted.path / ".beads/issues.jsonl"
    beads.write_text(beads.read_text().replace("Say hello.", "Say goodbye."))
    head = work.commit({"more": ""})
    assert publish() == URL
    assert re.fullmatch(r"Above\..*Say goodbye\..*Below\.", pull["body"], re.S)
    assert "hello" not in pull["body"]
    assert (len(github.pulls), github.commit_at("acme/app", "bead/app-1")) == (1, head)


@pytest.mark.parametrize("status", [None, 502])
def test_a_lost_reply_makes_no_second_pull_request(work, github, publish, status):
    github.fail("POST", status, after_acting=True)
    with pytest.raises(TransientError):
        publish()
    assert (publish(), len(github.pulls), github.count("POST")) == (URL, 1, 1)


def test_a_pull_request_opened_in_the_same_moment_is_adopted(work, github, publish):
    github.before_reply = lambda request: "POST" in request and github.add_pull("bead/app-1")
    with pytest.raises(TransientError, match="already exists"):
        publish()
    assert (publish(), len(github.pulls)) == (URL, 1)


@pytest.mark.parametrize(
    ("status", "message", "headers", "wait"),
    [
        (429, "Too many requests", {"Retry-After": 7}, 7),
        (403, "You have exceeded a secondary rate limit", {"Retry-After": 90}, 90),
        (403, "You have exceeded a secondary rate limit", {}, 60),
        (503, "Unavailable", {}, 0),
    ],
)
def test_a_passing_fault_carries_githubs_wait(
    work, github, publish, status, message, headers, wait
):
    github.fail("POST", status, message, headers)
    with pytest.raises(TransientError) as raised:
        publish()
    assert raised.value.retry_after == wait


def test_a_diverged_branch_is_never_forced(hosted, work, github, publish, as_user):
    publish()
    theirs = github.commit_at("acme/app", "bead/app-1")
    hosted.git("config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    plan = as_user(publishing.plan, "app-1")
    work.git("commit", "-q", "--amend", "-m", "Rewritten")
    for attempt in (publish, lambda: publishing.push(plan)):
        with pytest.raises(Refused, match="never force-pushes"):
            attempt()
    assert github.commit_at("acme/app", "bead/app-1") == theirs


@pytest.mark.parametrize("cause", ["token", "no commits", "no branch"])
def test_what_readiness_calls_unavailable_is_refused_before_any_push(
    hosted, github, branch_off, publish, as_user, cause
):
    if cause != "no branch":
        branch_off(commit=cause != "no commits")
    if cause == "token":
        github.token = "ghp_another"
    with pytest.raises(Refused) as raised:
        publish()
    assert not github.commit_at("acme/app", "bead/app-1")
    for report in as_user(readiness_report)["worktrees"]:
        assert report["actions"]["create_review"] == {
            "available": False,
            "reason": str(raised.value),
        }


@pytest.mark.parametrize("merged_at", [None, "2030-01-01T00:00:00Z"])
def test_a_settled_pull_request_is_followed_only_by_new_work(work, github, publish, merged_at):
    publish()
    github.pulls[0] |= {"state": "closed", "merged_at": merged_at}
    with pytest.raises(Refused, match="merged" if merged_at else "closed"):
        publish()
    work.commit({"more": ""})
    assert publish().endswith("/pull/2")


def test_a_fork_publishes_to_its_upstream(repo, github, branch_off, publish, as_user):
    repo.add_bead("app-1")
    github.host(repo, "acme/app", "upstream")
    github.host(repo, "me/app", url=f"git@{HOST}:me/app.git", parent="acme/app")
    branch_off()
    assert publish() == publish() == URL
    assert github.commit_at("me/app", "bead/app-1")
    assert not github.commit_at("acme/app", "bead/app-1")
    assert as_user(readiness_report, "app-1")["review"]["url"] == URL


def test_a_fork_with_no_upstream_remote_keeps_its_pull_requests(hosted, work, github, publish):
    github.repos["acme/app"]["parent"] = "origin/app"
    assert publish() == URL


def test_a_branch_made_by_hand_is_not_called_verified(hosted, github, branch_off, publish):
    hosted.add_bead("app-2", "Launch", issue_type="epic")
    branch_off("app-2", kind="epic")
    publish("app-2")
    assert github.pulls[0]["branch"] == "epic/app-2"
    assert "**Not verified.**" in github.pulls[0]["body"]


def test_a_large_epics_body_is_short_and_leads_with_its_flags():
    beads = [
        Summary(f"e.{n}", f"Step {n}", "verified", "", said="Long. " * 500) for n in range(200)
    ]
    epic = Summary("e", "Launch", "verified", "It passed.", flags=["e.3: flaky"], beads=beads)
    task = Bead({"id": "e", "title": "Launch", "description": "A long line. " * 9000})
    body = section_for(task, epic, "9 files changed", [], None)
    assert len(body.splitlines()) < 75 and len(body) < 3000
    assert body.index("flaky") < body.index("A long line") < body.index("e.0: Step 0")
    assert "and 181 more" in body


def test_a_beads_text_mentions_nobody_and_closes_nothing(hosted, github, branch_off, publish):
    words = f"@octocat fixes #12, closes GH-3, resolves https://{HOST}/acme/app/issues/4"
    text = f"```\n{words}\n<!-- gemba:end -->\n{TOKEN} https://me:s3cret@a.test/\n" + "é" * 70_000
    hosted.add_bead(
        "app-2", words + " long" * 80, description=text, acceptance_criteria="`" * 70_000
    )
    branch_off("app-2").commit({"x": ""}, "Tidy\n\nFixes #77")
    publish("app-2")
    publish("app-2")
    [pull] = github.pulls
    sent = pull["title"] + pull["body"]
    assert not re.search(rf"@\w|#\d|GH-\d|issues/\d|{TOKEN}|s3cret", sent)
    assert words in sent.replace("\u2060", "")
    assert "Fixes #77" in sent.replace("\u2060", "")
    assert (sent.count("<!-- gemba:end -->"), github.count("PATCH")) == (1, 0)


def test_the_main_checkouts_hook_runs_and_the_worktrees_does_not(hosted, work, github, publish):
    hosted.git("config", "core.hooksPath", "hooks")
    for checkout, name in ((hosted, "main"), (work, "worktree")):
        checkout.write({"hooks/pre-push": f"#!/bin/sh\necho stopped by {name} >&2; exit 1\n"})
        (checkout.path / "hooks/pre-push").chmod(0o755)
    with pytest.raises(GembaError, match="stopped by main"):
        publish()
    assert not github.pulls


def test_a_refusal_after_the_push_says_that_the_branch_was_pushed(work, github, publish):
    needs = {"X-Accepted-GitHub-Permissions": "pull_requests=write"}
    github.fail("POST", 403, "Resource not accessible by personal access token", needs)
    with pytest.raises(GembaError, match=r"(?s)was pushed, but.*pull_requests=write") as raised:
        publish()
    assert type(raised.value) is GembaError


def test_missing_setup_is_refused_up_front_and_a_passing_fault_is_not(hosted, github, as_user):
    github.fail("GET", 503)
    as_user(publishing.require_setup)
    github.repos["acme/app"]["archived"] = True
    with pytest.raises(Refused, match="archived"):
        as_user(publishing.require_setup)


def test_commits_of_the_base_that_were_not_pushed_are_pointed_out(
    hosted, github, branch_off, publish
):
    hosted.commit({"mine.txt": "Not pushed\n"})
    branch_off()
    publish()
    assert "also carries 1 commit of the base" in github.pulls[0]["body"]
    hosted.git("push", "-q")
    publish()
    assert "also carries" not in github.pulls[0]["body"]
