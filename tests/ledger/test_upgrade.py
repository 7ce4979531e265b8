"""The released Gemba is upgraded in the middle of a night."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import tools
from tests.support.crew import Crew
from tests.support.service import Service
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.long]

RELEASED = "f6cef19"
PACKAGES = {
    "gemba_tasks": "gemba_tasks",
    "flows": "gemba_flows",
    "deployments": "gemba_deployments",
}
ASKS_ONCE = (
    'grep -q "operator answers" "$GEMBA_PROMPT_FILE"'
    ' || { gemba-ask --kind blocker --text "Which?"; exit; }'
)


class Installation:
    """An environment with one version of Gemba at a time. It borrows this one's libraries."""

    def __init__(self, folder, repo, env):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        (self.packages,) = folder.glob("lib/*/site-packages")
        (self.packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        self.command = [folder / "bin/python", "-P", "-m", "gemba_tasks.cli", "-C", repo.path]
        self.env = self.full_env = os.environ | env

    def install(self, source):
        self.env = dict(self.full_env)
        if source != tools.CHECKOUT:  # The released version refuses a setting that it lacks.
            del self.env["GEMBA_HOST__KEEP_AWAKE"]
        for folder, package in PACKAGES.items():
            shutil.rmtree(self.packages / package, ignore_errors=True)
            shutil.copytree(source / folder, self.packages / package, copy_function=shutil.copy)

    def __call__(self, *args):
        done = subprocess.run(
            [*self.command, "--json", *args], env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)


def released_source(folder):
    archive = subprocess.run(["git", "archive", RELEASED], cwd=tools.CHECKOUT, capture_output=True)
    if archive.returncode:
        tools.missing(f"the commit {RELEASED}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def test_what_the_released_version_stored_is_whole_and_its_agents_finish(repo, tmp_path):
    tools.require("tmux")
    service, crew = Service(tmp_path / "state"), Crew(repo, tmp_path / "gates")
    gemba = Installation(tmp_path / "venv", repo, service.env)
    repo.configure('[verify]\ncommand = "test ! -e broken"')
    repo.add_bead("e", issue_type="epic")
    for bead, after in {"a": [], "b": ["a"], "c": ["b"]}.items():
        repo.add_bead(bead, parent="e", after=after)
    for bead in ("done", "asks", "kept"):
        repo.add_bead(bead)
    stays = "touch work; git add work; git commit -qm Work; gemba-state bead-done; sleep 600"
    repo.add_agent("stayer", stays, preamble="first_message")
    crew.instruct("asks", ASKS_ONCE)
    crew.hold("b")

    def stored():
        sessions = gemba("status", "--all")["sessions"]
        lasting = ("id", "bead", "state", "branch", "worktree", "pane_id", "start_checkpoint")
        return {
            "sessions": [{name: each[name] for name in lasting} for each in sessions],
            "escalations": [(each["id"], each["prompt"]) for each in gemba("escalations")],
            "evidence": [each["summary"] for each in gemba("evidence", "done")],
            "checkpoints": {each["id"] for each in gemba("checkpoint", "list")},
        }

    try:
        gemba.install(released_source(tmp_path / "released"))
        repo.write({"notes.txt": "mine"})
        gemba("checkpoint", "create", "--project", "--label", "evening")
        gemba("dispatch", "done", "--wait")
        gemba("dispatch", "kept", "--agent", "stayer", "--keep", "--wait")
        gemba("dispatch", "asks")
        gemba("dispatch", "e")
        crew.await_start("b")
        wait_for(lambda: gemba("escalations"))
        wait_for(
            lambda: any("after turn 1" in each["summary"] for each in gemba("evidence", "asks"))
        )
        wait_for(lambda: gemba("show", "b")["command"])
        before = stored()

        gemba.install(tools.CHECKOUT)
        after = stored()
        assert before.pop("checkpoints") <= after.pop("checkpoints") and after == before
        assert len(list(service.home.glob("projects/*/ledger.format-1.db"))) == 1

        gemba("respond", before["escalations"][0][0], "approve")
        crew.release("b")
        wait_for(lambda: gemba("show", "e")["state"] == "done", lambda: gemba("status"))
        wait_for(lambda: gemba("show", "asks")["state"] == "completed", lambda: gemba("status"))
        assert sorted(crew.started()) == ["a", "asks", "asks", "b", "c", "done"]
        assert {"a", "b", "c"} < set(repo.git("ls-tree", "--name-only", "epic/e").split())
        assert gemba("end", "kept")["state"] == "completed"
        assert len(gemba("beads", "show", "kept")["comments"]) == 1

        repo.write({"notes.txt": "spoiled"})
        gemba("rollback", "--confirm", gemba("rollback", "evening", "--path", "notes.txt")["nonce"])
        assert (repo.path / "notes.txt").read_text() == "mine"
        assert gemba("checkpoint", "verify")["ok"]
    finally:
        service.close()
