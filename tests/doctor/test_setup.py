import os
import shutil
import subprocess

import pytest

from gemba_tasks.agents.registry import load_profiles
from gemba_tasks.core.settings import load_settings
from tests.support import tools


@pytest.fixture
def path_with(tmp_path):
    def make(*agents):
        folder = tmp_path / "bin"
        folder.mkdir()
        (folder / "git").symlink_to(shutil.which("git"))
        for name in agents:
            (folder / name).symlink_to(shutil.which("true"))
        return {"PATH": str(folder)}

    return make


def test_init_writes_the_installed_agents_and_never_overwrites(repo, path_with):
    repo.write({"package.json": '{"scripts": {"test": "node --test"}}'})
    env = path_with("codex", "opencode", "gemini")
    providers = {"codex": "codex", "opencode": "opencode", "gemini": "acp", "opencode-acp": "acp"}
    assert repo.gemba("init", "--no-trial", env=env)["agents"] == list(providers)
    assert {each.name: each.provider for each in load_profiles(repo.project)} == providers
    assert load_settings(repo.project).verify.command == "CI=true npm test"
    (repo.path / ".gemba/config.toml").write_text("")
    assert repo.gemba("init", env=env)["written"] == []
    assert load_settings(repo.project).verify.command is None


def test_init_tries_the_commands_on_what_is_committed(repo):
    tools.require("make")
    repo.commit({"Makefile": "setup:\n\tcp requirements.in made\ntest:\n\tgrep left made\n"})
    repo.write({"requirements.in": "left"})

    told = repo.run("init", status=1).stdout
    assert "The setup exited with 2" in told and "No such file" in told
    assert "git add .gemba/config.toml requirements.in && git commit" in told

    repo.commit({"requirements.in": "right"})
    assert "No bead closes until the check passes" in repo.run("init").stdout

    repo.commit({"requirements.in": "left"})
    trial = repo.gemba("init")["trial"]
    assert [(each["name"], each["status"]) for each in trial["attempts"]] == [
        ("setup", 0),
        ("check", 0),
    ]
    assert trial["unignored"] == ["made"]
    assert not (repo.path / "made").exists()
    assert len(repo.git("worktree", "list").splitlines()) == 1


def test_init_fails_if_the_check_cannot_start_and_says_if_there_is_none(repo):
    assert "Nothing will be checked" in repo.run("init").stdout
    repo.write({".gemba/config.toml": '[verify]\ncommand = "no-such-runner"'})
    assert "The check exited with 127" in repo.run("init", status=1).stdout


def test_init_with_no_agent_says_how_to_get_one(repo, path_with):
    assert "npm install -g" in repo.run("init", env=path_with()).stdout
    assert not (repo.path / ".gemba/agents.toml").exists()


def test_bash_completes_commands_and_their_options(repo):
    script = repo.run("completion", "bash").stdout

    def completions(*words):
        asking = f"""
            COMP_WORDS=({" ".join(words)}); COMP_CWORD={len(words) - 1}
            COMP_LINE="{" ".join(words)}"; COMP_POINT=${{#COMP_LINE}}
            $(complete -p gemba | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${{COMPREPLY[@]}}"
        """
        shell = [tools.require("bash"), "-s"]
        done = subprocess.run(shell, input=script + asking, text=True, capture_output=True)
        return done.stdout.split()

    assert completions("gemba", "rea") == ["readiness"]
    assert completions("gemba", "publish", "--dr") == ["--draft"]


def test_an_unknown_shell_is_a_usage_error(repo):
    assert "SHELL" not in os.environ
    assert "bash|zsh|fish" in repo.refused("completion", status=2)["fix"]
