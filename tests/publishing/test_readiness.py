import json
import socket
import subprocess
import threading
import time

import pytest

from gemba_tasks.publishing.readiness import readiness_report
from gemba_tasks.publishing.readiness_text import readiness_text
from tests.support.github import TOKEN


def states(report):
    return {check["name"]: check["state"] for check in report["checks"]}


def codes(report):
    return [problem["code"] for problem in report["problems"]]


@pytest.fixture
def review_of_work(work, github, as_user):
    """The bead's branch is pushed and has a pull request. Calling this gives its readiness."""
    work.git("push", "-q", "-u", "origin", "bead/app-1")
    github.add_pull("bead/app-1")
    return lambda: as_user(readiness_report, "app-1")


def test_a_healthy_project(hosted, work, as_user):
    report = as_user(readiness_report)
    assert (report["clean"], report["ahead"], report["behind"], report["unpushed"]) == (
        True,
        0,
        0,
        0,
    )
    assert (report["remote"]["reachable"], report["auth"]["may_push"]) == (True, True)
    assert (report["review"], report["problems"]) == ({"state": "none"}, [])
    [bead] = report["worktrees"]
    assert (bead["unpushed"], bead["merges_cleanly"]) == (1, True)
    assert all(action["available"] for action in bead["actions"].values())
    assert "checked now" in readiness_text(report)


def test_with_no_remote_each_action_says_what_is_missing(repo, as_user):
    report = as_user(readiness_report)
    assert not report["remote"]["configured"]
    for action in report["actions"].values():
        assert not action["available"]
        assert "remote add origin" in action["reason"]


def test_local_readiness_asks_nobody_and_calls_nothing_unasked_healthy(hosted, github, as_user):
    report = as_user(readiness_report, local=True)
    assert [states(report)[name] for name in ("remote", "login", "review")] == ["unknown"] * 3
    assert (report["remote"]["reachable"], github.requests) == (None, [])


def test_a_remote_that_has_moved_asks_for_a_fetch_and_the_fix_works(hosted, work, github, as_user):
    work.git("-C", str(github.bare("acme/app")), "fetch", "-q", str(work.path), "HEAD:main")
    report = as_user(readiness_report)
    assert (report["behind"], codes(report)) == (0, ["stale"])
    subprocess.run(report["problems"][0]["fix"], shell=True, check=True, capture_output=True)
    report = as_user(readiness_report)
    assert (report["behind"], codes(report)) == (1, ["behind"])


def test_commits_of_a_branch_deleted_on_the_remote_count_as_unpushed(work, github, as_user):
    work.git("push", "-q", "-u", "origin", "bead/app-1")
    assert as_user(readiness_report, "app-1")["unpushed"] == 0
    work.git("-C", str(github.bare("acme/app")), "branch", "-D", "bead/app-1")
    assert as_user(readiness_report, "app-1")["unpushed"] == 1


def test_another_forge_gets_the_local_checks_and_no_token(repo, github, branch_off, as_user):
    github.host(repo, url="git@gitlab.test:acme/app.git")
    branch_off()
    [report] = as_user(readiness_report)["worktrees"]
    assert report["auth"]["state"] == report["review"]["state"] == "unsupported"
    assert report["actions"]["push"]["available"]
    assert "gitlab.test are not supported yet" in report["actions"]["create_review"]["reason"]
    assert (report["clean"], github.requests) == (True, [])


def test_a_remote_and_a_forge_that_hang_are_given_up_on(hosted, github, as_user):
    github.fail("GET", hang=True)
    hosted.env["GEMBA_READINESS__SECONDS"] = "0.5"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosted.git("remote", "set-url", "origin", "https://github.test/acme/slow.git")
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        hosted.git("config", f"url.{address}.insteadOf", "https://github.test/acme/slow.git")
        report = as_user(readiness_report)
    assert [states(report)[name] for name in ("remote", "login", "review")] == ["unknown"] * 3
    assert "no answer" in report["actions"]["push"]["reason"]
    assert report["clean"] is True


@pytest.mark.parametrize(
    ("fault", "state", "words"),
    [
        ((401, "Bad credentials"), "invalid", "expired or revoked"),
        ((404, "Not Found"), "denied", "or it is private"),
        ((403, "Resource not accessible by personal access token"), "denied", "not accessible"),
        ((403, "SAML", {"X-GitHub-SSO": "required; url=https://sso.test"}), "denied", "sso.test"),
        ((403, "You have exceeded a secondary rate limit"), "unknown", "next 60 s"),
        ((502,), "unknown", "answered 502"),
        ((None,), "unknown", "no usable answer"),
    ],
)
def test_each_refusal_has_its_own_cause_and_fix(hosted, github, as_user, fault, state, words):
    github.fail("GET", *fault)
    report = as_user(readiness_report)
    assert (report["auth"]["state"], report["review"]["state"]) == (state, "unknown")
    assert words in readiness_text(report)
    assert all(problem["fix"] for problem in report["problems"])
    assert len(github.requests) == 1


@pytest.mark.parametrize(
    ("token", "scopes", "facts", "may_push"),
    [
        (TOKEN, "public_repo", {"private": False}, True),
        (TOKEN, "public_repo", {}, False),
        (TOKEN, "", {}, False),
        ("github_pat_fineGrained", None, {}, True),
        ("ghu_appUser", "", {}, True),
        ("ghs_app", None, {"permissions": {"admin": False, "pull": False, "push": False}}, None),
        (TOKEN, "repo", {"permissions": {"admin": False, "pull": True, "push": False}}, False),
        (TOKEN, "repo", {"archived": True}, False),
    ],
)
def test_what_a_token_may_do(hosted, work, github, as_user, token, scopes, facts, may_push):
    github.token, github.scopes = token, scopes
    github.repos["acme/app"] |= facts
    hosted.env |= github.environment
    report = as_user(readiness_report, "app-1")
    assert report["auth"]["may_push"] is may_push
    assert report["actions"]["create_review"]["available"] is (may_push is not False)
    assert (states(report)["login"] == "ok") is bool(may_push)


@pytest.mark.parametrize(
    ("runs", "statuses", "checks", "failing"),
    [
        ([], [], "none", ()),
        ([("test", "success"), ("docs", "skipped")], [], "passing", ()),
        ([("test", None)], [("lint", "success")], "pending", ()),
        ([("test", "success")], [("lint", "error")], "failing", ("lint",)),
        ([("ok", "success")] * 100 + [("last", "timed_out")], [], "failing", ("last",)),
        ([], [("ok", "success")] * 100 + [("last", "failure")], "failing", ("last",)),
    ],
)
def test_check_runs_and_statuses_both_count(
    review_of_work, github, runs, statuses, checks, failing
):
    commit = github.pulls[0]["sha"]
    github.check_runs[commit], github.statuses[commit] = runs, statuses
    report = review_of_work()
    assert (report["review"]["checks"], report["review"]["failing_checks"]) == (checks, failing)
    assert (states(report)["review"] == "ok") is (checks in ("none", "passing"))


def test_each_reviewers_last_verdict_counts(review_of_work, github):
    reviews = github.pulls[0]["reviews"]
    reviews += [("ana", "CHANGES_REQUESTED"), ("bo", "APPROVED")] + [("ana", "COMMENTED")] * 100
    assert codes(review_of_work()) == ["changes_requested"]
    reviews.append(("ana", "APPROVED"))
    assert review_of_work()["review"]["decision"] == "approved"


@pytest.mark.parametrize(
    ("answers", "merge", "state"),
    [
        ([None, True], "clean", "ok"),
        ([None], "unknown", "unknown"),
        ([False], "conflicts", "problem"),
    ],
)
def test_mergeable_that_is_still_null_is_unknown(review_of_work, github, answers, merge, state):
    github.pulls[0] |= {"mergeable": answers, "draft": True}
    report = review_of_work()
    assert (report["review"]["merge"], states(report)["review"]) == (merge, state)
    assert report["review"]["draft"]


def test_checks_that_the_token_cannot_read_are_unknown(review_of_work, github):
    github.fail("check-runs", 403, "Resource not accessible by personal access token")
    report = review_of_work()
    assert (report["review"]["checks"], report["review"]["merge"]) == ("unknown", "clean")
    assert states(report)["review"] == "unknown"


def test_checks_of_an_older_commit_are_not_taken_for_the_newest(review_of_work, work):
    work.commit({"more": ""})
    assert codes(review_of_work()) == ["review_outdated"]


def test_a_branch_of_the_same_name_in_someone_elses_fork_is_not_ours(work, github, as_user):
    github.add_pull("bead/app-1", source="stranger/app")
    assert as_user(readiness_report)["worktrees"][0]["review"] == {"state": "none"}


def test_a_pull_request_beyond_the_first_page_is_found(review_of_work, github, as_user):
    for number in range(100):
        github.add_pull(f"other-{number}", source="stranger/app", sha="1" * 40)
    assert as_user(readiness_report)["worktrees"][0]["review"]["number"] == 1


def test_worktrees_share_calls_and_make_the_rest_at_once(hosted, github, branch_off, as_user):
    branches = [branch_off(f"app-{n}").git("branch", "--show-current") for n in range(6)]
    hosted.git("push", "-q", "origin", *branches)
    for branch in branches:
        github.add_pull(branch)
    all_waiting = threading.Barrier(len(branches), timeout=60)
    github.before_reply = lambda request: request.endswith("/reviews") and all_waiting.wait()
    reports = as_user(readiness_report)["worktrees"]
    assert [report["review"]["merge"] for report in reports] == ["clean"] * 6
    assert (github.count("/app$"), github.count("/pulls$")) == (1, 1)


def test_the_wait_for_a_primary_limit_comes_from_its_reset_time(hosted, github, as_user):
    reset = int(time.time()) + 20 * 60
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Limit": 5000, "X-RateLimit-Reset": reset}
    github.fail("GET", 403, "API rate limit exceeded for user ID 1.", headers)
    assert "next 20 min" in as_user(readiness_report)["auth"]["reason"]


def test_unreadable_beads_are_a_problem_and_the_rest_is_still_reported(hosted, as_user):
    hosted.write({".beads/metadata.json": "{"})
    report = as_user(readiness_report)
    assert (report["beads"]["healthy"], states(report)["remote"]) == (False, "ok")


def test_the_command_prints_a_table_and_works_with_the_service_down(hosted, work, tmp_path):
    hosted.env["GEMBA_HOME"] = str(tmp_path / "state")
    work.write({"stray\x1b[2J": ""})
    text = hosted.run("readiness").stdout
    assert "bead/app-1" in text and "1 untracked" in text and "\x1b" not in text
    report = hosted.gemba("readiness", "app-1")
    assert (report["branch"], report["clean"]) == ("bead/app-1", False)
    assert TOKEN not in text + json.dumps(report)
    assert hosted.refused("readiness", "app-9")["fix"]


def test_a_project_cannot_say_where_tokens_go_and_still_gets_a_report(hosted, github, as_user):
    hosted.configure(f'[github.hosts]\n"github.test" = "{github.api}"')
    report = as_user(readiness_report)
    assert "user_only_setting" in codes(report)
    assert (report["branch"], report["remote"]["reachable"], github.requests) == ("main", None, [])
