"""What is called verified is the very commit that the check passed on."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemba_tasks.ledger import escalations, evidence
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import reload
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work.acceptance import check_later_commits
from gemba_tasks.work.answers import respond
from gemba_tasks.work.ending import end_session
from tests.support import tools
from tests.support.kinds import add_submodule
from tests.support.repo import Repo
from tests.support.sessions import force
from tests.support.waiting import wait_for


def hook(repo, name, script):
    repo.write({f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"})
    (repo.path / ".git/hooks" / name).chmod(0o755)


@pytest.mark.parametrize("epic", [None, "e"])
def test_the_checks_own_fixes_are_committed_and_checked(shop, repo, epic):
    shop.check("! grep -q ugly co* || { sed -i s,ugly,neat, co*; exit 1; }")
    [done] = shop.land(shop.start("a", {"code": "ugly"}, epic=epic))

    branch = "epic/e" if epic else "bead/a"
    assert (repo.git("show", f"{branch}:code"), done.attempts) == ("neat", 0)
    assert done.verified_commit == repo.git("rev-parse", branch)
    assert shop.flags(done) == ""


def test_a_file_that_every_check_rewrites_is_flagged_and_not_chased(shop):
    shop.check("echo more >> log")
    [done] = shop.land(shop.start("a", {"log": ""}, epic=None))
    assert done.accepted and "every check rewrites log" in shop.flags(done)


def test_the_check_sees_the_commit_the_included_files_and_the_setup_and_no_more(shop, repo):
    repo.commit({".gitignore": "*.local\n", ".worktreeinclude": "env.local\n", "wanted": "one"})
    repo.write({"env.local": "KEY=made-up"})
    shop.check("ls -A; touch by-product.local", setup="cp wanted $(cat wanted).local")

    def seen(bead, files):
        session = shop.start(bead, files, epic=None)
        (session.worktree / "agents.local").touch()
        shop.hand_in(session)
        [check] = (it for it in evidence.evidence_of(session) if it["kind"] == "test_result")
        return {name for name in check["detail"].split() if name.endswith(".local")}

    assert seen("a", {"a": ""}) == seen("b", {"b": ""}) == {"env.local", "one.local"}
    assert seen("c", {"wanted": "two"}) == {"env.local", "two.local"}


@pytest.mark.parametrize("built", ["dist", "node_modules/generated"])
def test_what_the_setup_builds_from_the_source_is_built_for_each_commit(shop, repo, built):
    repo.commit({".gitignore": "dist\nnode_modules\n", "code": "sound"})
    install = "mkdir -p node_modules; touch node_modules/.package-lock.json; sleep 0.05"
    shop.check(f"grep -q sound {built}/co*", setup=f"{install}; mkdir {built}; cp co* {built}")
    assert shop.hand_in(shop.start("a", {"notes": ""}, epic=None)).passed
    assert not shop.hand_in(shop.start("b", {"code": "broken"}, epic=None)).passed
    assert shop.hand_in(shop.start("c", {"code": "sound again"}, epic=None)).passed


def test_installed_packages_are_kept_between_checks_unless_one_is_a_copy_of_the_source(shop, repo):
    repo.commit({".gitignore": ".venv\n"})
    info = ".venv/lib/python/site-packages/app.dist-info"

    def installs(editable):
        origin = json.dumps({"dir_info": {"editable": editable}})
        setup = f"mkdir -p {info}; echo '{origin}' > {info}/direct_url.json; mktemp -u > .venv/id"
        shop.check("cat .venv/id", setup=f"{setup}; touch .venv/pyvenv.cfg {info}/RECORD")
        sessions = [shop.start(f"{name}-{editable}", {name: ""}, epic=None) for name in "ab"]
        assert all(shop.hand_in(each).passed for each in sessions)
        items = (item for each in sessions for item in evidence.evidence_of(each))
        return len({item["detail"] for item in items if item["kind"] == "test_result"})

    assert (installs(True), installs(False)) == (1, 2)


def test_a_commit_made_during_the_check_is_not_accepted_and_an_end_stops_the_check(
    shop, repo, tmp_path
):
    shop.check(f"touch {tmp_path}/began; until rm {tmp_path}/go; do sleep 0.05; done")
    session = shop.start("a", {"a": ""}, epic=None)
    with ThreadPoolExecutor(1) as pool:
        verdict = pool.submit(shop.hand_in, session)
        wait_for((tmp_path / "began").exists)
        Repo(session.worktree).commit({"late": ""})
        (tmp_path / "go").touch()
        assert verdict.result().result == "void"

        (tmp_path / "began").unlink()
        verdict = pool.submit(shop.hand_in, session)
        wait_for((tmp_path / "began").exists)
        end_session(session, "enough")
        assert verdict.result(30).result == "void"
    assert not reload(session).accepted


def test_the_evidence_says_when_the_branch_has_left_the_verified_commit(shop):
    [done] = shop.land(shop.start("a", {"a": ""}, epic=None))
    late = Repo(done.worktree).commit({"late": ""})
    assert f"bead/a is at {late[:7]}, which is not verified" in shop.flags(done)


def test_a_kept_agents_later_commits_are_checked(shop, repo):
    shop.check("test ! -e bad")
    [done] = shop.land(shop.start("a", {"a": ""}, epic=None))
    good = Repo(done.worktree).commit({"good": ""})
    check_later_commits(done, session_settings(done))
    assert (reload(done).verified_commit, shop.flags(done)) == (good, "")

    bad = Repo(done.worktree).commit({"bad": ""})
    check_later_commits(reload(done), session_settings(done))
    assert reload(done).verified_commit == good and "not verified" in shop.flags(done)
    assert f"failed with status 1 on {bad[:7]}" in evidence.summary_of(reload(done))


def test_a_flaky_check_costs_nothing_and_is_flagged(shop, tmp_path):
    shop.check(f"! mkdir {tmp_path}/failed-once")
    [done] = shop.land(shop.start("a", {"a": ""}, epic=None))
    assert done.accepted and not done.attempts and "flaky" in shop.flags(done)


@pytest.mark.parametrize("lose", ["unlink", "empty"])
def test_the_check_cannot_vanish(shop, repo, lose):
    shop.check("false")
    session = shop.start("a", {"a": ""}, epic=None)
    settings = repo.path / ".gemba/config.toml"
    settings.unlink() if lose == "unlink" else settings.write_text("")
    assert shop.hand_in(session).result == "failed"


@pytest.mark.parametrize("added", [False, True])
def test_a_nested_repository_goes_back_to_the_agent(shop, added):
    session = shop.start("a", epic=None)
    Repo.create(session.worktree / "site")
    if added:
        Repo(session.worktree).git("add", "site")
        Repo(session.worktree).git("commit", "-m", "Add the site")
    verdict = shop.hand_in(session)
    assert verdict.result == "failed" and "repositories of their own" in verdict.feedback


@pytest.fixture
def tiles(repo, tmp_path):
    add_submodule(repo, Repo.create(tmp_path / "tiles"), "tiles")
    return Repo(repo.path / "tiles")


def test_an_edit_in_a_submodule_is_committed_and_reaches_the_project(shop, repo, tiles):
    session = shop.start("a", {"a": ""}, epic=None)
    Repo(session.worktree / "tiles").git("mv", "README.md", "NOTES.md")
    (session.worktree / "tiles/colour").write_text("blue")
    assert shop.hand_in(session).passed
    pointer = repo.git("rev-parse", "bead/a:tiles")
    assert tiles.git("ls-tree", "--name-only", pointer).split() == ["NOTES.md", "colour"]
    assert tiles.git("rev-parse", "HEAD") != pointer


def test_a_bead_that_merged_a_siblings_submodule_commit_does_not_undo_it(shop, repo, tiles):
    session = shop.start("a", {"a": ""}, epic=None)
    theirs = tiles.commit({"colour": "blue"})
    repo.git("commit", "-qm", "Take blue", "tiles")
    Repo(session.worktree).git("merge", "-q", "--no-edit", "main")
    (session.worktree / "left").write_text("over")
    assert shop.hand_in(session).passed
    assert repo.git("rev-parse", "bead/a:tiles") == theirs


def test_gemba_commits_nothing_that_a_hook_refuses(shop, repo):
    hook(repo, "pre-commit", "! git diff --cached | grep TOKEN")
    session = shop.start("a", epic=None)
    (session.worktree / "deploy").write_text("TOKEN=made-up")
    first, second = shop.hand_in(session), shop.hand_in(session)
    assert (first.result, second.result) == ("returned", "failed")
    assert "+TOKEN=made-up" in first.feedback and shop.files("bead/a") == set()


def test_a_merge_that_a_hook_refuses_does_not_land(shop, repo):
    hook(repo, "pre-merge-commit", "! git diff --cached --name-only | grep forbidden")
    bad, good = shop.land(shop.start("a", {"forbidden": ""}), shop.start("b", {"b": ""}))
    assert "pre-merge-commit hook refused" in bad.follow_up and shop.files() == {"b"}
    assert good.accepted


def test_a_huge_leftover_is_left_where_it_is(shop):
    session = shop.start("a", epic=None)
    (session.worktree / "a").touch()
    with (session.worktree / "core").open("wb") as dump:
        dump.truncate(60_000_000)
    assert shop.hand_in(session).passed and shop.files("bead/a") == {"a"}
    assert (session.worktree / "core").exists() and "over 50 MB: core" in shop.flags(session)


def test_leftovers_can_be_discarded(shop, repo):
    session = shop.start("a", {"a": "kept"}, epic=None)
    Repo(session.worktree).write({"a": "edited", "scratch/notes": ""})
    escalations.escalate(session, "bead_done_with_dirty_worktree", "It left files.")
    respond(repo.project, escalations.open_escalations(repo.project)[0].id, "deny")
    assert shop.hand_in(session).passed
    assert repo.git("show", "bead/a:a") == "kept" and shop.files("bead/a") == {"a"}
    assert Repo(session.worktree).git("status", "--short") == ""


def test_an_included_file_is_in_no_commit_that_lands_under_any_name(shop, repo):
    repo.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n", "sample": "KEY="})
    repo.write({".env": "KEY=made-up"})
    session = shop.start("a")
    side = Repo(session.worktree)
    side.commit({".gitignore": "", ".env": "KEY=made-up and edited", "a": ""}, "First")
    side.commit({"sample": "KEY=made-up", "b": ""}, "Second")
    [done] = shop.land(session)

    assert done.accepted and "made-up" not in repo.git("log", "-p", "-m", "epic/e")
    assert repo.git("log", "--format=%s", "main..bead/a").split() == ["Second", "First"]
    assert repo.git("show", "epic/e:sample") == "KEY=" and {"a", "b"} < shop.files()
    assert ".env, sample" in shop.flags(done) and (session.worktree / ".env").exists()


def test_every_commit_is_signed_and_a_missing_key_holds_the_work(shop, repo, tmp_path):
    tools.require("ssh-keygen")
    session = shop.start("a", {"a": ""})
    (session.worktree / "left").touch()
    key = str(tmp_path / "key")
    for name, value in {"gpg.format": "ssh", "user.signingkey": key, "commit.gpgsign": "1"}.items():
        repo.git("config", name, value)
    [held] = shop.land(session)
    assert (shop.questions(), held.attempts) == (["cannot_sign"], 0)

    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    respond(repo.project, escalations.open_escalations(repo.project)[0].id, "approve")
    shop.land(session)
    commits = repo.git("rev-list", "main..epic/e").split()
    assert len(commits) == 3
    assert all("\ngpgsig" in repo.git("cat-file", "commit", each) for each in commits)


def test_an_agent_that_renames_its_branch_still_hands_in_its_work(shop):
    session = shop.start("a", {"a": ""})
    Repo(session.worktree).git("branch", "-m", "feature/a")
    assert shop.land(session)[0].accepted and shop.files() == {"a"}


def test_a_check_that_cannot_start_holds_the_epic_with_one_escalation(shop, repo):
    shop.check("no-such-runner --all")
    first, *_ = sessions = shop.land(*(shop.start(bead, {bead: ""}) for bead in "abc"))
    assert shop.questions() == ["check_cannot_start"]
    assert [each.attempts for each in sessions] == [0, 0, 0]

    shop.check("true")
    respond(repo.project, escalations.open_escalations(repo.project)[0].id, "approve")
    facts = lifecycle.Facts(now=0)
    assert lifecycle.next_action(force(first, exit_status=0), facts) is lifecycle.Action.CHECK
    shop.land(*sessions)
    assert shop.files() == {"a", "b", "c"}


def test_a_check_may_fail_on_the_base_and_a_bead_that_breaks_its_start_is_blamed(shop, repo):
    repo.commit({"check.sh": "test -e mended"})
    shop.check("test -e check.sh || exit 127; sh check.sh")
    breaker = shop.start("a", {"a": ""})
    Repo(breaker.worktree).git("rm", "check.sh")
    breaker, mender = shop.land(breaker, shop.start("b", {"mended": ""}))
    assert (breaker.attempts, mender.accepted, shop.questions()) == (1, True, [])
