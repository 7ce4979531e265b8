"""The sandbox's limits, shown with ordinary commands on the tests' own files."""

import json
import os
import socket

import pytest

from gemba_tasks.agents.providers import refresh
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.backends.tmux_server import tmux
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.home import home
from gemba_tasks.ledger.events import events_of
from gemba_tasks.ledger.profile import Mount
from gemba_tasks.sessions.checkpoints import checkpoint_session
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

SECRET = "made-up-secret-0123456789"


def test_the_defaults_leave_no_privilege_no_network_and_a_read_only_root(sandbox):
    agent = sandbox.session()
    status = agent.sh("cat /proc/self/status; touch mine /tmp/scratch ~/note")
    assert "CapBnd:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    assert (agent.session.worktree / "mine").stat().st_uid == os.getuid()
    assert "Read-only file system" in agent.sh("touch /bin/new", status=1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"ip -o address | cut -d ' ' -f 2 | uniq; nc 127.0.0.1 {server.getsockname()[1]}"
        interfaces, refusal = agent.sh(reach, status=1).split("\n")
    assert interfaces == "lo" and "Connection refused" in refusal


def test_the_process_and_memory_limits_hold_and_are_named(sandbox, docker_engine):
    agent = sandbox.session(pids_limit=20, memory="32m", cpus=512)
    assert "can't fork" in agent.sh("for n in $(seq 40); do sleep 100 & done", status=None)
    hungry = "dd if=/dev/zero of=/dev/null bs=200M count=1"
    assert "ran out of memory" in agent.sh(hungry, status=137)
    handle = agent.launch(hungry)
    assert "ran out of memory, and was killed at its limit of 32 MiB" in agent.ending().cause
    limits = docker_engine.client.api.inspect_container(handle.container_id)["HostConfig"]
    assert limits["NanoCpus"] == docker_engine.client.info()["NCPU"] * 10**9


def test_only_the_worktree_and_the_sessions_own_reports_can_be_changed(sandbox, repo):
    agent, other = sandbox.session(), sandbox.session()
    session = agent.session
    session.transcript.touch()
    guarded = [repo.path / ".git/config", session.worktree / ".git"]
    before = [path.read_bytes() for path in guarded]
    unseen = [repo.path, other.session.worktree, other.session.spool, session.transcript]
    unseen += [session.project.state / "ledger.db", session.folder / "environment.json"]
    unseen.append(session.project.state / "checkpoints")
    checkpoint_session(session, "dispatch")
    assert all(path.exists() for path in unseen)
    looks = "".join(f"[ ! -e '{path}' ] || echo 'sees {path}';" for path in unseen)
    writes = ["echo >> .git", "rm .git", "mv .git moved", f"touch {session.kit}/new"]
    writes += ["touch $(cat $(git rev-parse --git-dir)/objects/info/alternates)/new"]
    tries = "".join(f"! ({write}) 2> /dev/null || echo '{write} worked';" for write in writes)
    own = "git config user.name Other; mkdir -p $(git rev-parse --git-path hooks)"
    assert agent.sh(f"{looks}{tries}{own}; touch $(git rev-parse --git-path hooks)/new") == ""
    assert [path.read_bytes() for path in guarded] == before
    assert not (repo.path / ".git/hooks/new").exists()


def test_only_named_variables_go_in_and_secrets_show_nowhere(sandbox, docker_engine, tmp_path):
    (saved := tmp_path / "config/gemba/secrets/saved").parent.mkdir(parents=True)
    saved.write_text(f"{SECRET}-saved\n")
    sandbox.env |= {"MODEL_KEY": SECRET, "API_TOKEN": f"{SECRET}-passed", "UNNAMED": "private"}
    sandbox.env |= {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    agent = sandbox.session(
        env={"SET": "so"}, secrets=["model_key", "saved"], pass_env=["API_TOKEN"]
    )
    script = 'env > env; cat /run/secrets/* > secrets; cat /run/secrets/saved; echo " $API_TOKEN."'
    handle = agent.launch(f"{script}; sleep 1000")
    agent.shows("*** ***.")
    variables = (agent.session.worktree / "env").read_text()
    assert f"API_TOKEN={SECRET}-passed" in variables and "SET=so" in variables
    assert "UNNAMED" not in variables and "MODEL_KEY" not in variables
    assert (agent.session.worktree / "secrets").read_text() == f"{SECRET}{SECRET}-saved"
    assert agent.sh("cat /run/secrets/model_key >&2") == "***"

    inspected = docker_engine.client.api.inspect_container(handle.container_id)
    assert SECRET not in json.dumps(inspected)
    assert inspected["HostConfig"]["LogConfig"]["Type"] == "none"
    agent.stop()
    files = (path for path in home().rglob("*") if path.is_file() and not path.is_symlink())
    assert [path.name for path in files if SECRET.encode() in path.read_bytes()] == [
        "environment.json"  # The dispatcher's variables, which go when the session ends.
    ]
    with pytest.raises(Refused, match="Set the variable NOT_SET"):
        sandbox.check(secrets=["not_set"])


def test_reports_that_are_too_large_or_no_plain_files_are_dropped(sandbox, tmp_path):
    (outside := tmp_path / "outside").write_bytes(b"state\0bead-done\0")
    agent = sandbox.session()
    agent.sh(
        "{ printf 'state\\000bead-done\\000'; head -c 8388608 /dev/zero; } | gemba-report state;"
        f"ln -s {outside} $GEMBA_SPOOL/state.link; mkfifo $GEMBA_SPOOL/state.pipe;"
        "gemba-state working"
    )
    assert not refresh(agent.session).reported_done
    assert sorted(each.kind for each in events_of(agent.session)) == [*["rejected"] * 3, "state"]


def test_extra_mounts_have_their_modes_and_exclusive_drops_them(sandbox, repo, tmp_path):
    (tmp_path / "tools").mkdir()
    repo.commit({"data/in/file": "data\n", "src/main": "main\n"})
    mounts = [
        Mount("/code", "{{workspace}}"),
        Mount("/tools", str(tmp_path / "tools"), "ro"),
        Mount("/cache", str(tmp_path / "cache/{{agent_name}}")),
        Mount("/data", "{{workspace}}/data/in", "ro"),
        Mount("/scratch", mode="tmpfs", size="1MB"),
    ]
    agent = sandbox.session(mounts=mounts, cwd="/code/src")
    failing = ["touch /tools/x", "mv /code/data /code/d", "head -c 2000000 /dev/zero > /scratch/x"]
    tries = "".join(f"{each} 2> /dev/null && exit 1;" for each in failing)
    agent.launch(f"{tries} touch /cache/x /scratch/y && cat main /data/file && git status -s")
    assert (agent.ending().status, agent.screen(9)) == (0, "main\ndata")
    assert (tmp_path / "cache/agent/x").exists()

    bare = sandbox.session(mounts=mounts, cwd="/code", surface_mode="exclusive")
    assert bare.sh("[ ! -e /tools -a ! -e /scratch ]; ls") == "README.md\ndata\nsrc"


def test_a_mount_that_would_open_the_sandbox_is_refused(sandbox, repo, tmp_path):
    (repo.path / "link").symlink_to(tmp_path)
    repo.git("add", "link")
    repo.git("commit", "-qm", "Link")
    for mount, reason in [
        (Mount("/x", str(repo.path)), "would open the repository"),
        (Mount("/x", ".git/hooks"), "would open the repository"),
        (Mount("/x", str(tmp_path), "ro"), "would open Gemba's own state"),
        (Mount("/x", "{{workspace}}/link", "ro"), "must be a real folder"),
    ]:
        with pytest.raises(Refused, match=reason):
            sandbox.session(mounts=[mount])
    for mount, reason in [
        (Mount("/x", str(tmp_path / "absent")), "does not exist"),
        (Mount("/x", "{{workspce}}"), "unknown placeholder"),
        (Mount("/work/", mode="tmpfs"), "hides the worktree"),
    ]:
        with pytest.raises(Refused, match=reason):
            sandbox.check(mounts=[mount])


def test_a_gemba_home_under_the_working_folder_is_not_taken_for_work(sandbox):
    agent = sandbox.session(cwd=str(home().parent))
    assert agent.sh("gemba-state working; git status --porcelain") == ""


def test_sweeping_spares_other_homes_and_other_peoples_containers(sandbox, docker_engine):
    agent = sandbox.session()
    client = docker_engine.client
    others = [{}, {"gemba.home": "/another/home", "gemba.session": "s-1"}]
    spared = [client.containers.create(sandbox.image, "true", labels=each) for each in others]
    own = agent.launch("sleep 1000").container_id
    backend_of(agent.session).sweep(set)
    left = {each["Id"] for each in client.api.containers(all=True)}
    assert own not in left and {each.id for each in spared} <= left


def test_a_container_whose_pane_is_killed_does_not_run_on_unseen(sandbox, docker_engine):
    agent = sandbox.session()
    container = agent.launch("sleep 1000").container_id
    tmux("kill-server")
    wait_for(lambda: not docker_engine.client.api.inspect_container(container)["State"]["Running"])
    assert agent.ending().status != 0
