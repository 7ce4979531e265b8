import http.client
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.ledger import sessions, turns
from gemba_tasks.service import api
from tests.support.service import Service
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_a_caller_without_the_password_is_refused(service, repo):
    ui = repo.gemba("ui")
    address = urlsplit(ui["api_url"])
    assert address.hostname == "127.0.0.1" and len(ui["auth"]) > 24

    connection = http.client.HTTPConnection(address.netloc)
    connection.request("POST", "/api/deployments/filter")
    assert connection.getresponse().status == 401
    connection.close()
    for path in ("events/out", "events/in", "logs/out"):
        for protocols in (None, ["prefect"]):
            url = f"ws://{address.netloc}/api/{path}"
            with (
                pytest.raises((ConnectionClosed, InvalidStatus)),
                connect(url, subprotocols=protocols) as ws,
            ):
                ws.send(json.dumps({"type": "auth", "token": "gemba:wrong"}))
                assert json.loads(ws.recv(60))["type"] == "auth_failure"
                ws.recv(60)


def test_fifty_runs_requested_at_once_all_start(service, repo):
    repo.add_bead("app-1", status="closed")
    path = f"/deployments/{service.endpoint.deployments['dispatch']}/create_flow_run"
    body = {"parameters": {"project": str(repo.path), "bead_id": "app-1"}}

    with ThreadPoolExecutor(50) as pool:
        answers = list(
            pool.map(lambda _: api._request(service.endpoint, "POST", path, body), range(50))
        )

    assert {status for status, _ in answers} == {201}
    for _, content in answers:
        assert service.await_state(json.loads(content)["id"], "FAILED")["state_name"] == "Refused"


def test_prefects_own_command_starts_a_dispatch(service, repo, tmp_path):
    repo.add_bead("app-1")
    repo.add_agent("writer", "env > env.txt")
    variables = os.environ | {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_API_URL": service.endpoint.api_url,
        "PREFECT_API_AUTH_STRING": service.endpoint.auth,
    }
    command = [Path(sys.executable).with_name("prefect"), "deployment", "run", "dispatch/local"]

    subprocess.run(
        [*command, "-p", f"project={repo.path}", "-p", "bead_id=app-1"], env=variables, check=True
    )

    wait_for(lambda: repo.bead("app-1")["status"] == "closed")
    assert service.endpoint.auth not in repo.git("show", "bead/app-1:env.txt")


def test_retry_of_a_run_with_a_live_agent_starts_no_second_one(service, repo, tmp_path):
    repo.add_bead("app-1")
    script = (
        f"echo $$ >> {tmp_path}/starts; until [ -e {tmp_path}/go ]; do sleep 0.1; done; touch a"
    )
    repo.add_agent("waiter", script)
    run_id = repo.gemba("dispatch", "app-1")["flow_run_id"]

    service.set_state(run_id, "CRASHED")
    service.set_state(run_id, "SCHEDULED", "AwaitingRetry")

    service.await_state(run_id, "RUNNING")
    (tmp_path / "go").touch()
    service.await_state(run_id, "COMPLETED")
    assert len((tmp_path / "starts").read_text().split()) == 1


@pytest.mark.long
def test_agents_outlive_the_service_and_its_database(repo, tmp_path):
    """One test, since each start of a service costs ten seconds."""
    service = Service(tmp_path / ("a long home " * 9), HOME=str(tmp_path))
    repo.env = service.env
    for bead in ("app-1", "app-2", "app-3", "app-4"):
        repo.add_bead(bead)
    repo.add_agent(
        "waiter",
        f"echo $$ >> {tmp_path}/starts;"
        f' until [ -e {tmp_path}/"$GEMBA_BEAD_ID" ]; do sleep 0.1; done;'
        " gemba-state working --note awake; touch a",
    )
    commit = "git -c user.name=A -c user.email=a@example.com commit -qm A"
    repo.add_agent("kept", f"touch a; git add a; {commit}; gemba-state bead-done; cat")
    try:
        racers = [repo.start("--json", "serve", "--detach") for _ in range(2)]
        assert len({racer.communicate()[0] for racer in racers}) == 1
        assert service.home.stat().st_mode & 0o777 == 0o700
        assert "already" in repo.run("serve", status=3).stderr
        assert not (tmp_path / ".prefect").exists()
        first, _, _ = (repo.gemba("dispatch", bead) for bead in ("app-1", "app-2", "app-3"))
        kept = repo.gemba("dispatch", "app-4", "--agent", "kept", "--keep", "--wait")
        service.await_state(kept["flow_run_id"], "COMPLETED")

        children = psutil.Process(service.endpoint.pid).children()
        service.stop()
        assert not any(child.is_running() for child in children)
        (tmp_path / "app-1").touch()
        with service.at_home():
            exited = sessions.find_session(repo.project, "app-1")
            wait_for(lambda: backend_of(exited).poll(exited))
            unseen = time.time()
            assert repo.gemba("show", "app-1")["exit_status"] == 0
            assert turns.list_turns(exited)[-1].ended_at < unseen
        assert repo.gemba("end", "app-3")["state"] == "canceled"
        assert "service is down" in repo.run("status").stdout
        service.start()
        service.await_state(first["flow_run_id"], "COMPLETED")
        keeping = {"flow_runs": {"name": {"like_": f"keep {kept['id']}"}}}
        assert service.api("POST", "/flow_runs/count", keeping) == 1

        psutil.Process(service.endpoint.pid).kill()
        wait_for(lambda: repo.gemba("stop")["stopped"] is False)
        shutil.rmtree(service.home / "service/prefect")
        service.start()
        (tmp_path / "app-2").touch()
        service.await_state(repo.await_state("app-2", "completed")["flow_run_id"], "COMPLETED")
        assert len((tmp_path / "starts").read_text().split()) == 3
    finally:
        service.close()
