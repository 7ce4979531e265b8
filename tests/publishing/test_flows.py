import json
import time

import pytest

from tests.support.github import HOST, TOKEN
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
URL = f"https://{HOST}/acme/app/pull/1"


def latest_run(service, name):
    query = {"flow_runs": {"name": {"like_": name}}, "sort": "EXPECTED_START_TIME_DESC", "limit": 1}
    [run] = service.api("POST", "/flow_runs/filter", query)
    return service.await_state(run["id"], "COMPLETED", "FAILED")


def all_that_prefect_holds(service, run):
    parts = [run, service.tasks(run["id"]), service.artifacts(run["id"]), service.logs(run["id"])]
    return json.dumps(parts)


def test_readiness_retries_a_passing_fault_and_leaves_an_artifact(service, hosted, work, github):
    address = f"https://me:s3cret@{HOST}/acme/app.git"
    hosted.git("remote", "set-url", "origin", address)
    hosted.git("config", "--add", f"url.{github.bare('acme/app')}.insteadOf", address)
    work.write({"stray": ""})
    github.fail("GET", 502)
    report = hosted.gemba("readiness")
    assert report["auth"]["state"] == "ok"

    run = latest_run(service, "readiness of app")
    artifact = service.artifacts(run["id"])["readiness-app"]
    assert "| `login` | `ok` |" in artifact and "1 untracked" in artifact
    wait_for(lambda: "answered 502" in service.logs(run["id"]), "the retry's cause in the log")
    held = all_that_prefect_holds(service, run)
    assert TOKEN not in held and "s3cret" not in held


def test_publish_outlasts_a_rate_limit_and_a_lost_reply(service, hosted, work, github):
    asked_at = []
    github.before_reply = lambda request: asked_at.append(time.monotonic())
    github.fail("GET", 429, "You have exceeded a secondary rate limit", {"Retry-After": 2})
    github.fail("POST", None, after_acting=True)
    assert hosted.gemba("publish", "app-1", "--draft") == {"url": URL}
    assert asked_at[1] - asked_at[0] >= 2
    assert (len(github.pulls), github.count("POST")) == (1, 1)
    assert hosted.gemba("audit")[0]["outcome"] == URL
    assert TOKEN not in all_that_prefect_holds(service, latest_run(service, "publish app-1"))


def test_a_bad_token_is_not_retried_and_a_push_alone_needs_none(service, hosted, work, github):
    github.token = "ghp_another"
    assert hosted.refused("publish", "app-1")["code"] == "bad_token"
    assert (len(github.requests), github.commit_at("acme/app", "bead/app-1")) == (1, None)
    assert hosted.gemba("publish", "app-1", "--push-only") == {"url": None}
    assert github.commit_at("acme/app", "bead/app-1")


def test_dispatch_publishes_only_when_asked_with_the_evidence(service, hosted, github):
    hosted.add_agent("writer", "echo hello > $GEMBA_BEAD_ID.txt")
    hosted.configure('[verify]\ncommand = "echo all good"')
    hosted.add_bead("app-2", "Thank @octocat, fixes #12")
    hosted.gemba("dispatch", "app-1", "--wait")
    assert not github.requests and not github.commit_at("acme/app", "bead/app-1")

    hosted.gemba("dispatch", "app-2", "--wait", "--publish")
    [pull] = github.pulls
    assert hosted.git("rev-parse", "bead/app-2") in pull["body"]
    assert "test_result" in pull["body"] and str(hosted.path) not in pull["body"]
    message = hosted.git("log", "-1", "--format=%B", "bead/app-2")
    assert "@octocat" not in message and "#12" not in message

    hosted.gemba("clean")
    report = hosted.gemba("readiness", "app-2")
    assert (report["worktree"], report["clean"], report["unpushed"]) == (None, None, 0)
    assert (report["ahead"], report["review"]["url"]) == (0, URL)
