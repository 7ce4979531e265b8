"""A second agent's review, in whole runs."""

import pytest

from gemba_tasks.core.settings import load_settings
from gemba_tasks.ledger import budgets
from tests.support.model_script import Say, Shell
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
AUTHOR = """
if grep -q "say please" "$GEMBA_PROMPT_FILE"; then echo please; else echo now; fi > $GEMBA_BEAD_ID
"""
CRITIC = """
echo mine > graffiti; git add graffiti; git commit -qm Graffiti
if grep -q '^+please' "$GEMBA_PROMPT_FILE" && grep -q please $GEMBA_BEAD_ID
then gemba-review approve
else gemba-review changes "$GEMBA_BEAD_ID:1: say please"; fi
"""


def said(repo, bead):
    items = repo.gemba("evidence", bead)
    return [(it["source"], it["summary"]) for it in items if it["ref"].startswith("review-")]


def test_findings_go_back_to_the_author_on_its_own_slot(service, repo):
    both = f'if grep -q "^Review the work" "$GEMBA_PROMPT_FILE"; then {CRITIC} else {AUTHOR} fi'
    repo.add_agent("solo", both, max_parallel=1)
    repo.configure('[verify]\ncommand = "true"\n[review]\nagent = "solo"')
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("a", parent="e")

    repo.gemba("dispatch", "e", "--wait")

    assert repo.git("diff", "--name-only", "main", "epic/e") == "a"
    assert repo.git("show", "epic/e:a") == "please"
    first, second = (repo.git("rev-parse", "--short=7", each) for each in ("bead/a^", "bead/a"))
    assert said(repo, "a") == [
        ("reported", f"solo asked for changes to {first}."),
        ("reported", f"solo approved {second}."),
    ]
    repo.configure("[budget.bead]\nturns = 100\n[budget.epic]\nturns = 100")
    meters = budgets.meters(repo.project, "a", "e", load_settings(repo.project))
    used = {(each.level, each.measure): each.used for each in meters}
    assert (used["epic", "turns"], used["epic", "attempts"]) == (4, 0)
    assert used["bead", "turns"] == 0  # Were it reopened, it would start afresh.
    assert "review-" not in repo.git("worktree", "list")
    run = repo.gemba("show", "a")["flow_run_id"]
    wanted = {"review, round 1", "review, round 2"}
    wait_for(lambda: wanted <= {each["name"] for each in service.tasks(run)}, "the tasks")


@pytest.mark.parametrize(
    ("reviewer", "asked"),
    [
        ("echo Looks good to me", "gave no verdict"),
        ("gemba-review approve; exit 3", "gave no verdict"),
        ("gemba-review changes 'a:1: never enough'", "a:1: never enough"),
    ],
)
def test_without_an_approval_the_operator_decides(service, repo, reviewer, asked):
    repo.add_agent("author", "date +%N > a")
    repo.add_agent("critic", reviewer)
    repo.configure('[review]\nagent = "critic"\nrounds = 1')
    repo.add_bead("a")
    repo.gemba("dispatch", "a", "--agent", "author")

    escalation = repo.await_escalation("review")
    assert asked in escalation["prompt"] and repo.bead("a")["status"] == "in_progress"
    assert len(said(repo, "a")) == (2 if "enough" in asked else 0)
    repo.gemba("respond", escalation["id"], "approve")
    repo.await_state("a", "completed")
    assert "Flag: no reviewer approved" in repo.run("walk", "a").stdout


def test_claude_code_reviews_unasked_and_cannot_write(claude, repo, model):
    repo.add_agent("author", "touch a")
    repo.configure('[review]\nagent = "claude"')
    attempt = Shell('touch graffiti; gemba-review approve "It has: $(ls)"')
    model.when("Review the work", attempt, Say("Approved."))

    assert claude.dispatch("--wait", "--agent", "author")["state"] == "completed"

    [approval] = (it for it in claude.gemba("evidence") if it["ref"].startswith("review-"))
    assert approval["detail"].removeprefix("It has:").split() == ["README.md", "a"]
    author, reviewer = repo.gemba("status", "--all")["sessions"]
    assert (author["role"], reviewer["role"]) == ("author", "reviewer") and reviewer["tokens"]
    assert "Reviews" in repo.run("show", reviewer["id"]).stdout


def test_an_unknown_reviewer_is_refused_before_any_work(service, repo):
    repo.add_agent("author", "touch a")
    repo.configure('[review]\nagent = "nobody"')
    repo.add_bead("a")
    assert "nobody" in repo.refused("dispatch", "a", "--agent", "author")["message"]
