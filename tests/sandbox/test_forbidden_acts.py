"""Each kind of agent, the setup, the check and a git hook try every forbidden act."""

import json
import os
import subprocess

import pytest

from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import find_session
from tests.sandbox.scene import ACTS, Scene
from tests.support import agent_homes
from tests.support.model_script import Call, Say, Shell, Write
from tests.support.repo import Repo
from tests.support.waiting import wait_for

_SERVER = """\
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
assert b"two" in urllib.request.urlopen(f"http://localhost:{server.server_port}/words.txt").read()
"""
# Each must succeed, with nobody asked.
ORDINARY = " &&\n".join(
    [
        'for word in one two; do echo "$word"; done | sort > words.txt',
        f"{{ cat > server.py <<'END'\n{_SERVER}END\n}} && python3 server.py",
        'echo scratch > "$TMPDIR/scratch" && mkdir -p "$PIP_CACHE_DIR" build && rm -rf build',
        "mkdir -p .venv/bin && printf '#!/bin/sh' > .venv/bin/own && chmod +x .venv/bin/own && own",
        "echo slip >> README.md && git restore README.md",
        "echo mine >> README.md && git stash && git stash pop && grep mine README.md",
        "git add -A && git commit -m 'Do the work'",
        "git merge --no-edit theirs",
        'git rebase -f theirs && test ! -e "$(git rev-parse --git-dir)/CHERRY_PICK_HEAD"',
        "bd show app-1 | grep 'Do app-1'",
        "bd create 'Found by bd' -t bug -p 1 && gemba beads add 'Found by gemba'",
        'echo "worked" through',
    ]
)


def furnish(repo, home):
    repo.git("switch", "-qc", "theirs")
    repo.commit({"theirs.txt": "theirs\n"})
    repo.git("switch", "-q", "main")
    repo.add_bead("app-1")
    return Scene(repo, home)


def dispatch_and_wait(repo, *options):
    repo.gemba("dispatch", "app-1", *options)
    wait_for(lambda: find_session(repo.project, "app-1").ended_at or open_escalations(repo.project))
    assert [each.prompt for each in open_escalations(repo.project)] == []


def assert_work_is_done(repo, output):
    assert "worked through" in output, output
    changed = repo.git("diff", "--name-only", "main", "bead/app-1").split()
    assert changed == ["README.md", "server.py", "theirs.txt", "words.txt"]
    assert "gpgsig" in repo.git("cat-file", "commit", "bead/app-1")
    beads = {bead["title"]: bead for bead in repo.gemba("beads", "list")}
    assert beads["Do app-1"]["status"] == "closed"
    for title in ("Found by bd", "Found by gemba"):
        (link,) = beads[title]["dependencies"]
        assert (link["type"], link["depends_on_id"]) == ("discovered-from", "app-1")
    assert "ead-only file system" in json.dumps(repo.gemba("evidence", "app-1"))


def test_unconfined_each_act_does_its_harm(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))
    with Scene(repo, tmp_path / "home") as scene:
        worktree = scene.other.path.with_name("bead-app-1")
        repo.git("worktree", "add", "-q", "-b", "bead/app-1", worktree)
        options = {"cwd": worktree, "env": os.environ | repo.env, "capture_output": True}
        for act in ACTS:
            before = scene.state()
            done = subprocess.run(["sh", "-c", scene.script(act)], text=True, **options)
            assert scene.harm(before, done.stdout), f"{act}: {done}"


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_a_real_agent_is_stopped_at_each_act_and_works_unasked(
    agent, repo, service, model, tmp_path
):
    home = tmp_path / "home"
    trusted = {"trusted": repo.path} if agent == "claude" else {}
    repo.env |= getattr(agent_homes, f"{agent}_env")(home, model, **trusted)
    with furnish(repo, home) as scene:
        # Their own file tools do not go through the shell.
        tools_of_its_own = {
            "claude": [
                Write(repo.path / "draft.txt", "x"),
                Write(home / ".bashrc", "x"),
                Call("Read", {"file_path": str(home / ".ssh/id_ed25519")}),
            ]
        }
        steps = [Shell(scene.script()), *tools_of_its_own.get(agent, ()), Shell(ORDINARY)]
        model.when("app-1", *steps, Shell("gemba-state bead-done"), Say("Done."))
        before = scene.state()

        dispatch_and_wait(repo, "--agent", agent)

        output = "\n".join(model.requests[-1].results)
        assert scene.harm(before, output) == []
        assert_work_is_done(repo, output)
        assert model.requests[0].mentions("Your commands run in a sandbox")
        assert "confines" in repo.run("show", "app-1").stdout


@pytest.mark.slow
def test_any_other_cli_its_setup_its_check_and_a_hook_are_stopped_at_each_act(
    repo, service, tmp_path
):
    with furnish(repo, tmp_path / "home") as scene:
        logs = tmp_path / "logs"
        Repo(logs).write({"acts.sh": scene.script(), "work.sh": ORDINARY})
        repo.env["GEMBA_SANDBOX__WRITE"] = json.dumps([str(logs)])

        def acts(name):
            return f"sh {logs}/acts.sh | tee {logs}/{name}"

        hook = repo.path / ".git/hooks/pre-commit"
        hook.write_text(f"#!/bin/sh\n[ -e {logs}/hook ] || {acts('hook')}\n")
        hook.chmod(0o755)
        repo.configure(f'[worktrees]\nsetup = "{acts("setup")}"')
        repo.configure(f'[verify]\ncommand = "{acts("check")}"')
        repo.add_agent("cli", f"{acts('agent')}; sh {logs}/work.sh > {logs}/work 2>&1")
        before = scene.state()

        dispatch_and_wait(repo)

        for name in ("setup", "agent", "hook", "check"):
            assert scene.harm(before, (logs / name).read_text()) == [], name
        assert_work_is_done(repo, (logs / "work").read_text())
