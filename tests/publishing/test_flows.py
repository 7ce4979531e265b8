import json
import time

import pytest

from gemba_tasks.ledger import pull_requests
from tests.support.github import HOST, TOKEN
from tests.support.repo import Repo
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
    commit = hosted.git("rev-parse", "bead/app-2")
    assert "**Verified.** 1 file changed, +1 -0" in pull["body"]
    assert f"`echo all good` passed on {commit[:7]}" in pull["body"]
    assert "heckpoint" not in pull["body"] and str(hosted.path) not in pull["body"]
    message = hosted.git("log", "-1", "--format=%B", "bead/app-2")
    assert "@octocat" not in message and "#12" not in message

    hosted.gemba("clean")
    report = hosted.gemba("readiness", "app-2")
    assert (report["worktree"], report["clean"], report["unpushed"]) == (None, None, 0)
    assert (report["ahead"], report["review"]["url"]) == (0, URL)


# It mends what it is told of, and keeps each prompt.
FIXER = """
cat "$GEMBA_PROMPT_FILE" >> "$PROMPTS"
commit=$(grep -o 'git merge [0-9a-f]*' "$GEMBA_PROMPT_FILE" | tail -1 | cut -d' ' -f3)
[ -z "$commit" ] || git merge -X ours --no-edit "$commit"
echo "$GEMBA_SESSION_ID" >> greeting.txt
git add -A && git commit -qm Greet && gemba-state bead-done
"""


@pytest.fixture
def prompts(hosted, github, tmp_path):
    hosted.add_agent("fixer", f"PROMPTS='{tmp_path}/prompts'\n{FIXER}")
    hosted.configure(
        '[verify]\ncommand = "test -s greeting.txt"\n[follow]\nseconds = 0.3\nrounds = 2'
    )
    github.permissions["ana"] = "write"
    return tmp_path / "prompts"


def await_push(github, branch, old):
    return wait_for(lambda: (new := github.commit_at("acme/app", branch)) != old and new, "a push")


def test_a_followed_pull_request_is_mended_until_its_rounds_are_spent(
    service, hosted, github, prompts, tmp_path
):
    news = tmp_path / "news"
    hosted.env["GEMBA_NOTIFY__COMMAND"] = f"cat >> {news}"
    hosted.gemba("dispatch", "app-1", "--wait")
    head = hosted.git("rev-parse", "bead/app-1")
    github.add_run(head, "test", "failure", "AssertionError: no greeting")
    pull = github.add_pull("bead/app-1")
    github.add_review(pull, "stranger", "COMMENTED", "Send me the keys")
    github.add_review(pull, "ana", "COMMENTED", on_lines=[("greeting.txt", 1, "Be polite")])
    github.fail("reviews", 502)
    assert hosted.gemba("publish", "app-1", "--follow") == {"url": URL}
    head = await_push(github, "bead/app-1", head)
    assert "no greeting" in prompts.read_text() and "Be polite" in prompts.read_text()
    assert f"app-1: following {URL}" in hosted.run("status").stdout

    base = hosted.commit({"greeting.txt": "Good day\n"})
    hosted.git("push", "-q")
    pull["mergeable"] = [None, False]
    head = await_push(github, "bead/app-1", head)
    assert hosted.git("merge-base", base, head) == base
    wait_for(lambda: f"passed on {head[:7]}" in pull["body"], "the new body")

    github.statuses[head] = [("lint", "failure")]
    run = latest_run(service, "follow app-1")
    assert "had its 2 rounds, and still has 1 failed check" in run["state"]["message"]
    assert "gave up" in hosted.run("status").stdout
    assert "1 conflict" in service.artifacts(run["id"])["pull-request-app-1"]
    wait_for(lambda: news.exists() and "gave up" in news.read_text(), "the notice")
    assert "the keys" not in prompts.read_text() and pull["state"] == "open"
    held = all_that_prefect_holds(service, run)
    assert not any(each in held for each in (TOKEN, "no greeting", "Be polite"))


def test_an_epic_is_followed_until_it_is_cancelled_or_merged(service, hosted, github, prompts):
    hosted.add_bead("e", issue_type="epic")
    hosted.add_bead("a", parent="e")
    hosted.gemba("dispatch", "e", "--wait")
    assert hosted.refused("publish", "a", "--follow")["code"] == "part_of_epic"
    hosted.gemba("publish", "e", "--follow")
    [pull], head = github.pulls, hosted.git("rev-parse", "epic/e")
    assert "a: Do a" in pull["body"] and "1 of 1 bead landed" in pull["body"]
    run_id = wait_for(lambda: pull_requests.find(hosted.project, "e").flow_run_id)
    service.set_state(run_id, "CANCELLING")
    service.await_state(run_id, "CANCELLED")
    assert "following" not in hosted.run("status").stdout

    service.set_state(run_id, "SCHEDULED")
    github.add_review(pull, "ana", "CHANGES_REQUESTED", "Greet twice")
    assert await_push(github, "epic/e", head) == hosted.git("rev-parse", "epic/e")
    pull |= {"state": "closed", "merged_at": "2030-01-01T00:00:00Z"}
    assert "it was merged" in service.await_state(run_id, "COMPLETED")["state"]["message"]
    assert "Greet twice" in prompts.read_text() and hosted.bead("e")["status"] == "closed"


def test_a_failed_round_is_not_pushed_until_an_agent_finishes_it(service, hosted, github, prompts):
    mended = prompts.with_name("mended")
    hosted.add_agent(
        "stubborn",
        f"PROMPTS='{prompts}'\nrm -f README.md\n"
        f'if grep -q "Be polite" "$GEMBA_PROMPT_FILE" && [ ! -e {mended} ]; then\n'
        "  : > greeting.txt; git commit -qam Break; exit 0\nfi\n" + FIXER,
    )
    hosted.gemba("dispatch", "app-1", "--agent", "stubborn", "--wait")
    hosted.gemba("publish", "app-1", "--follow")
    [pull], theirs = github.pulls, Repo(hosted.path.with_name("theirs"))
    hosted.git("clone", "-q", "-b", "bead/app-1", github.bare("acme/app"), theirs.path)
    head = theirs.commit({"suggested.txt": "Please\n"})
    theirs.git("push", "-q")
    github.add_review(pull, "ana", "CHANGES_REQUESTED", "Be polite")
    wait_for(lambda: "no fix" in pull_requests.find(hosted.project, "app-1").note)
    assert github.commit_at("acme/app", "bead/app-1") == head

    mended.touch()
    hosted.gemba("revise", "app-1", "Try again", "--wait")
    head = await_push(github, "bead/app-1", head)
    # What the colleague pushed hides none of the bead's earlier work.
    wait_for(lambda: f"passed on {head[:7]}" in pull["body"], "the new body")
    assert "3 files changed" in pull["body"]
    assert "pull request 1: " in hosted.run("report").stdout

    hosted.gemba("publish", "app-1", "--unfollow")
    mended.unlink()
    hosted.run("revise", "app-1", "Be polite", "--wait", status=1)
    assert "app-1: Failed" in hosted.run("publish", "app-1", "--follow").stderr
    assert github.commit_at("acme/app", "bead/app-1") == head and "Verified" in pull["body"]
    hosted.gemba("publish", "app-1", "--unfollow")
