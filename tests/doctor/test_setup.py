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
    repo.write({"package.json": "{}"})
    env = path_with("codex", "opencode")
    assert repo.gemba("init", env=env)["agents"] == ["codex", "opencode"]
    assert [each.provider for each in load_profiles(repo.project)] == ["codex", "opencode"]
    config = repo.path / ".gemba/config.toml"
    config.write_text(config.read_text().replace("# command", "command"))
    assert repo.gemba("init", env=env)["written"] == []
    assert load_settings(repo.project).verify.command == "npm test"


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
