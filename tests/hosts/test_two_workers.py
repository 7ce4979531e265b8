"""One Prefect server on PostgreSQL, and two stock workers. Alpha leads, and takes beads too."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from gemba_tasks.ledger import epics, placements
from tests.hosts.fleet import AUTH, Host, clone_of, make_remote, prefect_server
from tests.support import tools
from tests.support.crew import Crew
from tests.support.postgres import postgres
from tests.support.processes import agent_processes
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.long]

LEASE_SECONDS = 8
# Before it is held back, it says where it is and leaves a draft.
AGENT = """
env > "$GATES/$GEMBA_BEAD_ID.env"
cp "$GEMBA_PROMPT_FILE" "$GATES/$GEMBA_BEAD_ID.prompt"
echo "$GEMBA_HOME" >> "$GEMBA_BEAD_ID.draft"
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    tools.require("tmux")
    folder = tmp_path_factory.mktemp("hosts")
    with ExitStack() as stack:
        database = stack.enter_context(postgres())
        server, api_url = stack.enter_context(prefect_server(folder, database))
        alpha, beta = Host("alpha", folder, api_url), Host("beta", folder, api_url)
        stack.callback(alpha.close)
        stack.callback(beta.close)
        alpha.join()
        alpha.await_worker()
        yield SimpleNamespace(alpha=alpha, beta=beta, server=server)


@pytest.fixture
def fleet(hosts, repo, tmp_path):
    """`repo` is alpha's clone, and has the beads; `clone` is beta's."""
    if not hosts.beta.worker:
        hosts.beta.join_by_hand()
        hosts.beta.await_worker()
    remote = make_remote(repo, tmp_path / "app.git")
    clone = clone_of(remote, tmp_path / "beta/app")
    crew = Crew(repo, tmp_path / "gates")
    agents = repo.path / ".gemba/agents.toml"
    preamble = json.dumps(AGENT)[1:-1]
    agents.write_text(agents.read_text().replace("log start", f"{preamble}log start"))
    clone.write({".gemba/agents.toml": agents.read_text()})
    for host, own in ((hosts.alpha, repo), (hosts.beta, clone)):
        own.env = host.service.env
        own.configure('[dispatch]\nagent = "worker"')
        host.share(own)
    repo.add_bead("e", issue_type="epic", description="The plan is a secret.")
    api = hosts.alpha.service.api

    def both_ask_for_work():
        queues = api("POST", "/work_pools/gemba/queues/filter", {})
        return {"alpha", "beta"} == {each["name"] for each in queues if each["status"] == "READY"}

    wait_for(both_ask_for_work, "both workers")
    yield SimpleNamespace(**vars(hosts), remote=remote, clone=clone, crew=crew, api=api)
    print(hosts.alpha.log()[-5000:], hosts.beta.log()[-5000:], sep="\n\n")


def agent_of(fleet, bead):
    return agent_processes(fleet.crew.folder.parent, bead)[0]


def await_epic(repo, fleet):
    with fleet.alpha.service.at_home():
        ended = wait_for(
            lambda: [each for each in epics.recent_epics(repo.project, 0) if each.ended_at],
            timeout=240,
        )
    return ended[0].status


def await_news_of_beta(repo, fleet):
    with fleet.alpha.service.at_home():
        wait_for(
            lambda: [
                each
                for each in placements.unsettled(repo.project)
                if each.host == "beta" and each.session
            ]
        )


def files_on(repo, branch):
    return set(repo.git("ls-tree", "--name-only", branch).split())


def test_an_epic_spreads_and_a_rollback_goes_to_the_worktree(repo, fleet):
    crew, clone = fleet.crew, fleet.clone
    repo.add_bead("a", parent="e")
    repo.add_bead("b", parent="e", description="Use the blue paint.")
    repo.add_bead("c", parent="e", after=["a", "b"])
    for each in (repo, clone):
        each.configure('[verify]\ncommand = "test -e README.md"')
    crew.hold("a", "b")
    started = repo.gemba("dispatch", "e")
    crew.await_start("a", "b")
    (session,) = fleet.beta.sessions(clone)
    assert session.bead == "b" and [each.bead for each in fleet.alpha.sessions(repo)] == ["a"]
    assert repo.refused("dispatch", "b")["code"] == "bead_claimed"
    prompt = (crew.folder / "b.prompt").read_text()
    assert "blue paint" in prompt and "The plan is a secret." in prompt
    assert all(AUTH not in (crew.folder / f"{bead}.env").read_text() for bead in "ab")

    await_news_of_beta(repo, fleet)
    away = {"bead": "b", "host": "beta", "session": session.id, "epic": "e"}
    assert repo.gemba("status")["elsewhere"] == [away]
    assert repo.refused("peek", "b")["code"] == "on_another_host"
    saved = repo.gemba("checkpoint", "create", "--session", "b")
    assert saved["host"] == "beta"
    assert saved["id"] in [each["id"] for each in clone.gemba("checkpoint", "list")]
    draft = session.worktree / "b.draft"
    written = draft.read_text()
    draft.write_text("spoilt")
    plan = repo.gemba("rollback", saved["id"], "--session", "b")
    assert draft.read_text() == "spoilt"
    assert repo.gemba("rollback", "--confirm", plan["nonce"])["undo_checkpoint"]
    assert draft.read_text() == written

    crew.release("a")
    crew.release("b")
    assert await_epic(repo, fleet).done == ["a", "b", "c"]
    assert sorted(crew.started()) == ["a", "b", "c"]
    assert {"a", "b"} <= crew.saw("c")
    assert {"a", "b", "c"} <= files_on(repo, "epic/e")
    assert repo.git("rev-parse", "epic/e") == fleet.remote.git("rev-parse", "epic/e")
    assert {repo.bead(each)["status"] for each in "abce"} == {"closed"}
    assert "passed" in repo.bead("b")["comments"][0]["text"]
    assert "test_result" in [item["kind"] for item in repo.gemba("evidence", "b")]
    assert not (clone.path / ".beads").exists()
    seen = [fleet.api("POST", f"/{kind}/filter", {}) for kind in ("flow_runs", "artifacts", "logs")]
    assert started["flow_run_url"].rpartition("/")[2] in str(seen)
    assert "blue paint" not in str(seen)

    # A second lead, whose copy of the beads is behind, finds them done.
    clone.add_bead("e", issue_type="epic")
    clone.add_bead("a", parent="e")
    try:
        assert clone.gemba("dispatch", "e", "--wait")["done"] == ["a"]
    finally:
        fleet.beta.service.stop()
    assert sorted(crew.started()) == ["a", "b", "c"]


def test_an_epic_needs_a_host_unless_it_is_not_shared_and_then_stays_here(repo, fleet):
    repo.add_bead("a", parent="e")
    queues = [f"/work_pools/gemba/queues/{name}" for name in ("alpha", "beta")]
    try:
        for queue in queues:
            fleet.api("PATCH", queue, {"is_paused": True})
        assert repo.refused("dispatch", "e")["code"] == "no_host"
    finally:
        for queue in queues:
            fleet.api("PATCH", queue, {"is_paused": False})
    fleet.alpha.share()
    done = repo.gemba("dispatch", "e", "--wait")
    assert done["flow_run_url"].startswith(fleet.alpha.api_url.removesuffix("api"))
    assert fleet.alpha.service.process("server") is None
    assert fleet.remote.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_stock_worker_runs_dispatch_and_its_successor_finds_the_agents(repo, fleet):
    alpha = fleet.alpha
    repo.add_bead("z")
    repo.add_bead("a", parent="e")
    fleet.crew.hold("a", "z")
    repo.gemba("dispatch", "e")
    deployment = fleet.api("GET", "/deployments/name/dispatch/alpha-worker")["id"]
    start = f"/deployments/{deployment}/create_flow_run"
    asked = {"parameters": {"project": str(repo.path), "bead_id": "z"}}
    run = fleet.api("POST", start, asked)
    assert "gemba-host:alpha" in run["tags"]

    alpha.await_session(repo, "z", "working")
    alpha.await_session(repo, "a", "working")
    alpha.service.stop()
    alpha.kill_worker()
    alpha.join()
    alpha.await_worker()
    fleet.crew.release("a")
    fleet.crew.release("z")
    assert await_epic(repo, fleet).done == ["a"]
    alpha.service.await_state(run["id"], "COMPLETED")
    assert sorted(fleet.crew.started()) == ["a", "z"]
    assert repo.bead("z")["status"] == "closed" and "z" in files_on(repo, "bead/z")


def test_a_bead_passes_an_unfit_host_and_a_question_is_answered_in_prefect(repo, fleet):
    for own, command in ((repo, "true"), (fleet.clone, "false")):
        own.configure(f'[verify]\ncommand = "{command}"')
    for bead, script in (("a", "rm a.draft; exit 0"), ("b", "exit 7")):
        repo.add_bead(bead, parent="e")
        fleet.crew.instruct(bead, script)
    repo.gemba("dispatch", "e")
    run_id = fleet.alpha.await_session(repo, "a", "prompting").flow_run_id
    asked = repo.await_escalation("no_change")["id"]
    answer = {"run_input": {"decision": "approve", "escalation": asked}}
    fleet.alpha.service.await_state(run_id, "PAUSED")
    wait_for(
        lambda: fleet.api("POST", f"/flow_runs/{run_id}/input/filter", {"prefix": ""}), "a form"
    )
    assert fleet.api("POST", f"/flow_runs/{run_id}/resume", answer)["status"] == "ACCEPT"

    epic = await_epic(repo, fleet)
    assert (epic.done, epic.failed) == (["a"], ["b"])
    assert "On alpha" in epic.reasons["b"] and "7" in epic.reasons["b"]
    assert fleet.beta.sessions(fleet.clone) == [] and sorted(fleet.crew.started()) == ["a", "b"]
    assert repo.bead("b")["status"] == "open" and "assignee" not in repo.bead("b")


def test_agents_wait_out_a_silent_server_and_end_with_their_epic(repo, fleet):
    fleet.alpha.share(repo, lease_seconds=LEASE_SECONDS)
    for bead in "ab":
        repo.add_bead(bead, parent="e")
    fleet.crew.hold("a", "b")
    run_id = repo.gemba("dispatch", "e")["flow_run_url"].rpartition("/")[2]
    fleet.crew.await_start("a", "b")
    agent, server = agent_of(fleet, "b"), psutil.Process(fleet.server.pid)
    family = [server, *server.children(recursive=True)]
    try:
        for each in family:
            each.suspend()
        fleet.beta.await_session(fleet.clone, "b", "suspended")
        assert agent.status() == psutil.STATUS_STOPPED
    finally:
        for each in family:
            each.resume()
    fleet.beta.await_session(fleet.clone, "b", "working")
    assert agent.status() != psutil.STATUS_STOPPED

    fleet.alpha.service.set_state(run_id, "CANCELLING")
    fleet.alpha.service.await_state(run_id, "CANCELLED")
    with fleet.alpha.service.at_home():
        wait_for(lambda: not placements.unsettled(repo.project, "e"), "the beads")
    assert {repo.bead(each)["status"] for each in "ab"} == {"open"}
    fleet.beta.await_session(fleet.clone, "b", "canceled")
    assert not agent.is_running() and sorted(fleet.crew.started()) == ["a", "b"]


def test_a_killed_host_gives_its_bead_back_and_keeps_its_work(repo, fleet):
    crew, clone = fleet.crew, fleet.clone
    fleet.alpha.share(repo, lease_seconds=LEASE_SECONDS)
    for bead in "ab":
        repo.add_bead(bead, parent="e")
    crew.hold("a", "b")
    repo.gemba("dispatch", "e")
    crew.await_start("a", "b")
    await_news_of_beta(repo, fleet)
    first = agent_of(fleet, "b")
    fleet.beta.kill_worker()

    def is_frozen():
        given_back = "withdrawn" in fleet.remote.git("log", "--format=%s", "refs/gemba/tickets/b")
        frozen = first.status() == psutil.STATUS_STOPPED
        assert frozen or not given_back
        return frozen

    wait_for(is_frozen, "the guard to freeze the agent")
    wait_for(lambda: crew.started().count("b") == 2, "a second agent")
    wait_for(lambda: not first.is_running(), "the guard to end the first agent")
    crew.release("a")
    crew.release("b")
    assert await_epic(repo, fleet).done == ["a", "b"]
    assert repo.git("show", "epic/e:b.draft") == str(fleet.alpha.service.home)
    assert "beta stopped answering" in repo.bead("b")["comments"][0]["text"]

    lost = fleet.beta.await_session(clone, "b", "canceled")
    assert "taken back" in lost.detail
    assert (lost.worktree / "b.draft").read_text() == f"{fleet.beta.service.home}\n"
    assert repo.refused("checkpoint", "create", "--session", lost.id)["code"] == "host_away"
