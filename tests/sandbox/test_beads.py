"""`bd` and `gemba beads` inside the sandbox, answered from outside."""

import json
import os

import pytest

from gemba_tasks.agents.providers import refresh
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from tests.support.bd import bd_repo, bd_server  # noqa: F401
from tests.support.waiting import wait_for


def answered(session, script, status=0):
    """Run a script as the agent, while the session is synced as the service does."""
    session.launch(f"({script}) > said 2>&1")
    wait_for(lambda: refresh(session.session) and session.poll())
    assert session.poll().status == status
    session.stop()
    return (session.session.worktree / "said").read_text()


def test_beads_are_read_and_nothing_else_is_done_to_them(bench, repo, tmp_path):
    repo.add_bead("app-1", description="The task")
    repo.add_bead("app-2", after=["app-1"])
    tracker = (repo.path / ".beads/issues.jsonl").read_bytes()
    session = bench.session()

    assert [bead["id"] for bead in json.loads(answered(session, "bd ready --json"))] == ["app-1"]
    assert json.loads(answered(session, "gemba --json beads show app-2"))["id"] == "app-2"
    assert "Blockers:\napp-1" in answered(session, "bd show app-2")
    assert "bead-done" in answered(session, "bd update app-1 --claim; bd close app-1; bd sync")
    for wrong in ("close app-2", f"export -o {tmp_path}/out", "create T --body-file README.md"):
        assert "is not available here" in answered(session, f"bd {wrong}", status=2)
    assert "app-9" in answered(session, "bd show app-9", status=3)
    assert "only `gemba beads`" in answered(session, "gemba end app-2", status=3)
    assert (repo.path / ".beads/issues.jsonl").read_bytes() == tracker
    assert not (tmp_path / "out").exists()


def test_a_check_gets_the_real_bd(bench, tmp_path):
    (tmp_path / "bd").write_text('#!/bin/sh\necho real "$@"')
    (tmp_path / "bd").chmod(0o755)
    bench.env["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    assert bench.session().sh("bd hooks run pre-commit; bd version") == "real version"


@pytest.mark.slow
def test_the_real_bd_links_a_filed_bead_to_its_origin(bd_repo):  # noqa: F811
    with caller.acting_for(caller.environment() | bd_repo.env):
        store = open_store(bd_repo.project)
        found = store.add("Found", origin=(origin := store.add("Origin").id))
        assert store.load().is_ready(found)
    (link,) = found.as_json()["dependencies"]
    assert (link["type"], link["depends_on_id"]) == ("discovered-from", origin)
