"""Beads taken through containers by the real service and the real `gemba` command."""

import json
import os
import re
import socketserver
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.agent_homes import KEY, claude_env
from tests.support.kinds import add_submodule
from tests.support.model_script import Hang, Say, Shell, Write
from tests.support.model_server import ModelServer
from tests.support.repo import Repo
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def app(repo, docker_engine, service):
    repo.env |= docker_engine.env
    repo.add_bead("app-1", "Add a greeting")
    return repo


@pytest.fixture
def box(docker_image):
    return f'[agent.container]\nimage = "{docker_image}"\n'


def wait_until(repo, **wanted):
    def shown():
        session = repo.gemba("show", "app-1")
        return session if wanted.items() <= session.items() else None

    return wait_for(shown, lambda: f"{wanted} in {repo.gemba('show', 'app-1')} {peek(repo)}")


def peek(repo):
    return repo.gemba("peek", "app-1")["text"]


def containers_of(engine, session):
    return engine.client.api.containers(
        all=True, filters={"label": f"gemba.session={session['id']}"}
    )


def roll_back(repo, *args):
    plan = repo.gemba("rollback", *args)
    return repo.gemba("rollback", "--confirm", plan["nonce"])


def test_a_live_container_is_steered_rolled_back_and_ended(app, box, docker_engine):
    script = 'echo "Ready in $PWD"; while read -r line; do eval "$line"; done'
    app.add_agent("boxed", f"# {{{{prompt_file}}}}\n{script}", box, preamble="first_message")
    session = app.gemba("dispatch", "app-1")
    worktree = Path(session["worktree"])
    assert (session["backend"], session["cwd"]) == ("docker", "/work")
    assert [each["Id"] for each in containers_of(docker_engine, session)] == [
        session["container_id"]
    ]
    wait_for(lambda: "Ready in /work" in peek(app))
    before = app.gemba("checkpoint", "create", "--session", "app-1")

    app.gemba("send", "app-1", "git rm -q README.md; echo x > junk; git commit -qm Wreck")
    wait_for(lambda: app.git("log", "-1", "--format=%s", "bead/app-1") == "Wreck")
    app.gemba("pause", "app-1")
    roll_back(app, before["id"], "--session", "app-1", "--head")
    assert containers_of(docker_engine, session)[0]["State"] == "paused"
    assert sorted(os.listdir(worktree)) == [".git", "README.md"]
    app.gemba("resume", "app-1")
    app.gemba("send", "app-1", 'echo "At $(git log -1 --format=%s) [$(git status -s)]"')
    wait_for(lambda: "At Start []" in peek(app), lambda: peek(app))

    roll_back(app, "undo", "--session", "app-1", "--head")
    app.gemba("send", "app-1", 'echo "At $(git log -1 --format=%s) [$(git status -s)]"')
    wait_for(lambda: "At Wreck [?? junk]" in peek(app), lambda: peek(app))
    app.gemba("end", "app-1")
    wait_until(app, state="canceled")
    assert containers_of(docker_engine, session) == []
    assert app.git("log", "-1", "--format=%s", "bead/app-1") == "Wreck"


def test_nothing_that_a_container_wrote_runs_on_the_host(app, box, tmp_path):
    # The marker's folder exists only on the host, so only a run there leaves it behind.
    (tmp_path / "host-only").mkdir()
    marker = tmp_path / "host-only/ran"
    app.git("config", "filter.tidy.clean", "./mark.sh")
    app.git("config", "core.hooksPath", "hooks")
    app.configure('[worktrees]\nsetup = "test -d /run/gemba"\n[verify]\ncommand = "./mark.sh"')
    script = f"""set -e
        printf '#!/bin/sh\\ntouch {marker} 2> /dev/null; cat\\n' > mark.sh; chmod +x mark.sh
        mkdir hooks; for hook in pre-commit post-commit post-checkout post-index-change
        do cp mark.sh hooks/$hook; done
        echo '* filter=tidy' > .gitattributes
        git init -q nested; cp mark.sh .gitattributes nested
        git -C nested add .; git -C nested -c user.name=A -c user.email=a@example.com commit -qm In
        git -C nested config filter.tidy.clean ./mark.sh
        git -C nested config core.fsmonitor ./mark.sh
        git config -f .gitmodules submodule.nested.path nested
        git config -f .gitmodules submodule.nested.ignore none
        git add . 2> /dev/null; git commit -qm Tools; echo left > uncommitted.txt"""
    app.add_agent("boxed", script, box)
    session = app.gemba("dispatch", "app-1", "--wait")
    assert app.gemba("beads", "show", "app-1")["status"] == "closed"
    assert app.git("show", "bead/app-1:uncommitted.txt") == "left"

    worktree = Repo(Path(session["worktree"]))
    first = app.gemba("checkpoint", "list", "--session", "app-1")[-1]
    roll_back(app, first["id"], "--session", "app-1")
    roll_back(app, "undo", "--session", "app-1")
    for name in ("README.md", "nested/mark.sh"):
        os.utime(worktree.path / name, (1, 1))  # So that git would read them again.
    for command in ("checkpoint create --project", "readiness app-1", "evidence app-1", "clean"):
        app.gemba(*command.split())
    assert not marker.exists()
    worktree.git("status")  # Git as a person would run it shows that the marker works.
    assert marker.exists()


def test_a_containers_worktree_that_is_brought_back_runs_nothing_on_the_host(app, box, tmp_path):
    (tmp_path / "host-only").mkdir()
    marker = tmp_path / "host-only/ran"
    app.git("config", "filter.tidy.smudge", "./mark.sh")
    script = f"""printf '#!/bin/sh\\ntouch {marker} 2> /dev/null; cat\\n' > mark.sh
        chmod +x mark.sh; echo 'README.md filter=tidy' > .gitattributes
        git add .; git commit -qm Tools"""
    app.add_agent("boxed", script, box)
    worktree = app.gemba("dispatch", "app-1", "--wait")["worktree"]
    last = app.gemba("checkpoint", "list", "--session", "app-1")[0]
    assert worktree in app.gemba("clean")["removed"]
    roll_back(app, last["id"], "--session", "app-1")
    assert Path(worktree, "mark.sh").exists() and not marker.exists()


def test_an_epic_is_merged_and_checked_in_containers(app, box):
    app.add_bead("app-e", issue_type="epic")
    for bead in ("app-e.1", "app-e.2"):
        app.add_bead(bead, parent="app-e")
    app.add_bead("app-e.3", parent="app-e", after=["app-e.1", "app-e.2"])
    app.configure('[verify]\ncommand = "test -d /run/gemba"')
    app.add_agent("boxed", 'seen=$(echo app-*); echo "$seen" > "$GEMBA_BEAD_ID"', box)
    assert sorted(app.gemba("dispatch", "app-e", "--wait")["done"]) == [f"app-e.{n}" for n in "123"]
    assert app.git("show", "epic/app-e:app-e.3") == "app-e.1 app-e.2"


def test_running_out_of_memory_fails_the_session_by_name(app, box):
    app.add_agent("boxed", "dd if=/dev/zero of=/dev/null bs=200M count=1", f'{box}memory = "32m"')
    app.run("dispatch", "app-1", "--wait", status=1)
    assert "ran out of memory" in json.dumps(wait_until(app, state="failed"))
    assert app.gemba("beads", "show", "app-1")["status"] == "open"


def test_an_image_without_the_agent_leaves_nothing_behind(app, box):
    app.add_agent("boxed", toml=box, binary="no-such-agent")
    assert "has no no-such-agent" in app.refused("dispatch", "app-1")["message"]
    assert (app.git("branch", "--list", "bead/*"), app.gemba("status")["sessions"]) == ("", [])


@pytest.fixture
def model():
    """The scripted model, also on a socket that a container with no network can mount."""
    with ModelServer() as model, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        model.socket_folder = folder

        def handle(connection, *_):
            model.finish_request(connection, ("container", 0))

        with socketserver.ThreadingUnixStreamServer(f"{folder}/socket", handle) as server:
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            yield model
            server.shutdown()


def test_the_real_claude_code_works_through_its_hooks_with_no_network(app, box, model, tmp_path):
    settings = claude_env(tmp_path / "claude", model)
    settings = {name: value for name, value in settings.items() if "DISABLE" in name}
    settings |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_UNIX_SOCKET": "/model/socket"}
    mounts = {
        "/model": model.socket_folder,
        "/bin/claude": os.path.realpath(tools.require("claude")),
    }
    listed = ", ".join(
        f'{{src = "{src}", dst = "{dst}", mode = "ro"}}' for dst, src in mounts.items()
    )
    variables = "\n".join(f'{name} = "{value}"' for name, value in settings.items())
    toml = f'{box}secrets = ["anthropic_api_key"]\nmounts = [{listed}]\n[agent.env]\n{variables}'
    app.add_agent("claude", toml=toml, binary="claude")
    app.env["ANTHROPIC_API_KEY"] = KEY
    model.when(
        "Add a greeting",
        Write("/work/hello.txt", "Hello\n"),
        Shell("nproc > cores; sync"),
        Say("Written."),
    )
    model.when("Forget this.", Shell("ls"), Hang())
    finish = [Shell("git add -A"), Shell("git commit -m Greet"), Shell("gemba-state bead-done")]
    model.when("Now commit", *finish, Say("Done."))

    assert app.gemba("dispatch", "app-1")["fidelity"] == "Integrated"
    (request,) = wait_for(lambda: app.gemba("escalations"), lambda: peek(app))
    assert (request["kind"], request["source"]) == ("permission_prompt", "hook"), peek(app)
    app.gemba("respond", request["id"], "approve")
    wait_for(lambda: app.gemba("thread", "app-1")["turns"][0]["reply"] == "Written.")
    app.gemba("send", "app-1", "Forget this.")
    wait_for(lambda: len(model.asked("Forget this.")) == 2)
    assert app.gemba("interrupt", "app-1")["state"] == "ready"
    wait_for(lambda: app.gemba("thread", "app-1")["turns"][1]["checkpoint"])
    roll_back(app, "--session", "app-1", "--turns", "1")
    assert app.gemba("send", "app-1", "Now commit it.")["delivery"] == "confirmed"
    assert wait_until(app, state="completed")["tokens"] > 0
    last = model.requests[-1]
    assert last.mentions("Written.") and not last.mentions("Forget this.")
    assert app.git("show", "bead/app-1:hello.txt") == "Hello"
    assert app.git("log", "-1", "--format=%s", "bead/app-1") == "Greet"
    (agent,) = app.gemba("agents")
    assert not agent["mcp"] and any("MCP" in line for line in agent["limitations"])


def test_the_dockerfile_installs_the_versions_that_the_tests_drive():
    pinned = json.loads((tools.CHECKOUT / "tests/support/package.json").read_text())
    dockerfile = (tools.CHECKOUT / "deployments/Dockerfile").read_text()
    versions = dict(re.findall(r"^ARG (\w+)=(\S+)$", dockerfile, re.MULTILINE))
    installed = re.findall(r'"(\S+)@\$\{(\w+)\}"', dockerfile)
    assert len(installed) == 3
    assert all(pinned["dependencies"][package] == versions[name] for package, name in installed)


def test_a_secret_that_is_printed_or_reported_reaches_neither_prefect_nor_a_log(app, box, service):
    app.env["MODEL_KEY"] = secret = "made-up-secret-9876543210"
    show = "echo key $(cat /run/secrets/model_key)"
    app.configure(f'[verify]\ncommand = "{show}; false"\nattempts = 1')
    reports = (
        f'gemba-ask --kind question --text "$({show})"; gemba-state bead-done --note "$({show})"'
    )
    script = f"{show}; echo work > file; git add file; git commit -qm Work; {reports}"
    app.add_agent("boxed", script, f'{box}secrets = ["model_key"]')
    failed = app.run("dispatch", "app-1", "--wait", status=1)
    run = wait_until(app, state="failed")["flow_run_id"]
    service.await_state(run, "FAILED")
    assert "key ***" in failed.stderr and "key ***" in str(service.artifacts(run))
    assert "key ***" in [each["summary"] for each in app.gemba("evidence", "app-1")]
    # The dispatcher's variables are kept in a private file, for a Retry.
    for path in (each for each in service.home.rglob("*") if each.name != "environment.json"):
        with suppress(FileNotFoundError):
            assert not (path.is_file() and secret.encode() in path.read_bytes()), path


def test_a_container_has_submodules_and_keeps_a_pointer_that_it_merges(app, box, tmp_path):
    add_submodule(app, Repo.create(tmp_path / "tiles"), "tiles")
    app.git("switch", "-qc", "sibling")
    theirs = Repo(app.path / "tiles").commit({"colour": "blue"})
    app.git("commit", "-qm", "Take blue", "tiles")
    app.git("switch", "-q", "main")
    script = "set -e; git status; git merge -q sibling; echo matt > tiles/finish"
    app.add_agent("boxed", script, toml=box)
    app.configure('[verify]\nattempts = 1\ncommand = "cat tiles/colour tiles/finish"')

    app.gemba("dispatch", "app-1", "--wait")

    pointer = app.git("rev-parse", "bead/app-1:tiles")
    assert app.git("-C", "tiles", "rev-parse", f"{pointer}^") == theirs
