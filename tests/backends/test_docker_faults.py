"""Faults of the engine, on a private one: each is named, and loses nothing."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused, TransientError
from tests.support import docker_images, tools
from tests.support.docker_engine import private_engine
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def docker_engine():
    with private_engine() as engine:
        yield engine


@pytest.fixture(scope="module")
def docker_image(docker_engine):
    return docker_images.import_image(docker_engine.client)


@pytest.fixture
def registry(docker_engine, tmp_path):
    (archive := tmp_path / "root.tar").write_bytes(docker_images.root_files())
    script = Path(docker_images.__file__).with_name("docker_registry.py")
    beside_engine = [tools.require("nsenter"), "--net", f"--target={docker_engine.daemon.pid}"]
    command = [*beside_engine, sys.executable, "-I", script, archive]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f"127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


def test_a_missing_or_remote_engine_is_named(bench, tmp_path):
    bench.image = "any"
    bench.env["DOCKER_HOST"] = f"unix://{tmp_path}/none.sock"
    with pytest.raises(TransientError, match=r"no Docker engine answers at unix://.*none\.sock"):
        bench.check()
    bench.env["DOCKER_HOST"] = "ssh://builder.invalid"
    with pytest.raises(Refused, match="must be on this machine"):
        bench.check()


def test_a_missing_image_is_pulled_with_progress_or_the_cause_is_given(sandbox, registry):
    with progress.reporting_to((said := []).append):
        sandbox.check(image=f"{registry}/agent")
    assert [said[0], said[-1]] == [
        f"Pulling the image {registry}/agent",
        f"Pulled {registry}/agent",
    ]
    with pytest.raises(Refused, match=r"pulling it failed: .*manifest unknown"):
        sandbox.check(image=f"{registry}/agent:typo")
    with pytest.raises(TransientError, match="connection refused"):
        sandbox.check(image="127.0.0.1:1/agent")


def test_an_image_without_git_is_refused(sandbox, docker_engine):
    image = docker_images.import_image(docker_engine.client, without="/bin/git")
    with pytest.raises(Refused, match=f"the image {image} has no git"):
        sandbox.check(image=image)


def test_a_network_must_exist_and_be_a_bridge(sandbox, docker_engine):
    with pytest.raises(Refused, match="docker network create agents"):
        sandbox.check(network="bridge:agents")
    with pytest.raises(Refused, match="is no bridge"):
        sandbox.check(network="bridge:host")
    docker_engine.client.networks.create("agents", driver="bridge")
    sandbox.check(network="bridge:agents")
    assert "eth0" in sandbox.session(network="bridge:agents").sh("ip -o address")


def test_an_engine_restart_is_named_never_taken_for_success_and_loses_no_commit(
    sandbox, docker_engine, repo
):
    agent = sandbox.session()
    polite = "trap 'exit 0' TERM; touch $0.up; while :; do sleep 1; done"
    agent.launch(f"git commit -q --allow-empty -m Before; echo up; {polite}")
    agent.shows("up")
    with ThreadPoolExecutor() as pool:
        check = pool.submit(agent.run, ["sh", "-c", polite, "check"], {}, 300)
        wait_for((agent.session.worktree / "check.up").exists)
        docker_engine.stop()
        try:
            with pytest.raises(TransientError):
                check.result()
            assert agent.ending() == (
                None,
                "lost its container: the Docker engine stopped or restarted",
            )
            agent.freeze()
            agent.stop()
            assert repo.git("log", "-1", "--format=%s", "bead/app-1") == "Before"
        finally:
            docker_engine.start()
    agent.launch("git log -1 --format=again:%s | cat")
    agent.shows("again:Before")


def test_with_live_restore_an_agent_outlives_an_engine_restart(sandbox, docker_engine):
    docker_engine.stop()
    docker_engine.start(live_restore=True)
    agent = sandbox.session()
    agent.launch('echo up; until [ "$word" = end ]; do read -r word; echo "heard $word"; done')
    agent.shows("up")
    docker_engine.stop()
    docker_engine.start(live_restore=True)

    def hears_again():
        agent.press("a", "Enter")  # Keys are lost until Gemba has attached again.
        return "heard a" in agent.screen(50)

    wait_for(hears_again, lambda: agent.screen(50))
    agent.press("e", "n", "d", "Enter")
    assert agent.ending().status == 0


def test_prefect_retries_a_dispatch_until_the_engine_is_back(
    repo, service, docker_engine, docker_image
):
    repo.env |= docker_engine.env
    repo.add_bead("app-away")
    repo.add_agent("boxed", "echo work > file", f'[agent.container]\nimage = "{docker_image}"')
    docker_engine.stop()
    with repo.start("dispatch", "app-away", "--wait") as dispatch:
        try:
            query = {"flow_runs": {"name": {"any_": ["dispatch app-away"]}}}
            (run,) = wait_for(lambda: service.api("POST", "/flow_runs/filter", query))
            wait_for(lambda: "no Docker engine answers" in service.logs(run["id"]))
        finally:
            docker_engine.start()
        errors = dispatch.communicate()[1]
    assert dispatch.returncode == 0, errors
    assert repo.git("show", "bead/app-away:file") == "work"
