"""A followed pull request, look by look. The test plays the agent, by committing a fix."""

import os
import time

import pytest

from gemba_tasks.core import caller
from gemba_tasks.ledger import pull_requests
from gemba_tasks.publishing import concerns, follower, publish
from gemba_tasks.publishing.follower import Follower, GaveUp
from tests.support.github import TOKEN
from tests.support.repo import Repo

BRANCH = "bead/app-1"
LOG = """\ufeff2030-01-01T00:00:01.0000000Z ##[group]Run pytest
2030-01-01T00:00:02.0000000Z \x1b[31mAssertionError: 3 != 300\x1b[0m
2030-01-01T00:00:03.0000000Z ##[error]Process completed with exit code 1.
2030-01-01T00:00:04.0000000Z Post job cleanup.
"""


class Scene:
    def __init__(self, hosted, work, github):
        self.hosted, self.work, self.github = hosted, work, github
        self.project, self.alerts, self.runs = hosted.project, [], 0
        plan = publish.plan(self.project, "app-1")
        publish.push(plan)
        self.url = publish.open_or_update(plan, draft=False).url
        self.pull = github.pulls[0]
        github.permissions["ana"] = "write"
        self.follow()

    def follow(self):
        """As `gemba publish --follow` does."""
        pull_requests.begin(self.project, "app-1", BRANCH, self.url, 1, self.head)
        self.runs += 1
        self.asked_at = time.time()
        self.restart()

    def restart(self):
        run = f"run-{self.runs}"
        pull_requests.take_over(self.project, "app-1", run, "", self.asked_at)
        record = pull_requests.of_run(self.project, run)
        self.follower = record and Follower(self.project, record, self.alerts.append)

    @property
    def head(self):
        return self.github.commit_at("acme/app", BRANCH)

    @property
    def record(self):
        return pull_requests.find(self.project, "app-1")

    def look(self):
        """Make one look, and return the round that an agent has after it."""
        it = self.follower
        with it.outlasting():
            if (pull := it.look()) and not it.round:
                if it.can_push():
                    it.push(pull)
                elif found := it.concerns(pull):
                    it.begin_round(pull, found)
        return it.round

    def fix(self):
        now = self.follower.round
        if now.merge:
            self.work.git("merge", "-q", "-X", "ours", now.merge)
        commit = self.work.commit({f"fix-{now.id}": ""})
        self.follower.end_round(now, commit, "")
        return commit

    def elsewhere(self, branch, files, *options):
        """Commit and push from someone else's clone."""
        clone = Repo(self.hosted.path.with_name(f"clone-{time.time_ns()}"))
        self.hosted.git("clone", "-q", "-b", branch, self.github.bare("acme/app"), clone.path)
        clone.write(files)
        clone.git("add", "-A")
        clone.git("commit", "-q", "-m", "Theirs", *options)
        clone.git("push", "-q", "--force")
        return clone.git("rev-parse", "HEAD")

    def break_a_check(self):
        self.github.add_run(self.head, "test", "failure", LOG)


@pytest.fixture
def scene(hosted, work, github):
    with caller.acting_for(dict(os.environ) | hosted.env):
        yield Scene(hosted, work, github)


def test_the_agent_gets_the_log_and_its_host_gets_no_token(scene, github):
    noise = "2030-01-01T00:00:00.0000000Z collecting\n" * 100_000
    github.add_run(
        scene.head, "test", "failure", f"{noise}{TOKEN}\n{LOG[1:]}", [("a.py", 7, "Bad")]
    )
    github.statuses[scene.head] = [("jenkins", "error"), ("docs", "success")]
    text = scene.look().text
    assert text.startswith("Pull request 1: 2 failed checks\n")
    assert "\nAssertionError: 3 != 300\n##[error]Process completed" in text
    assert "a.py:7: Bad" in text and "jenkins\nSee the build." in text
    assert not any(each in text for each in ("cleanup", "\x1b", TOKEN, "docs"))
    assert github.log_tokens == [""] and len(text) < 10_000


@pytest.mark.parametrize(("faults", "words"), [(2, "3 != 300"), (3, "its host answered 503")])
def test_a_log_that_cannot_be_had_is_waited_for_and_then_done_without(scene, github, faults, words):
    github.log_faults = faults
    scene.break_a_check()
    assert not scene.look() and not scene.look()
    assert words in scene.look().text


def test_a_round_that_no_agent_took_is_told_and_can_be_tried_again(scene):
    scene.break_a_check()
    scene.follower.end_round(scene.look(), None, "no agent is installed.")
    assert scene.alerts == ["round 1 of 5 brought no fix: no agent is installed."]
    assert not scene.look()
    assert "1 check failing; the last round brought no fix: no agent" in scene.record.line()
    scene.follow()
    assert "3 != 300" in scene.look().text


def test_a_check_that_stays_red_is_handled_once_on_each_commit(scene, github):
    for rounds in (1, 2):
        scene.break_a_check()
        assert scene.look() and scene.record.rounds == rounds
        scene.break_a_check()  # Run again, on the same commit.
        commit = scene.fix()
        assert not scene.look() and scene.head == commit
        assert not scene.look()


def test_neither_flapping_nor_a_restart_resets_the_rounds(scene, github):
    scene.hosted.configure("[follow]\nrounds = 2")
    for _ in range(2):
        scene.break_a_check()
        now = scene.look()
        scene.restart()
        assert scene.look() == now
        scene.fix()
        scene.look()
        github.add_run(scene.head, "lint", "success")
        assert not scene.look() and "the checks pass" in scene.record.note
        scene.follow()
    scene.break_a_check()
    with pytest.raises(GaveUp, match="had its 2 rounds, and still has 1 failed check"):
        scene.look()


def test_only_those_who_may_write_are_heard(scene, github):
    github.permissions |= {"bo": "maintain", "cy": "triage", "Copilot": None, "x[bot]": "none"}
    for login in ("stranger", "cy", "Copilot", "x[bot]"):
        github.add_review(
            scene.pull, login, "CHANGES_REQUESTED", "UNHEEDED", [("a", 1, "UNHEEDED")]
        )
    assert not scene.look() and not scene.look()
    assert github.count("/permission") == 4

    github.add_review(scene.pull, "ana", "CHANGES_REQUESTED", "```\n## Shorter\x1b[2J, please")
    github.add_review(scene.pull, "bo", "COMMENTED", on_lines=[("app-1.txt", 1, "Say hi.")])
    text = scene.look().text
    assert "````text\n```\n## Shorter, please\n````" in text
    assert "Say hi." in text and "app-1.txt:1\n@@" in text and "UNHEEDED" not in text
    scene.fix()
    scene.restart()
    assert not scene.look() and not scene.look()


def test_drafts_dismissals_and_approvals_ask_for_nothing(scene, github):
    github.permissions["bo"] = "admin"
    github.add_review(scene.pull, "ana", "CHANGES_REQUESTED", "Old", [("a", 1, "Old")])
    github.add_review(scene.pull, "ana", "APPROVED", "Looks good")
    github.add_review(scene.pull, "bo", "DISMISSED", "Wrong", [("a", 1, "Wrong")])
    github.add_review(scene.pull, "bo", "PENDING", "Draft", [("a", 1, "Draft")])
    assert not scene.look()
    github.add_review(scene.pull, "ana", "APPROVED", "Fine", [("a", 1, "One nit")])
    assert scene.look().concerns == ["comment 4"]


def test_an_idle_look_costs_one_request_and_a_new_page_is_seen(scene, github):
    github.add_review(scene.pull, "stranger", "COMMENTED", on_lines=[("a", 1, "Noise")] * 100)
    scene.look()
    before = len(github.requests) - github.unchanged
    assert not scene.look()
    assert len(github.requests) - github.unchanged == before + 1
    github.add_review(scene.pull, "ana", "COMMENTED", on_lines=[("a", 1, "On page two")])
    assert "On page two" in scene.look().text


def test_what_a_round_has_no_room_for_waits_for_the_next(scene, github):
    github.add_review(scene.pull, "ana", "COMMENTED", on_lines=[("a", 1, "🍵" * 60_000)] * 3)
    first = scene.look()
    assert len(first.text.encode()) < concerns.MAX_ROUND_BYTES + 1000
    scene.fix()
    scene.look()
    assert [*first.concerns, *scene.look().concerns] == ["comment 1", "comment 2", "comment 3"]


@pytest.mark.parametrize(
    ("path", "words"), [("permission", "no comment"), ("check-runs", "checks")]
)
def test_what_the_token_may_not_ask_is_told_once_and_done_without(scene, github, path, words):
    github.fail(path, 403, "Resource not accessible by personal access token", times=99)
    if path == "permission":
        github.add_review(scene.pull, "ana", "CHANGES_REQUESTED", "Change it")
    assert not scene.look() and not scene.look()
    [alert] = scene.alerts
    assert words in alert and scene.record.state == "following"


def test_a_failure_waits_a_while_for_the_other_checks(scene, github):
    scene.break_a_check()
    github.add_run(scene.head, "slow", None)
    assert not any(scene.look() for _ in range(follower.LOOKS_FOR_OTHER_CHECKS))
    assert scene.look()


def test_a_cancelled_or_replaced_run_is_no_work_but_one_beside_it_is(scene, github):
    def add(name, conclusion, start, end):
        times = {"started_at": start, "completed_at": end}
        times = {key: f"2030-01-01T00:0{minute}:00Z" for key, minute in times.items()}
        github.add_run(scene.head, name, conclusion, **times)

    add("deploy", "cancelled", 0, 1)
    add("title", "failure", 0, 1)
    add("title", "success", 2, 3)
    assert not scene.look()
    add("build", "failure", 0, 2)
    add("build", "success", 1, 3)
    assert scene.look().concerns == [f"check {scene.head} build"]


def test_a_conflict_goes_to_an_agent_once_github_knows_of_it(scene):
    base = scene.elsewhere("main", {"app-1.txt": "goodbye\n"})
    scene.pull["mergeable"] = [None, False]
    assert not scene.look()
    assert scene.look().merge == base
    commit = scene.fix()
    scene.look()
    assert scene.head == commit and not scene.look()  # GitHub's answer is still the old one.
    assert scene.hosted.git("rev-parse", "main") != base


def test_what_someone_else_pushes_is_merged_and_never_overwritten(scene):
    first = scene.elsewhere(BRANCH, {"one": ""})
    assert not scene.look()
    scene.break_a_check()
    assert scene.look().merge == first
    second = scene.elsewhere(BRANCH, {"two": ""})
    scene.fix()
    assert scene.look().merge == second == scene.head
    commit = scene.fix()
    scene.look()
    assert scene.head == commit
    assert {"one", "two", "fix-1"} <= {*scene.work.git("ls-files").split()}


def test_a_rewritten_branch_is_left_to_the_user(scene):
    theirs = scene.elsewhere(BRANCH, {"one": ""}, "--amend")
    scene.break_a_check()
    with pytest.raises(GaveUp, match="rewritten"):
        scene.look()
    assert scene.head == theirs


def test_only_the_verified_commit_is_pushed(scene):
    scene.break_a_check()
    scene.look()
    verified = scene.fix()
    scene.work.commit({"unchecked": ""})
    scene.look()
    assert scene.head == verified


def test_a_fix_that_was_taken_back_is_not_pushed(scene):
    scene.break_a_check()
    scene.look()
    before, _ = scene.head, scene.fix()
    scene.work.git("reset", "-q", "--hard", before)
    with pytest.raises(GaveUp, match="no longer has the fix"):
        scene.look()
    assert scene.head == before


@pytest.mark.parametrize("merged_at", [None, "2030-01-01T00:00:00Z"])
def test_once_it_is_settled_nothing_is_pushed_or_opened(scene, github, merged_at):
    scene.break_a_check()
    scene.look()
    before, _ = scene.head, scene.fix()
    scene.pull |= {"state": "closed", "merged_at": merged_at}
    scene.look()
    assert scene.record.note == f"it was {'merged' if merged_at else 'closed'}."
    assert (scene.head, len(github.pulls), scene.record.state) == (before, 1, "ended")
    assert not pull_requests.to_show(scene.project) and not scene.alerts


def test_an_outage_is_outlasted_ever_more_slowly_and_told_once(scene, github):
    scene.break_a_check()
    github.fail("GET", 503, times=10)
    waits = []
    for _ in range(10):
        scene.look()
        waits.append(round((scene.record.due_at - time.time()) / 60))
    assert waits == [1, 2, 4, 8, *[15] * 6]
    assert ["answered 503" in each for each in scene.alerts] == [True]
    assert scene.look() and scene.record.rounds == 1


def test_a_rate_limit_is_waited_out_even_across_a_restart(scene, github):
    limit = {"X-RateLimit-Limit": 5000, "X-RateLimit-Remaining": 0}
    limit["X-RateLimit-Reset"] = reset = int(time.time()) + 3000
    github.fail("comments", 403, "API rate limit exceeded for user ID 1.", limit)
    scene.look()
    scene.restart()
    assert not scene.follower.is_due() and scene.record.due_at >= reset


def test_a_token_that_stays_bad_ends_it(scene, github):
    github.token = "ghp_another"
    scene.look(), scene.look()
    with pytest.raises(GaveUp, match="expired or revoked") as raised:
        scene.look()
    scene.follower.give_up(raised.value.message)
    assert [each.state for each in pull_requests.to_show(scene.project)] == ["stuck"]
    assert scene.alerts[0].startswith("gave up: ")


def test_a_stop_outlasts_a_restart_and_a_retry_begins_again(scene):
    scene.break_a_check()
    scene.look()
    assert "agent works on" in scene.hosted.run("publish", "APP-1", "--unfollow").stdout
    assert not scene.follower.is_wanted()
    scene.restart()
    assert not scene.follower
    scene.asked_at = time.time()
    scene.restart()
    assert scene.follower.round and scene.record.rounds == 0
    assert scene.hosted.refused("publish", "app-2", "--unfollow")["code"] == "not_followed"


def test_a_second_run_takes_over_and_the_first_changes_nothing(scene):
    first = scene.follower
    scene.break_a_check()
    now = scene.look()
    scene.follow()
    first.end_round(now, None, "no longer wanted")
    first.give_up("an old token")
    assert (scene.look(), scene.record.rounds, scene.alerts) == (now, 1, [])


def test_a_run_that_is_gone_shows(scene):
    pull_requests.change(scene.project, "run-1", due_at=time.time() - 3600)
    assert "no look at" in scene.record.line()
