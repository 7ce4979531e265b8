"""The setup and the check inside the sandbox: its network, its git and its grants."""

import os
import re
import shlex
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gemba_tasks.backends.confined import run_confined, run_in_folder
from gemba_tasks.sandbox.enforcement import folder_policy
from gemba_tasks.sandbox.proxy import allows
from gemba_tasks.sandbox.registries import registry_hosts, usual_hosts, yarn_defaults
from gemba_tasks.scm.status import read_status
from gemba_tasks.sessions.spool import pending_reports
from tests.sandbox.fetching import PYTHON, get
from tests.support import tools
from tests.support.repo import Repo


def test_a_domain_covers_its_own_host_and_port_only():
    domains = ["index.test", "*.example.com", "db.test:5432"]
    assert allows(domains, "Index.test", 443) and allows(domains, "a.b.example.com", 80)
    assert allows(domains, "db.test", 5432) and not allows(domains, "db.test", 22)
    for host in ("index.test.evil.test", "myindex.test", "example.com", "a.example.com.evil.test"):
        assert not allows(domains, host, 443)


def test_the_users_own_registries_are_found_without_their_passwords(tmp_path):
    Repo(tmp_path).write(
        {
            ".config/pip/pip.conf": "[global]\nindex-url = https://me:pw@pip.test/simple\n"
            "# extra-index-url = https://retired.test\n",
            "app/.npmrc": "@scope:registry=http://localhost:4873/\n",
            "app/yarn.lock": 'a@1:\n  resolved "https://yarn.test/a/-/a-1.tgz#00"\n'
            'b@1:\n  resolved "https://x.test/me/b/tar.gz/00"\n',
        }
    )
    variables = {"HOME": str(tmp_path), "UV_INDEX": "a=https://uv.test", "SITE": "https://x.test"}
    found = {*registry_hosts(tmp_path / "app", variables)} - {*usual_hosts()}
    assert found >= {"pip.test", "uv.test", "yarn.test", "localhost:4873"}
    assert not found & {"retired.test", "x.test"}


def test_every_usual_registry_has_a_host():
    assert all(re.fullmatch(r"(\*\.)?[a-z]+(\.[a-z]+)+", host) for host in usual_hosts())
    assert len(set(usual_hosts())) == 18
    assert not allows(usual_hosts(), "github.com", 443)


def test_yarn_is_sent_to_an_allowed_registry_unless_the_user_chose_one(tmp_path):
    variables = {"HOME": str(tmp_path)}
    [address] = yarn_defaults(tmp_path / "app", variables).values()
    assert allows(usual_hosts(), address.removeprefix("https://"), 443)
    (tmp_path / ".yarnrc.yml").write_text("npmRegistryServer: https://mine.test\n")
    assert yarn_defaults(tmp_path / "app", variables) == {}


def test_this_machines_port_is_reached_only_once_it_is_named(bench, repo, port):
    session = bench.session()
    assert "refused" in session.sh(get(f"http://localhost:{port}/a"), status=1)
    repo.configure(f'[sandbox]\ndomains = ["localhost:{port}"]')
    assert session.sh(get(f"http://localhost:{port}/a")) == "/a"


def test_the_proxy_carries_plain_requests_and_tunnels(bench, repo, port):
    repo.configure(f'[sandbox]\ndomains = ["localhost:{port}"]')
    tunnel = f"""
import http.client, os
to = http.client.HTTPConnection(os.environ["https_proxy"].removeprefix("http://"))
to.set_tunnel("localhost", {port}); to.request("GET", "/tunnel")
print(to.getresponse().read().decode())"""
    session = bench.session()
    assert session.sh(f"no_proxy= {get(f'http://localhost:{port}/plain?q')}") == "/plain?q"
    assert session.sh(f"{PYTHON} {shlex.quote(tunnel)}") == "/tunnel"


def test_an_allowed_host_goes_by_the_users_proxy_and_another_is_refused(bench, repo, port):
    bench.env["http_proxy"] = f"http://me:pw@127.0.0.1:{port}"
    repo.configure('[sandbox]\ndomains = ["allowed.invalid"]')
    session = bench.session()
    assert session.sh(get("http://allowed.invalid/x")) == "http://allowed.invalid/x Basic bWU6cHc="

    said = session.sh(get("https://other.invalid/"), status=1)
    assert "A connection to other.invalid was refused" in said and "sandbox.domains" in said
    (kept,) = (report.fields() for report in pending_reports(session.session.spool))
    assert kept["name"] == "sandbox" and "other.invalid" in kept["text"]


def test_checks_that_run_at_once_can_take_the_same_port(bench, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as users:
        serve = f"""
import glob, socket, sys, time
held = socket.create_server(("127.0.0.1", {users.getsockname()[1]}))
open(sys.argv[1], "w")
while len(glob.glob("{tmp_path}/up-*")) < 2: time.sleep(0.01)"""
        script = f"{PYTHON} {shlex.quote(serve)} {tmp_path}/up-$GEMBA_BEAD_ID; echo passed"
        sessions = [bench.session(), bench.session()]
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(lambda each: each.sh(script), sessions)) == ["passed"] * 2


def test_a_wide_grant_opens_no_checkout_or_credential_and_a_named_one_does(bench, repo, tmp_path):
    Repo(tmp_path).write({".netrc": "netrc\n", ".ssh/key": "key\n"})
    bench.env |= {"HOME": str(tmp_path), "GH_TOKEN": "token"}
    session, other = bench.session(), bench.session()
    script = f"""echo "[$GH_TOKEN]"; cat ~/.netrc ~/.ssh/key 2>/dev/null || :
    for folder in ~ {repo.path} '{other.session.worktree}'; do
        touch "$folder/new" 2>/dev/null && echo wrote || echo stopped
    done"""
    assert session.sh(script).split() == ["[]", "wrote", "stopped", "stopped"]
    repo.configure('[sandbox]\nread = ["~/.netrc"]\nenv = ["GH_TOKEN"]')
    assert session.sh(script).split() == ["[token]", "netrc", "wrote", "stopped", "stopped"]


def test_an_agent_still_commits_after_the_users_gc(bench, repo):
    agent = bench.session()
    commit = "git commit -q --allow-empty -m"
    agent.launch(f"{commit} one; echo waiting; read go; {commit} two")
    agent.shows("waiting")
    repo.git("gc", "-q")
    agent.press("Enter")
    assert agent.ending().status == 0, agent.screen(20)
    assert repo.git("log", "--format=%s", "bead/app-1").split() == ["two", "one", "Start"]


def test_git_moves_no_bead_branch_that_was_made_after_the_agent_started(bench, repo):
    agent = bench.session()
    agent.launch("git commit -qm a --allow-empty; echo up; read go; git branch -f bead/later")
    agent.shows("up")
    repo.git("branch", "bead/later")
    agent.press("Enter")
    assert agent.ending().status != 0
    assert repo.git("rev-parse", "bead/later") == repo.git("rev-parse", "main")


def test_gembas_own_git_runs_a_planted_filter_only_inside_the_sandbox(bench, repo):
    repo.git("config", "filter.tidy.clean", "sh ./tidy.sh")
    agent = bench.session()
    agent.host.write(
        {
            "tidy.sh": f"touch {repo.path}/escaped ran; cat",
            ".gitattributes": "*.md filter=tidy",
            "README.md": "A changed project",
        }
    )
    os.truncate(agent.session.worktree / "README.md", len("A sample project.\n"))
    read_status(repo.project, agent.session.worktree)
    assert not (agent.session.worktree / "ran").exists()
    assert agent.git(["add", "README.md"]).status == 0
    assert (agent.session.worktree / "ran").exists() and not (repo.path / "escaped").exists()


def test_placeholders_are_not_committed_and_go_when_the_agent_stops(bench):
    agent = bench.session()
    agent.launch("touch .bashrc .profile; chmod 444 .bashrc; echo up; read go")
    agent.shows("up")
    agent.git(["add", "--all"])
    assert agent.host.git("diff", "--cached", "--name-only") == ".profile"
    agent.stop()
    assert not (agent.session.worktree / ".bashrc").exists()


def test_a_folder_with_no_session_is_confined_too(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))
    (trial := repo.project.state / "trial").mkdir()
    script = ["sh", "-c", f"touch made && touch {repo.path}/new"]
    done = run_in_folder(repo.project, trial, script, os.environ, 60)
    assert done.status == 1 and "sandbox.write" in done.output
    assert (trial / "made").exists() and not (repo.path / "new").exists()


def test_a_sandbox_that_could_not_be_built_is_built_again_and_no_command_runs_twice(repo, tmp_path):
    # The first two times, a mount fails as it does when git replaces that file meanwhile.
    racing = tmp_path / "bwrap"
    racing.write_text(
        f'#!/bin/sh\necho >> "$0.tries"\n[ $(wc -l < "$0.tries") -gt 2 ] || '
        f'set -- --ro-bind /gone /gone "$@"\nexec {tools.require("bwrap")} "$@"\n'
    )
    racing.chmod(0o755)
    policy = replace(folder_policy(repo.project, repo.path), program=str(racing))
    script = "sleep 600 & echo ran; exit 1"
    (status, output), _ = run_confined(policy, ["sh", "-c", script], dict(os.environ), 60)
    assert (status, output.split().count("ran")) == (1, 1)
    assert racing.with_suffix(".tries").read_text() == "\n" * 3
