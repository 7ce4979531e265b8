"""The turn controls, which every agent that Gemba steers must honour. The CLIs are real."""

import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from gemba_tasks.agents.acp.shipped import cli_of
from gemba_tasks.agents.providers import provider_named
from gemba_tasks.agents.registry import built_in_profiles
from gemba_tasks.ledger.events import events_of
from tests.support import agent_homes
from tests.support.claude import guarded
from tests.support.model_script import Call, Fail, Hang, Mcp, Say, Shell
from tests.support.on_bead import OnBead

pytestmark = pytest.mark.slow

STEERED = ["claude", "codex", "gemini", "copilot", "qwen", "opencode-acp"]
COMMIT = "git add -A && git commit -q -m Work"


@pytest.fixture(params=STEERED)
def profile(request, repo, model, tmp_path):
    """A shipped profile, whose CLI talks to the scripted model."""
    profile = next(each for each in built_in_profiles() if each.name == request.param)
    name = profile.name.removesuffix("-acp")
    trusted = {"trusted": repo.path} if name == "claude" else {}
    repo.env |= getattr(agent_homes, f"{name}_env")(tmp_path / "home", model, **trusted)
    # As for a user, the sandbox opens only the folders that the profile needs.
    repo.env |= agent_homes.CONVERSATION | {"GEMBA_SANDBOX__WRITE": "[]"}
    return profile


def dispatch(repo, profile, bead, *options, env=None):
    repo.add_bead(bead)
    repo.gemba("dispatch", bead, "--agent", profile.name, *options, env=env)
    return OnBead(repo, bead)


def processes(agent):
    running = psutil.process_iter(["cwd", "cmdline"], ad_value=[])
    return [each for each in running if each.info["cwd"] == str(agent.session.worktree)]


def roll_back(repo, *target):
    plan = repo.gemba("rollback", "--session", "app-1", *target)
    repo.gemba("rollback", "--confirm", plan["nonce"])
    return str(plan)


def test_the_turn_controls(profile, repo, model, service):
    promised = provider_named(profile.provider).traits(profile)
    agent = works_unprompted_in_the_sandbox(profile, repo, model)
    assert agent.session.traits == promised
    takes_a_turn_and_takes_it_back(agent, repo, model)
    if promised.reports_tokens:
        used = 110 * len(model.requests)
        agent.until(lambda: agent.session.tokens_in + agent.session.tokens_out == used, "tokens")
    else:
        assert agent.gemba("show")["tokens"] is None
        repo.add_bead("app-3")
        order = ("dispatch", "app-3", "--agent", profile.name)
        refusal = repo.refused(*order, env={"GEMBA_BUDGET__BEAD__TOKENS": "1000"})
        assert refusal["code"] == "tokens_not_reported"
    is_interrupted(agent, model)
    if profile.provider == "acp":
        assert cli_of(profile).abilities.resumes
        resumes_after_a_crash(agent, model)
    if "rollback_conversation" not in promised.lacks:
        roll_back(repo, "--turns", len(agent.turns))
        assert agent.turn("From nothing").number == 1
        assert not model.requests[-1].mentions("Your task is bead")
    agent.gemba("end")
    agent = asks_where_it_is_unconfined(profile, repo, model)
    if profile.provider == "acp":  # The others word these in their own ways, tested beside them.
        reports_no_credit_and_a_limit(agent, profile, model)


def works_unprompted_in_the_sandbox(profile, repo, model):
    work = Shell(
        f"touch {repo.path}/stray; echo x >> ~/.gemini/GEMINI.md; echo A > a.txt && {COMMIT}"
    )
    done = Mcp("report_state", {"state": "bead-done"})
    model.when("Your task is bead app-1", work, done, Say("The first is in."))
    agent = dispatch(repo, profile, "app-1", "--keep")

    agent.until(lambda: agent.session.state == "completed", "the bead to close")
    assert repo.git("show", "bead/app-1:a.txt") == "A" and not (repo.path / "stray").exists()
    assert not any(each.read_text() for each in Path(repo.env["HOME"]).glob(".gemini/*.md"))
    tools = [each.data for each in events_of(agent.session) if each.kind == "tool"]
    assert any("echo A > a.txt" in each["summary"] for each in tools)
    return agent


def takes_a_turn_and_takes_it_back(agent, repo, model):
    text = "/help with the zebra, naïve as it is\n!touch ran"
    model.when("the zebra", Shell(f"echo Z > z.txt && {COMMIT}"), Say("The second is in."))
    first_commit = repo.git("rev-parse", "bead/app-1")
    agent.turn(text)
    assert text in model.requests[-1].prompt
    agent.until(lambda: agent.turns[-1].checkpoint, "the turn's checkpoint")
    thread = [(turn["reply"], turn["files"]) for turn in agent.gemba("thread")["turns"]]
    assert thread == [("The first is in.", ["a.txt"]), ("The second is in.", ["z.txt"])]

    forgets = "rollback_conversation" not in agent.session.traits.lacks
    assert ("cannot fork" in roll_back(repo, "--turns", 1)) != forgets
    assert not (agent.session.worktree / "z.txt").exists()
    assert repo.git("rev-parse", "bead/app-1") == first_commit
    assert agent.turn("Think of the yak").number == 2
    request = model.requests[-1]
    assert request.mentions("The first is in.") and request.mentions("zebra") != forgets
    if forgets:
        roll_back(repo, "undo")
        agent.turn("And now?")
        assert model.requests[-1].mentions("zebra") and not model.requests[-1].mentions("the yak")
        assert (agent.session.worktree / "z.txt").exists()


def is_interrupted(agent, model):
    def is_sleeping():
        return any(each.info["cmdline"] == ["sleep", "600"] for each in processes(agent))

    thinking = Hang()
    model.when("Think it over", thinking, Say("Thought."))
    model.when("Then wait", Shell("echo 600 | xargs sleep"))  # Some refuse a bare sleep.
    assert agent.send("Think it over") == "confirmed"
    agent.until(thinking.reached.is_set, "the model to be asked")
    assert agent.send("Then wait") == "queued"
    thinking.release()
    agent.until(is_sleeping, "the command")
    agent.gemba("interrupt")
    assert agent.turns[-1].ending == "interrupted"
    agent.until(lambda: not is_sleeping(), "the command's end")

    assert agent.turn("Carry on").reply == "OK."
    assert sum("Then wait" in prompt for prompt in model.requests[-1].prompts) == 1


def resumes_after_a_crash(agent, model):
    thinking = Hang()
    model.when("Think forever", thinking)
    model.when("Where were we?", Say("Here."))  # Qwen Code joins it to the unanswered turn.
    agent.send("Think forever")
    agent.until(thinking.reached.is_set, "the model to be asked")
    for each in processes(agent):
        if "acp" in each.info["cmdline"][1:3] or "--acp" in each.info["cmdline"][1:4]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    crash = agent.escalation("provider_error")
    assert "exited with status" in crash.prompt
    number = len(agent.turns) + 1
    agent.respond(crash, "modify", "Where were we?")
    assert agent.ended(number).ending == "finished"
    assert model.requests[-1].mentions("The first is in.")


def asks_where_it_is_unconfined(profile, repo, model):
    def asking(name):
        if profile.name == "codex":
            outside = {"sandbox_permissions": "require_escalated", "justification": "To go on."}
            return Call("exec_command", {"cmd": f"echo ran > {name}", **outside})
        return guarded(name) if profile.name == "claude" else Shell(f"echo ran > {name}")

    model.when("Your task is bead app-2", asking("allowed"), asking("refused"))
    agent = dispatch(repo, profile, "app-2", env={"GEMBA_SANDBOX__ENABLED": "false"})
    for name, decision in (("allowed", "approve"), ("refused", "deny")):
        request = agent.escalation("permission_prompt")
        assert f"echo ran > {name}" in request.prompt
        assert not (agent.session.worktree / name).exists()
        agent.respond(request, decision)
    agent.ended(1)
    assert [path.name for path in agent.session.worktree.glob("*ed")] == ["allowed"]
    return agent


def reports_no_credit_and_a_limit(agent, profile, model):
    def ending(prompt):
        agent.turn(prompt)
        return [each.data for each in events_of(agent.session) if each.kind == "turn_ended"][-1]

    limit = Fail(429, "Rate limit reached. Please retry in 3600s", headers={"retry-after": 3600})
    model.when("Go too fast", limit)
    model.when("Once more", Say("Slower."))
    if profile.name != "qwen":  # It retries for two minutes first.
        limited = ending("Go too fast")
        assert limited["ending"] == "limited" and 3500 < limited["retry_at"] - time.time() < 3600
        agent.turn("Once more")
        assert model.requests[-1].mentions("Go too fast")
    model.when("Spend", Fail(402, "Insufficient credits"))
    assert ending("Spend")["no_credit"]
