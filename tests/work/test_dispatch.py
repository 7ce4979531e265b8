"""One bead through the real service, tmux and git, with shell scripts for agents."""

import json
from pathlib import Path

import pytest

from tests.support.repo import Repo
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
WRITES = 'echo "$GEMBA_BEAD_ID" > work.txt'


def assert_untouched(repo, bead):
    assert repo.bead(bead)["status"] == "open"
    assert repo.git("branch", "--list", "bead/*") == ""
    assert not Path(f"{repo.path}.worktrees").exists()
    assert repo.gemba("status", "--all")["sessions"] == []


def test_a_bead_becomes_a_commit_and_a_completed_run(service, tmp_path):
    repo = Repo.create(tmp_path / "my app é#%", branch="develop")
    repo.add_bead("app-7.2", "Write it; $(touch pwned) `id` --force")
    repo.add_agent("writer", WRITES)
    repo.write({"mine.txt": "uncommitted"})

    session = repo.gemba("dispatch", "app-7.2", "--wait")

    assert (session["state"], session["fidelity"]) == ("completed", "Invoked")
    assert session["worktree"] == f"{repo.path}.worktrees/bead-app-7.2"
    assert repo.git("diff", "--name-only", "develop", "bead/app-7.2") == "work.txt"
    assert repo.git("branch", "--show-current") == "develop"
    assert not list(tmp_path.rglob("pwned"))
    bead = repo.bead("app-7.2")
    assert bead["status"] == "closed" and "1 file changed" in bead["comments"][-1]["text"]
    run = service.await_state(session["flow_run_id"], "COMPLETED")
    assert run["name"].startswith("dispatch app-7.2: Write it;")
    assert {"bead:app-7.2", "agent:writer", "fidelity:Invoked"} <= set(run["tags"])
    steps = {"claim the bead", "prepare the worktree", "launch the agent", "settle the bead"}
    wait_for(lambda: steps <= {task["name"] for task in service.tasks(run["id"])})
    assert {key.split("-")[0] for key in service.artifacts(run["id"])} >= {"session", "evidence"}
    wait_for(lambda: service.events("gemba.bead.closed", repo.path))


def test_the_agent_gets_the_callers_environment_and_prefect_does_not(service, repo):
    repo.add_bead("app-1")
    repo.add_agent("writer", "env > env.txt", toml='env = { FROM_PROFILE = "yes" }')
    variables = {"MY_KEY": "it's $ecret\nline", "PREFECT_API_AUTH_STRING": "a:b", "GIT_DIR": "/no"}

    session = repo.gemba("dispatch", "app-1", "--wait", env=variables)

    seen = repo.git("show", "bead/app-1:env.txt")
    assert "MY_KEY=it's $ecret\nline" in seen and "FROM_PROFILE=yes" in seen
    assert "PREFECT_API" not in seen and "GIT_DIR" not in seen
    assert "$ecret" not in json.dumps(service.await_state(session["flow_run_id"], "COMPLETED"))
    stored = [path for path in service.home.rglob("*.json") if "$ecret" in path.read_text()]
    assert stored == []


@pytest.mark.parametrize(
    "profile",
    [
        {"script": 'cp "$GEMBA_PROMPT_FILE" got'},
        {"binary": "sh", "args": ["-c", 'printf %s "$1" > got', "-", "{{prompt}}"]},
        {
            "script": "sed '/Gemba closes it.$/q' > got",
            "preamble": "first_message",
        },
    ],
    ids=["file", "argument", "typed"],
)
def test_a_100_kb_prompt_arrives_whole(service, repo, profile):
    description = "".join(f"{n} é'\"$`\\ " for n in range(8000)).strip()
    repo.add_bead("app-1", description=description)
    repo.add_agent("reader", **profile)

    repo.gemba("dispatch", "app-1", "--wait")

    assert len(description.encode()) > 100_000
    assert description in repo.git("show", "bead/app-1:got")


def test_ten_dispatches_of_one_bead_start_one_agent(service, repo, tmp_path):
    repo.add_bead("app-1")
    repo.add_agent("counter", f"echo $$ >> {tmp_path}/starts; sleep 600")

    racers = [repo.start("--json", "dispatch", "app-1") for _ in range(10)]
    answers = [json.loads(racer.communicate()[0]) for racer in racers]

    assert sorted(racer.returncode for racer in racers) == [0] + [3] * 9
    (winner,) = (answer for answer in answers if "id" in answer)
    assert all(winner["id"] in each["error"]["message"] for each in answers if each != winner)
    assert len(wait_for(lambda: list(tmp_path.glob("starts")))[0].read_text().split()) <= 1


def test_refusals_name_the_cause_and_leave_nothing_behind(service, repo, tmp_path):
    repo.add_bead("app-1")
    repo.add_bead("app-2", after=["app-1"])
    repo.add_bead("app-3", status="closed")
    repo.add_bead("app-4", status="in_progress", assignee="someone")
    repo.add_agent("writer", WRITES)
    repo.add_agent("absent", binary="no-such-program")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(Path(repo.git("--exec-path")) / "git")

    assert "app-1" in repo.refused("dispatch", "app-2")["message"]
    assert "closed" in repo.refused("dispatch", "app-3")["message"]
    assert "someone" in repo.refused("dispatch", "app-4")["message"]
    assert repo.refused("dispatch", "app-99")["code"] == "unknown_bead"
    assert repo.refused("dispatch", "app-1", "--agent", "nobody")["code"] == "unknown_agent"
    assert repo.refused("dispatch", "app-1", "--base=--all")["code"] == "unknown_base"
    assert "no-such-program" in repo.refused("dispatch", "app-1", "--agent", "absent")["message"]
    no_tmux = repo.refused("dispatch", "app-1", "-a", "writer", env={"PATH": str(tmp_path / "bin")})
    assert no_tmux["code"] == "tmux_missing" and "apt-get" in no_tmux["fix"]
    capped = repo.refused("dispatch", "app-1", env={"GEMBA_BUDGET__BEAD__TOKENS": "10"})
    assert capped["code"] == "tokens_not_reported"
    repo.configure("[verify\n")
    assert "line 1" in repo.refused("dispatch", "app-1")["message"]
    assert_untouched(repo, "app-1")


def test_an_id_that_is_no_safe_path_or_ref_is_still_only_data(service, repo):
    repo.add_bead("../--x; $(id)")
    repo.add_agent("writer", WRITES)

    session = repo.gemba("dispatch", "--wait", "--", "../--x; $(id)")

    assert Path(session["worktree"]).parent == Path(f"{repo.path}.worktrees")
    assert repo.git("show", f"{session['branch']}:work.txt") == "../--x; $(id)"


def test_a_failed_agent_gives_the_bead_back_and_its_worktree_is_not_silently_reused(service, repo):
    repo.add_bead("app-1")
    repo.add_agent("crasher", "echo half > half.txt; echo last words; exit 7")
    repo.add_agent("writer", WRITES)

    session = repo.gemba("dispatch", "app-1", "--wait", status=1)

    assert (session["state"], session["exit_status"]) == ("failed", 7)
    assert "last words" in repo.gemba("peek", "app-1")["text"]
    assert "last words" in Path(session["transcript"]).read_text()
    assert repo.bead("app-1")["status"] == "open"
    assert "--reuse" in service.await_state(session["flow_run_id"], "FAILED")["state"]["message"]
    assert "uncommitted" in repo.gemba("clean")["kept"][0]["reason"]
    assert repo.refused("dispatch", "app-1", "--agent", "writer")["code"] == "dirty_worktree"
    repo.gemba("dispatch", "app-1", "--agent", "writer", "--reuse", "--wait")
    assert repo.git("diff", "--name-only", "main", "bead/app-1").split() == ["half.txt", "work.txt"]


def test_a_stale_branch_is_refused_and_an_empty_one_moves_up(service, repo):
    repo.add_bead("app-1")
    repo.add_bead("app-2")
    repo.add_agent("writer", WRITES)
    repo.git("branch", "bead/app-2")
    repo.git("switch", "-qc", "bead/app-1")
    repo.commit({"old.txt": "old"})
    assert repo.refused("dispatch", "app-1")["code"] == "branch_checked_out"
    repo.git("switch", "-q", "main")
    newer = repo.commit({"new.txt": "new"})

    assert repo.refused("dispatch", "app-1")["code"] == "stale_worktree"
    assert "stale" in repo.run("dispatch", "app-2", "--wait").stderr
    assert repo.git("rev-parse", "bead/app-2^") == newer


def test_included_files_and_setup_reach_the_agent_but_not_its_commit(service, repo):
    repo.write({".worktreeinclude": ".env\r\n", ".env": "KEY=1"})
    repo.configure('[worktrees]\nsetup = "echo ran >> setup.log"')
    repo.add_bead("app-1")
    repo.add_agent("writer", "cat .env setup.log > saw.txt")

    session = repo.gemba("dispatch", "app-1", "--wait")

    assert repo.git("show", "bead/app-1:saw.txt") == "KEY=1ran"
    assert repo.git("diff", "--name-only", "main", "bead/app-1") == "saw.txt"
    assert repo.gemba("clean")["removed"] == [session["worktree"]]
    assert repo.git("show", "bead/app-1:saw.txt")


def test_a_failed_setup_starts_no_agent(service, repo):
    repo.configure('[worktrees]\nsetup = "echo no network; exit 2"')
    repo.add_bead("app-1")
    repo.add_agent("writer", WRITES)

    error = repo.refused("dispatch", "app-1", status=1)

    assert error["code"] == "setup_failed" and "no network" in error["message"]
    assert repo.bead("app-1")["status"] == "open"


def test_clean_keeps_whatever_exists_nowhere_else(service, repo):
    repo.commit({".gitignore": "data/\n__pycache__/\n"})
    repo.add_bead("app-1")
    repo.add_agent("writer", f"{WRITES}; mkdir data __pycache__; touch data/big __pycache__/x")
    worktree = Repo(Path(repo.gemba("dispatch", "app-1", "--wait")["worktree"]))

    assert "data/big" in repo.gemba("clean")["kept"][0]["reason"]
    worktree.git("switch", "-q", "--detach")
    worktree.commit({"loose.txt": "on no branch"})
    assert "no branch" in repo.gemba("clean", "--discard-ignored")["kept"][0]["reason"]
    worktree.git("branch", "saved")
    assert repo.gemba("clean", "--discard-ignored")["removed"] == [str(worktree.path)]


def test_max_parallel_holds_the_next_bead_until_a_slot_is_free(service, repo):
    repo.add_bead("app-1")
    repo.add_bead("app-2")
    repo.add_agent("only-one", "sleep 600", max_parallel=1)
    repo.gemba("dispatch", "app-1")

    second = repo.start("dispatch", "app-2")
    wait_for(lambda: "waiting for a slot" in repo.run("status").stdout)
    repo.gemba("end", "app-1")

    second.communicate(timeout=90)
    assert repo.gemba("show", "app-2")["state"] == "working"
