"""What is said and done with a sandbox, with none, and with one that is switched off."""

import os

import pytest

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.backends.registry import backend_named
from gemba_tasks.core import caller, progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import join
from gemba_tasks.sandbox import seatbelt
from gemba_tasks.sandbox.enforcement import session_policy
from gemba_tasks.sessions.agent_files import lay_out
from gemba_tasks.sessions.agent_process import start_agent
from tests.backends.conftest import Driven
from tests.support import agent_homes
from tests.support.model_script import Say, Shell
from tests.support.repo import Repo
from tests.support.waiting import wait_for

_RESTRICTED = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n"


@pytest.fixture
def restricted(tmp_path):
    """The variables of a machine whose bubblewrap fails as it does on Ubuntu 24.04."""
    Repo(tmp_path).write({"bin/bwrap": _RESTRICTED})
    (tmp_path / "bin/bwrap").chmod(0o755)
    return {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def test_agents_says_what_holds_each_agent_here(repo, restricted):
    repo.configure('[sandbox]\ndomains = ["project.test"]')
    repo.add_agent("cli", "true", toml='sandbox = { write = ["~/.cli"], domains = ["own.test"] }')
    repo.add_agent("free", "true", sandbox=False)
    repo.add_agent("claude", binary="claude")
    repo.add_agent("wild", binary="gemba-codex-driver", args=["-s", "danger-full-access"])

    cli, free, claude, wild = (each["sandbox"] for each in repo.gemba("agents"))
    assert (cli["agent"], cli["domains"]) == ("bubblewrap", ["project.test", "own.test"])
    assert "~/.cli" in cli["write"] and "unlimited for the agent" in cli["summary"][-1]
    assert (claude["agent"], claude["commands"]) == ("Claude Code", "bubblewrap")
    assert {free["agent"], free["commands"], wild["agent"]} == {None}

    text = repo.run("agents", env=restricted).stdout
    assert "Dispatch refuses it" in text and "It asks before it acts" in text and "AppArmor" in text


def test_with_no_sandbox_a_cli_is_refused_and_claude_code_is_warned_of(restricted):
    check, said = backend_named("tmux").check, []
    with caller.acting_for(os.environ | restricted), progress.reporting_to(said.append):
        with pytest.raises(Refused, match="uid map") as refusal:
            check(Profile("cli", "sh", "generic"), "sh")
        check(Profile("claude", "sh", "claude"), "sh")
    assert "AppArmor" in refusal.value.fix and "sandbox = false" in refusal.value.fix
    assert "Nothing confines the setup" in said[0] and "AppArmor" in said[0]
    with caller.acting_for(os.environ | restricted | {"GEMBA_SANDBOX__ENABLED": "false"}):
        check(Profile("cli", "sh", "generic"), "sh")


def test_a_sandbox_that_breaks_during_a_session_does_not_fall_away(bench, repo, tmp_path):
    bench.env["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    session = bench.session()
    Repo(tmp_path).write({"bin/bwrap": _RESTRICTED})
    (tmp_path / "bin/bwrap").chmod(0o755)
    assert "Read-only" in session.sh(f"touch {repo.path}/new", status=1)


@pytest.mark.parametrize(
    ("toml", "said"),
    [("enabled = false", "only the user's own"), ('domains = ["https://a.test/"]', "is no host")],
)
def test_a_projects_bad_setting_is_refused(repo, toml, said):
    repo.configure(f"[sandbox]\n{toml}")
    assert said in repo.refused("agents")["message"]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_reviewer_can_report_and_write_nothing_else(agent, bench, repo, model, tmp_path):
    trusted = {"trusted": repo.path} if agent == "claude" else {}
    env = getattr(agent_homes, f"{agent}_env")(tmp_path / "home", model, **trusted)
    script = "cat README.md; touch new || git commit --allow-empty -m no || gemba-state bead-done"
    model.when("Review it", Shell(script), Say("Reviewed."))
    profile, provider = Profile(agent, agent, agent), provider_named(agent)
    place = (repo.path.with_name("app.worktrees"), "main")
    session = join(bench.session().session, profile, provider.traits(profile), *place)
    repo.git("worktree", "add", "-q", "--detach", session.worktree)
    bench.made.append(reviewer := Driven(session))
    with caller.acting_for(os.environ | env):
        lay_out(session, "Review it.")
        reviewer.prepare()
        start_agent(session, provider)

    (said,) = wait_for(lambda: model.requests and model.requests[-1].results)
    assert "A sample project" in said and [*session.spool.glob("state.*")]
    assert [path.name for path in session.worktree.glob("[!.]*")] == ["README.md"]
    assert reviewer.host.git("rev-parse", "HEAD") == repo.git("rev-parse", "main")


def test_the_seatbelt_profile_puts_each_deeper_rule_after_the_one_that_it_overrides(bench, repo):
    session = bench.session().session
    rules = seatbelt.profile(session_policy(session))

    def last(verb, path):
        return rules.rindex(f'({verb} file-read-data file-write* (subpath "{path}"))')

    git = repo.path / ".git"
    assert rules.index(f'(deny file-write* (subpath "{git}"))') < last("allow", git / "objects")
    assert last("allow", git / "objects") < rules.index(f'file-write* (subpath "{git}/objects/pack')
    assert last("deny", os.environ["GEMBA_HOME"]) < last("allow", session.folder / "tmp")
    assert last("allow", git / "refs/heads/bead/app-1") and f'"{git}/refs/heads/bead"' not in rules
