"""Merging into a branch of the user's."""

import shlex
import subprocess

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.ledger import epics
from gemba_tasks.work import merge
from tests.checkpoints.helpers import restore
from tests.support import tools
from tests.support.repo import Repo

LINES = "".join(f"{number}\n" for number in range(30))


@pytest.fixture
def finish(shop, repo):
    """Finish the lone bead `a` with these files."""
    repo.commit({"long": LINES, ".gitignore": "ignored*\n.gemba/\n"})

    def finished(files, then=lambda agent: None):
        session = shop.start("a", files, epic=None)
        then(Repo(session.worktree))
        assert shop.hand_in(session).passed
        return Repo(shop.close(session).worktree)

    return finished


def checked(repo, bead="a", into=None):
    plan = merge.plan_merge(repo.project, bead, into)
    return plan, merge.check_merge(plan)


def merged(repo, bead="a", into=None):
    plan, verdict = checked(repo, bead, into)
    assert verdict.passed and merge.carry_out(plan, verdict.commit), verdict.cause
    return merge.outcome_of(plan)


def state(repo):
    """All that a user would miss: the branches, what is staged, and every file."""
    files = (each for each in repo.path.rglob("*") if each.is_file() and ".git" not in each.parts)
    refs = repo.git("for-each-ref", "refs/heads")
    return refs, repo.git("ls-files", "--stage"), {each: each.read_bytes() for each in files}


def refused(repo, bead="a", into=None):
    before = state(repo)
    with pytest.raises(Refused) as refusal:
        merged(repo, bead, into)
    assert state(repo) == before
    return refusal.value


def undo(repo, outcome):
    words = shlex.split(outcome["undo"])
    where = repo.path / words[2] if words[1] == "-C" else None
    options = {"head": "--head" in words, "whole_project": "--project" in words}
    restore(repo, words[words.index("rollback") + 1], worktree=where, **options)


def edited(*numbers):
    return "".join(f"{n}{'!' * (n in numbers)}\n" for n in range(30))


def test_uncommitted_work_is_kept_even_in_a_merged_file_and_undo_restores_all(finish, repo):
    finish({"long": edited(0), "new/file": "new\n"})
    main = repo.commit({"later": ""})
    repo.write({"long": edited(10), "staged": "1\n", "intended": "i\n"})
    repo.git("add", "long", "staged")
    repo.git("add", "-N", "intended")
    repo.write({"long": edited(10, 20), "staged": "2\n", "new/mine": "", "ignored": "secret"})
    before, status = state(repo), repo.git("status", "--porcelain", "-uall")

    outcome = merged(repo)
    assert repo.git("log", "-1", "--format=%H %P").split()[:2] == [outcome["commit"], main]
    assert repo.git("status", "--porcelain", "-uall") == status
    versions = [repo.git("show", f"{where}:long") + "\n" for where in ("main", "")]
    versions.append((repo.path / "long").read_text())
    assert versions == [edited(0), edited(0, 10), edited(0, 10, 20)]

    again = merge.plan_merge(repo.project, "a")
    assert merge.outcome_of(again) == outcome | {"already": True, "notes": []}
    undo(repo, outcome)
    assert state(repo) == before
    assert merged(repo)["undo_checkpoint"] != outcome["undo_checkpoint"]


@pytest.mark.parametrize(
    "mine", ["long", "new/file", "new", "other/inside", "ignored-too", "ignored-folder/inside"]
)
def test_uncommitted_work_that_conflicts_is_refused_before_the_check(finish, shop, repo, mine):
    def add_ignored(agent):
        agent.write({"ignored-too": "theirs", "ignored-folder": "theirs"})
        agent.git("add", "--force", ".")
        agent.git("commit", "-m", "Ignored")

    finish({"long": edited(0), "new/file": "theirs", "other": "theirs"}, add_ignored)
    shop.check("false")
    repo.write({mine: "mine\n"})
    refusal = refused(repo)
    assert refusal.code == "changes_in_the_way"
    assert refusal.message.endswith((f": {mine}", f": {mine.partition('/')[0]}"))


def test_the_beads_stay_as_gemba_left_them(finish, repo):
    repo.git("add", ".beads")
    repo.git("commit", "-m", "Beads")
    finish({"a": "", ".beads/issues.jsonl": '{"id": "stale", "title": "Stale"}\n'})
    beads = open_store(repo.project).snapshot()
    merged(repo)
    assert open_store(repo.project).snapshot() == beads
    assert repo.git("status", "--porcelain") == "M .beads/issues.jsonl"


def test_a_conflict_a_failure_and_a_hook_are_for_an_agent(finish, shop, repo):
    finish({"a": "", "long": edited(0)})
    repo.commit({"b": ""})
    shop.check("! ls a b")
    assert "failed with status 1" in checked(repo)[1].feedback

    hook = repo.path / ".git/hooks/pre-merge-commit"
    hook.write_text("#!/bin/sh\necho no merges today; exit 1\n")
    hook.chmod(0o755)
    assert "no merges today" in checked(repo)[1].feedback

    repo.commit({"long": "other\n"})
    assert "conflicts with main in: long" in checked(repo)[1].feedback


def test_a_check_that_cannot_start_is_nobodys_to_fix(finish, shop, repo):
    finish({"a": ""})
    shop.check("no-such-runner")
    assert refused(repo).code == "check_cannot_start"


def test_a_target_that_moves_during_the_check_is_left_alone(finish, repo):
    finish({"a": ""})
    plan, verdict = checked(repo)
    repo.commit({"b": ""})
    before = state(repo)
    assert not merge.carry_out(plan, verdict.commit) and state(repo) == before


@pytest.mark.parametrize("checked_out", [True, False])
def test_a_target_in_another_worktree_or_in_none(finish, repo, tmp_path, checked_out):
    finish({"a": ""})
    repo.git("branch", "release")
    other = Repo(tmp_path / "release")
    if checked_out:
        repo.git("worktree", "add", str(other.path), "release")
    before = state(repo)
    outcome = merged(repo, into="release")
    assert repo.git("rev-parse", "release") == outcome["commit"]
    assert state(repo)[1:] == before[1:] and (other.path / "a").exists() == checked_out
    undo(repo, outcome)
    assert state(repo) == before and not (other.path / "a").exists()


def test_a_merge_that_is_cut_short_is_finished_with_the_first_way_back(finish, shop, repo):
    finish({"long": edited(0)})
    repo.write({"long": edited(20)})
    (lock := repo.path / ".git/refs/heads/main.lock").touch()
    before = state(repo)
    with pytest.raises(GembaError, match="merge again to finish"):
        merged(repo)
    lock.unlink()
    outcome = merged(repo)
    assert (repo.path / "long").read_text() == edited(0, 20)
    assert repo.git("status", "--porcelain", "-uno") == "M long"
    undo(repo, outcome)
    assert state(repo) == before


def test_published_work_can_be_unmerged_until_the_target_is_pushed(finish, repo, tmp_path):
    finish({"a": ""})
    repo.git("init", "--bare", str(tmp_path / "remote"))
    repo.git("remote", "add", "origin", str(tmp_path / "remote"))
    repo.git("push", "origin", "main", "bead/a")
    undo(repo, merged(repo))
    outcome = merged(repo)
    repo.git("push", "origin", "main")
    with pytest.raises(Refused, match="pushed commit"):
        undo(repo, outcome)


def test_a_rebase_a_wrong_target_and_unverified_commits_are_refused(finish, shop, repo):
    agent = finish({"a": ""})
    for into in ("nowhere", "bead/a", "main~1", "--force"):
        assert refused(repo, into=into).code == "unknown_target"
    repo.git("rebase", "--exec", "false", "HEAD~1", check=False)
    assert refused(repo).code == "operation_in_progress"
    repo.git("rebase", "--abort")

    shop.check("test ! -e broken")
    agent.commit({"broken": ""})
    assert refused(repo).code == "unverified"


def test_an_epic_is_merged_whole_and_as_the_ledger_has_it(shop, repo):
    beads = open_store(repo.project)
    epics.begin(repo.project, beads.load().get("e"), "run", "", {}, retry_failed=True)
    shop.close(*shop.land(shop.start("a", {"a": ""})))
    repo.add_bead("b", parent="e")
    assert refused(repo, "a").code == "part_of_epic"
    assert "b is not done" in refused(repo, "e").message

    for each in "be":
        beads.close(each, "Done")
    repo.git("branch", "-D", "epic/e")
    merged(repo, "e")
    assert shop.files("main") == {"a"}


def test_work_that_was_squashed_in_is_not_merged_again(finish, repo):
    finish({"a": "a\n"})
    repo.commit({"a": "a\n"}, "Squashed")
    outcome = merge.outcome_of(merge.plan_merge(repo.project, "a"))
    assert (outcome["already"], outcome["undo_checkpoint"]) == (True, None)


def test_the_merge_is_signed(finish, repo, tmp_path):
    tools.require("ssh-keygen")
    finish({"a": ""})
    key = str(tmp_path / "key")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name, value in {"gpg.format": "ssh", "user.signingkey": key, "commit.gpgsign": "1"}.items():
        repo.git("config", name, value)
    assert "\ngpgsig" in repo.git("cat-file", "commit", merged(repo)["commit"])


def test_a_sparse_checkout_stays_sparse(finish, repo):
    repo.commit({"in/old": "", "out/old": ""})
    finish({"in/new": "", "out/new": "", "out/old": "changed"})
    repo.git("sparse-checkout", "set", "in")
    merged(repo)
    assert (repo.path / "in/new").exists() and not (repo.path / "out").exists()
    assert repo.git("status", "--porcelain", "-uno") == ""


def test_a_submodules_files_are_left_to_the_user(finish, repo, tmp_path):
    library = Repo.create(tmp_path / "library")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "lib")
    repo.git("commit", "-m", "Library")

    def move_it(agent):
        Repo(agent.path / "lib").commit({"README.md": "Newer\n"})
        agent.git("commit", "-am", "Move the library")

    finish({"a": ""}, move_it)
    repo.write({"lib/mine": "mine"})
    outcome = merged(repo)
    assert "submodule update" in outcome["notes"][-1]
    repo.git("submodule", "update")
    assert (repo.path / "lib/README.md").read_text() == "Newer\n"
    assert (repo.path / "lib/mine").exists()


@pytest.mark.slow
def test_a_closed_epic_is_run_and_revised_and_then_merged_through_a_conflict(repo, crew, service):
    repo.configure('[verify]\ncommand = "test -s price"')
    repo.add_bead("e", issue_type="epic", status="closed")
    repo.add_bead("a", parent="e")
    crew.instruct("a", 'grep -o "tea 4" "$GEMBA_PROMPT_FILE" > price || echo tea 3 > price')
    repo.gemba("dispatch", "e", "--wait")
    assert repo.gemba("revise", "a", "price:1: make it tea 4", "--wait")["done"] == ["a"]

    main = repo.commit({"price": "milk 2\n"})
    told = """$(grep -o 'git merge [0-9a-f]*' "$GEMBA_PROMPT_FILE")"""
    crew.instruct("e.1", f"{told}; sed -i '/^[<=>]/d' price")
    repo.write({"README.md": "Not committed\n"})
    outcome = repo.gemba("merge", "e")

    assert repo.git("rev-parse", "main", "main^").split() == [outcome["commit"], main]
    assert (repo.path / "price").read_text() == "tea 4\nmilk 2\n"
    assert repo.git("status", "--porcelain", "-uno") == "M README.md"
    assert repo.gemba("merge", "e")["undo_checkpoint"] == outcome["undo_checkpoint"]
    assert repo.bead("e")["status"] == "closed"
