import os
import shutil
import sys
import time
from dataclasses import replace

import pytest

from gemba_tasks.backends import environment
from gemba_tasks.checkpoints.capture import checkpoint_project
from gemba_tasks.doctor import agents, machine, project_checks
from gemba_tasks.doctor.examination import _agent_checks
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import find_session
from tests.support import agent_homes
from tests.support.model_server import ModelServer
from tests.support.repo import Repo
from tests.support.sessions import force


@pytest.fixture
def own_home(repo, tmp_path, monkeypatch):
    """A `GEMBA_HOME` whose service is not running."""
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


def only(tmp_path, *programs):
    """A PATH with these programs and no others."""
    (tmp_path / "bin").mkdir()
    for program in programs:
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    return {"PATH": str(tmp_path / "bin")}


def trouble(report):
    found = [each for each in report["checks"] if each["state"] in ("problem", "warning")]
    assert all(each["fix"] for each in found)
    return {(each["check"], each["subject"]): each for each in found}


def test_a_sound_project_passes_without_starting_the_service(repo, own_home):
    repo.add_agent("writer", "true")
    repo.add_bead("app-1")
    repo.configure('[checkpoints]\nnightly = "off"')
    repo.git("add", "-A")
    repo.git("commit", "-q", "-m", "Set up")
    report = repo.gemba("doctor")
    assert (report["ok"], trouble(report)) == (True, {})
    states = {each["check"]: each["state"] for each in report["checks"]}
    assert (states["mcp"], states["service"], states["checkpoints"]) == ("ok", "none", "ok")
    assert not (own_home / "service/service.log").exists()


def test_outside_a_repository_it_names_what_the_machine_lacks(own_home, tmp_path):
    text = Repo(tmp_path).run("doctor", status=1, env=only(tmp_path, "sh")).stdout
    for words in ("git is not on PATH", "apt-get install tmux", "npm install -g", "gemba -C PATH"):
        assert words in text


def test_one_fault_hides_no_other(repo, own_home, tmp_path):
    repo.add_agent("ghost", binary="no-such-agent")
    repo.add_agent("boxed", "true", toml='[agent.container]\nimage = "none"')
    repo.configure("[verify]\ncomand = 'x'")
    repo.write({".beads/issues.jsonl": "{broken\n"})
    engine = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    found = trouble(repo.gemba("doctor", status=1, env=only(tmp_path, "git", "sh") | engine))
    assert "no-such-agent" in found["agent", "ghost"]["detail"]
    assert "no Docker engine answers" in found["docker", "boxed"]["detail"]
    assert "did you mean command" in found["settings", None]["detail"]
    assert {("tmux", None), ("beads", None), ("checkout", None)} <= set(found)


def test_the_agent_that_the_settings_name_must_be_installed(repo, tmp_path, monkeypatch):
    repo.configure('[dispatch]\nagent = "Codex"')
    monkeypatch.setenv("PATH", only(tmp_path, "git", "tmux")["PATH"])
    states = {it.subject: it.state for _, check in _agent_checks(repo.project) for it in check()}
    assert (states["codex"], states["opencode"]) == ("problem", "none")


def test_a_broken_registry_is_a_finding(repo):
    repo.write({".gemba/agents.toml": "[[agent]]\nname = 'x'\n"})
    [(_, check)] = _agent_checks(repo.project)
    assert "binary: missing" in check()[0].detail


def test_stale_and_dirty_worktrees(repo, tmp_path):
    places = {name: Repo(tmp_path / f"bead-{name}") for name in ("dirty", "stale", "gone", "fine")}
    for name, place in places.items():
        repo.git("worktree", "add", "-q", "-b", f"bead/{name}", str(place.path))
    places["dirty"].write({"half.txt": ""})
    places["stale"].commit({"own.txt": ""})
    repo.commit({"later.txt": ""})
    shutil.rmtree(places["gone"].path)
    found = {each.subject: each for each in project_checks.check_worktrees(repo.project)}
    assert set(found) == {"dirty", "stale", "gone"}
    assert "is dirty" in found["dirty"].detail and "--reuse" in found["dirty"].fix
    assert "is stale" in found["stale"].detail and "prune" in found["gone"].fix


def test_a_nightly_checkpoint_that_has_not_run(repo, own_home):
    def finding():
        [found] = project_checks.check_nightly(repo.project)
        return found

    assert finding().state == "warning"
    os.utime(repo.project.state / "root", (time.time() - 3 * 86400,) * 2)
    assert finding().state == "problem" and "gemba serve" in finding().fix
    checkpoint_project(repo.project, trigger="nightly")
    assert finding().state == "warning"


def test_a_damaged_checkpoint_store(repo, own_home):
    checkpoint_project(repo.project, trigger="manual")
    for folder in list(repo.project.state.rglob("objects/")):
        shutil.rmtree(folder)
        folder.mkdir()
    [found] = project_checks.check_checkpoints(repo.project)
    assert found.state == "problem" and found.fix


def test_an_mcp_server_that_does_not_start():
    [found] = agents.check_mcp([sys.executable, "-c", "raise SystemExit(1)"])
    assert found.state == "problem" and "gemba-state" in found.fix


@pytest.mark.slow
def test_a_live_session_with_a_degraded_bridge_and_no_mcp_server(repo, service):
    repo.add_agent("sleeper", "sleep 600")
    repo.add_bead("app-1")
    repo.gemba("dispatch", "app-1")
    assert [each.state for each in project_checks.check_sessions(repo.project)] == ["ok"]
    assert [each.state for each in machine.check_service()] == ["ok"]
    session = find_session(repo.project, "app-1")
    traits = replace(session.traits, mcp=True)
    force(session, degraded="its hooks have gone silent", traits=traits)
    environment.mcp_command(session).unlink()
    found = {each.check: each for each in project_checks.check_sessions(repo.project)}
    assert "gemba recycle app-1" in found["bridge"].fix
    assert found["mcp"].state == "problem"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "binary", "key", "without"),
    [
        ("claude", "claude", "ANTHROPIC_AUTH_TOKEN", "problem"),
        ("codex", "gemba-codex-driver", "SCRIPTED_MODEL_KEY", "problem"),
        ("opencode", "opencode", "ANTHROPIC_API_KEY", "unknown"),
    ],
)
def test_each_real_cli_is_asked_about_its_login(tmp_path, monkeypatch, name, binary, key, without):
    def login():
        found = agents.check_agent(Profile(name, binary, name), wanted=True)
        return next(each for each in found if each.check == "login")

    with ModelServer() as model:
        variables = getattr(agent_homes, f"{name}_env")(tmp_path / "home", model)
        for variable, value in (variables | {key: agent_homes.KEY}).items():
            monkeypatch.setenv(variable, value)
        assert login().state == "ok"
        monkeypatch.delenv(key)
        missing = login()
        assert missing.state == without and missing.fix
        if name == "codex":
            config = tmp_path / "home/.codex/config.toml"
            config.write_text(config.read_text() + "requires_openai_auth = true\n")
            assert "codex login" in login().fix
        assert not model.requests


def test_a_claim_in_a_tracked_file_does_not_make_the_checkout_dirty(repo):
    repo.commit({".beads/issues.jsonl": '{"id": "app-1"}\n'})
    repo.add_bead("app-2")
    assert [each.state for each in project_checks.check_checkout(repo.project)] == ["ok"]
    repo.write({"README.md": "Changed"})
    assert "1 modified" in next(project_checks.check_checkout(repo.project)).detail
