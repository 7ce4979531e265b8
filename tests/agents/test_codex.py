"""The real Codex under Gemba's driver, against a scripted model."""

import subprocess
import time
from pathlib import Path

import pytest

from tests.agents.watching import Watched
from tests.support.agent_homes import CONVERSATION, KEY, codex_env
from tests.support.model_script import Call, Fail, Hang, Mcp, Say, Shell, Write

pytestmark = pytest.mark.slow

TASK = "Your task is bead app-1"
COMMIT = Shell("git add -A && git commit -q -m 'Add a file'")
DONE = Shell("gemba-state bead-done")


@pytest.fixture
def config(repo, model, tmp_path):
    """The user's `config.toml`, for a repository with one bead."""
    repo.env |= codex_env(tmp_path / "codex", model) | CONVERSATION
    repo.add_bead("app-1")
    return tmp_path / "codex/.codex/config.toml"


def outside_the_sandbox(command):
    escalated = {"sandbox_permissions": "require_escalated", "justification": "It is needed."}
    return Call("exec_command", {"cmd": command, **escalated})


def type_in_pane(codex, *keys):
    session = codex.show()
    tmux = session["attach_command"][:3]
    subprocess.run([*tmux, "send-keys", "-t", session["pane_id"], *keys], check=True)


def is_sleeping(codex):
    return any(each.info["cmdline"] == ["sleep", "600"] for each in codex.processes())


def test_a_bead_is_committed_from_the_sandbox_and_closed(repo, service, model, config):
    own = "worktrees/bead-app-1"
    closed = ["config", "hooks/pre-commit", "refs/heads/main", "objects/info/alternates"]
    closed += [f"{own}/commondir", f"{own}/config.worktree"]
    paths = " ".join(f"{repo.path}/.git/{name}" for name in closed)
    probe = f'for path in {paths} "$GEMBA_INBOX/x"; do touch "$path" 2>&1; done; true'
    tidying = Hang()
    report = Mcp("report_state", {"state": "bead-done"})
    reply = Say("\x1b]0;title\x07\x1b[31mAll done.")
    model.when(TASK, Shell(probe), tidying, Write("a.txt", "A\n"), COMMIT, report, reply)
    repo.add_agent("codex", binary="gemba-codex-driver", model="chosen", args=["-a", "never"])
    before = config.read_bytes()

    codex = Watched.dispatch(repo, "app-1", "codex")
    codex.until(tidying.reached.is_set, "the first command")
    repo.git("pack-refs", "--all")
    tidying.release()
    session = codex.until_state("completed")

    assert repo.git("log", "--format=%s", "main..bead/app-1") == "Add a file"
    assert repo.git("show", "bead/app-1:a.txt") == "A"
    assert repo.gemba("beads", "show", "app-1")["status"] == "closed"
    assert (
        len([line for line in model.requests[-1].results[0].splitlines() if "touch:" in line]) == 7
    )
    assert config.read_bytes() == before
    assert model.requests[-1].body["model"] == "chosen"
    assert (session["fidelity"], session["tokens"]) == ("Managed", 110 * len(model.requests))
    transcript = Path(session["transcript"]).read_text()
    assert "* edit: a.txt" in transcript and "All done." in transcript
    assert "\x1b" not in transcript


def test_approvals_and_questions_reach_the_operator(repo, service, model, config):
    outside, repo.env["GEMBA_SANDBOX__WRITE"] = repo.path.parent, "[]"
    model.when(
        TASK,
        outside_the_sandbox(f"touch {outside}/approved"),
        outside_the_sandbox(f"touch {outside}/denied"),
        Write(f"{outside}/typed", "T\n"),
        outside_the_sandbox(f"touch {outside}/redirected"),
    )
    options = [{"label": name, "description": f"Paint it {name}."} for name in ("red", "blue")]
    questions = [
        {"id": part, "header": part, "question": f"Which {part}?", "options": options}
        for part in ("door", "roof")
    ]
    model.when(
        "Ask me instead",
        Call("request_user_input", {"questions": questions}),
        Shell("gemba-ask --kind question --text 'Which port?'"),
    )
    model.when("8080", Write("a.txt", "A\n"), COMMIT, DONE)
    repo.add_agent("codex", binary="gemba-codex-driver", interaction_mode="cautious")
    codex = Watched.dispatch(repo, "app-1", "codex")

    first = codex.answer("permission_prompt", f"touch {outside}/approved", "approve")
    assert (first["source"], first["urgency"]) == ("driver", "blocking")
    codex.asked("permission_prompt", "denied")
    repo.refused("respond", first["id"], "approve")
    type_in_pane(codex, "/approve 1", "Enter")
    codex.until(lambda: "names no open request" in codex.screen(), "the late answer's refusal")
    assert codex.show()["state"] == "prompting"
    codex.answer("permission_prompt", "denied", "deny")

    typed = codex.asked("permission_prompt", f"change: {outside}/typed")
    type_in_pane(codex, "/approve 3", "Enter")
    codex.asked("permission_prompt", "redirected")
    repo.refused("respond", typed["id"], "deny")
    codex.answer("permission_prompt", "redirected", "modify", "Ask me instead")

    assert codex.answer("question", "Which roof?", "modify", "2")["options"] == ["red", "blue"]
    codex.answer("question", "Which door?", "modify", "green")
    assert codex.answer("question", "Which port?", "modify", "8080")["source"] == "reported"
    codex.until_state("completed")

    made = {
        name for name in ("approved", "denied", "typed", "redirected") if (outside / name).exists()
    }
    assert made == {"approved", "typed"}
    answers = "".join(model.requests[-1].results)
    assert '"roof":{"answers":["blue"]}' in answers and '"door":{"answers":["green"]}' in answers


def test_turns_are_sent_once_queued_and_interrupted(repo, service, model, config):
    thinking = Hang()
    model.when(TASK, thinking, Say("First."))
    model.when("Run for long", Shell("sleep 600"))
    model.when("Need leave", outside_the_sandbox("touch ../never"))
    long_text = "!touch ran\n/approve 1\n" + "naïve text \\\n" * 8000 + "the end"
    codex = Watched.dispatch(repo, "app-1", "codex")

    assert codex.send(long_text) == "queued"
    type_in_pane(codex, "C-s", "C-z", "C-d", "half a line")
    thinking.release()
    assert codex.until_turn(2)["prompt"] == long_text
    assert [request.prompt for request in model.asked("the end")] == [long_text]
    codex.asked("turn_unfinished")
    codex.attach_and_see("Turn ended")

    assert codex.send("Run for long") == "confirmed"
    codex.until(lambda: is_sleeping(codex), "the command")
    assert codex.send("Dropped") == "queued"
    repo.gemba("interrupt", "app-1")
    session = codex.show()
    assert session["state"] == "ready" and "dropped 1 queued turn" in session["detail"]
    codex.until(lambda: not is_sleeping(codex), "the command's end")

    repo.gemba("pause", "app-1")
    assert "paused" in repo.refused("send", "app-1", "Too early")["message"]
    repo.gemba("resume", "app-1")
    type_in_pane(codex, "C-u", "Need leave", "Enter")
    request = codex.asked("permission_prompt", "never")
    type_in_pane(codex, "C-c")
    codex.until_turn(4)
    repo.refused("respond", request["id"], "approve")

    endings = [(turn["prompt"][:12], turn["ending"]) for turn in codex.thread()[2:]]
    assert endings == [("Run for long", "interrupted"), ("Need leave", "interrupted")]
    assert model.requests[-1].prompt == "Need leave"
    assert not model.asked("Dropped") and not model.asked("Too early")


def test_errors_are_escalated_and_limits_are_waited_out(repo, service, model, config):
    config.write_text(
        f'chatgpt_base_url = "{model.url}"\n'
        + config.read_text().replace(
            'env_key = "SCRIPTED_MODEL_KEY"', "requires_openai_auth = true"
        )
    )
    model.when(TASK, Fail(400, "the request is malformed"))
    model.when("After the error", Fail(401, "the key was revoked"))
    limit = Fail(429, type="usage_limit_reached", headers={"x-codex-primary-used-percent": 100})
    reaching_it = Hang()
    codex = Watched.dispatch(repo, "app-1", "codex")

    codex.answer("login_required", "codex login", "approve")
    codex.until(lambda: "Request 2" in codex.screen(), "it to ask again")
    login = [Path(repo.env["HOME"], "bin/codex"), "login", "--with-api-key"]
    subprocess.run(login, input=KEY.encode(), env=repo.env, check=True, capture_output=True)
    codex.answer("login_required", "", "approve")
    codex.answer("provider_error", "failed: the request is malformed", "modify", "After the error")

    refusal = codex.asked("provider_error", "the key was revoked")
    assert "codex login" in refusal["prompt"]
    model.when("", Write("a.txt", "A\n"), COMMIT, DONE)
    model.when("With a new key", reaching_it, limit)
    repo.gemba("respond", refusal["id"], "modify", "With a new key")
    codex.until(reaching_it.reached.is_set, "the third turn")
    limit.headers["x-codex-primary-reset-at"] = int(time.time()) + 3
    reaching_it.release()
    codex.until_state("completed")

    endings = [turn["ending"] for turn in codex.thread()]
    assert endings == ["error", "error", "limited", "finished"]
    assert model.requests[-1].mentions(TASK)


def test_a_profile_that_cannot_work_is_refused_before_the_claim(repo, service):
    repo.add_bead("app-1")
    driver = {"binary": "gemba-codex-driver"}
    repo.add_agent("absent", **driver, toml='env = { PATH = "/nowhere" }')
    repo.add_agent("misspelt", **driver, args=["--sandbox", "open"])
    repo.add_agent("boxed", **driver, toml='[agent.container]\nimage = "busybox"')
    causes = {"absent": "needs codex", "misspelt": "workspace-write", "boxed": "needs Python"}

    for agent, cause in causes.items():
        assert cause in repo.refused("dispatch", "app-1", "--agent", agent)["message"]
    assert repo.gemba("beads", "show", "app-1")["status"] == "open"
    assert repo.git("branch", "--list", "bead/*") == ""
