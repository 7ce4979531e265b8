"""`gemba plan`: filing a plan, giving it again, and having an agent draft one."""

import json
import os
import pty
import re
import subprocess

import pytest

from gemba_tasks.beads.outline import read_outline
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused
from gemba_tasks.epics import edits
from gemba_tasks.epics.plan_beads import changes_for, file_plan
from gemba_tasks.ledger import epics
from tests.support.github import HOST, GitHub
from tests.support.model_script import Say, Shell
from tests.support.repo import GEMBA
from tests.support.tools import CHECKOUT

PLAN = """\
# Shop
For the shop.
## View
After: API
Show it.
## API
Serve it.
Acceptance: it answers.
## Docs
After: View
"""


def give(repo, text, agree=lambda shown: None, **options):
    outline, graph = read_outline(text, "plan.md"), open_store(repo.project).load()
    return file_plan(repo.project, graph, outline, "plan.md", agree, **options)


def open_beads(repo):
    """The title of each unfinished task, with those of its blockers."""
    graph = open_store(repo.project).load()
    return {
        bead.title: sorted(each.title for each in graph.own_blockers(bead.id))
        for bead in graph.beads.values()
        if bead.is_active and not bead.is_container
    }


def test_a_plan_is_filed_once_and_follows_its_edits_in_every_store(any_repo, store):
    any_repo.write({"plan.md": PLAN})
    filed = any_repo.gemba("plan", "plan.md", "--yes")
    epic, (view, api, docs) = filed["epic"], filed["beads"]
    graph, before = store.load(), store.snapshot()
    assert open_beads(any_repo) == {"View": ["API"], "API": [], "Docs": ["View"]}
    assert sorted(each.id for each in graph.children(epic)) == [view, api, docs]
    assert (graph.get(epic).description, graph.get(view).title) == ("For the shop.", "View")
    assert graph.get(api).acceptance_criteria == "it answers."

    assert any_repo.gemba("plan", "-", stdin=PLAN) == filed
    assert store.snapshot() == before

    store.comment(view, "Mind the colours.")
    edited = "# Store\n## View\nShow it well.\n## The API\nAfter: View\nServe it.\n## Tests"
    changes = give(any_repo, edited)
    assert changes.ids == [view, api, f"{epic}.4"]
    assert open_beads(any_repo) == {"View": [], "The API": ["View"], "Tests": []}
    graph = store.load()
    assert (graph.get(epic).title, graph.get(view).description) == ("Store", "Show it well.")
    assert graph.get(docs).status == "closed" and not graph.get(api).acceptance_criteria
    fields = graph.get(view).fields  # bd 0.62 exports only the number of comments.
    assert (fields.get("comment_count") or len(fields["comments"])) == 1

    assert give(any_repo, PLAN).ids == [view, api, docs]
    assert open_beads(any_repo) == {"View": ["API"], "API": [], "Docs": ["View"]}
    assert store.add("By hand", parent=epic).id == f"{epic}.5"


def test_with_no_terminal_it_draws_the_graph_and_files_nothing(repo):
    done = repo.run("plan", "-", stdin=PLAN, status=3)
    assert re.search(r"├─ (\S+)\.1  P2  View  ← \1\.2\n", done.stdout) and "--yes" in done.stderr
    assert not (repo.path / ".beads").exists()
    assert "cannot read nothing.md" in repo.refused("plan", "nothing.md")["message"]


@pytest.mark.parametrize(("answer", "status", "beads"), [("n", 3, 0), ("y", 0, 3)])
def test_at_a_terminal_it_asks(repo, answer, status, beads):
    repo.write({"plan.md": PLAN})
    ours, theirs = pty.openpty()
    try:
        os.write(ours, f"{answer}\n".encode())
        command = [GEMBA, "plan", "plan.md"]
        done = subprocess.run(command, cwd=repo.path, stdin=theirs, stdout=theirs, stderr=theirs)
        assert b"File 3 beads in the new epic" in os.read(ours, 9999)
    finally:
        os.close(ours)
        os.close(theirs)
    assert (done.returncode, len(open_beads(repo))) == (status, beads)


def test_changes_made_by_hand_outlast_the_plan(repo):
    first = give(repo, PLAN)
    view, api, docs = first.ids
    edits.update_bead(repo.project, view, {"title": "Page", "description": "Mine."})
    edits.unlink_beads(repo.project, view, api)
    edits.link_beads(repo.project, docs, api)
    edits.add_bead(repo.project, "Extra", parent=first.epic)

    assert not give(repo, PLAN).beads
    give(repo, PLAN.replace("After: View", "").replace("Show it.", "Show it.\nDone when: shown"))

    assert open_beads(repo) == {"Page": [], "API": [], "Docs": ["API"], "Extra": []}
    assert (repo.bead(view)["description"], repo.bead(view)["acceptance_criteria"]) == (
        "Mine.",
        "shown",
    )


def test_beads_in_work_or_done_are_left_as_they_are(repo):
    first = give(repo, PLAN)
    view, api, docs = first.ids
    edits.close_beads(repo.project, [api])
    epic = open_store(repo.project).load().get(first.epic)
    epics.begin(repo.project, epic, "run", "", {}, retry_failed=True)
    epics.add_child(repo.project, epic.id, view, "child")

    changes = give(repo, "# Shop\nFor the shop.\n## API\nOther text.\n## Docs")

    assert changes.marks == {
        api: "left as it is: it is closed",
        view: "left as it is: it has an agent",
        docs: "changed",
    }
    assert open_beads(repo) == {"View": ["API"], "Docs": []}


def test_a_finished_plan_is_not_filed_again_and_its_file_can_hold_the_next(repo):
    first = give(repo, "# Tonight\n- A\n- Update the docs")
    edits.close_beads(repo.project, [first.epic, *first.ids])

    assert not give(repo, "# Tonight\n- A\n- Update the docs").beads
    assert give(repo, "# Tonight\n- [x] A\n- Update the docs\n- C").epic == first.epic
    assert repo.bead(first.epic)["status"] == "open" and open_beads(repo) == {"C": []}
    edits.close_beads(repo.project, [first.epic, f"{first.epic}.3"])

    assert give(repo, "# Tonight\n- [x] B\n- Update the docs").epic != first.epic
    assert give(repo, "# Tonight\n- [ ] b\n- Update the docs").beads and "b" in open_beads(repo)
    assert give(repo, "# Tonight\n- B\n- Update the docs", new=True).is_new


def test_a_filing_that_was_cut_short_is_finished(repo):
    store = open_store(repo.project)
    whole = changes_for(read_outline(PLAN, "plan.md"), "plan.md", store.load(), "app-1")
    store.save([whole.beads["app-1"], whole.beads["app-1.2"]])  # As a large import of bd's may be.

    assert give(repo, PLAN).epic == "app-1"
    assert open_beads(repo) == {"View": ["API"], "API": [], "Docs": ["View"]}
    assert len(store.load().beads) == 4


def test_plans_given_at_once_make_one_epic(repo):
    repo.write({"plan.md": PLAN})
    started = [repo.start("--json", "plan", "plan.md", "--yes") for _ in range(3)]
    assert len({json.loads(each.communicate()[0])["epic"] for each in started}) == 1
    assert len(open_store(repo.project).load().beads) == 4


def test_only_what_was_shown_is_filed(repo):
    first = give(repo, PLAN)

    def meanwhile(shown):
        edits.add_bead(repo.project, "Extra", parent=first.epic)

    with pytest.raises(Refused, match="changed while the plan was shown"):
        give(repo, f"{PLAN}## More", meanwhile)
    assert "More" not in open_beads(repo)


def test_the_plan_in_the_docs_is_drawn_as_they_say(repo):
    page = (CHECKOUT / "docs/plans.md").read_text()
    text, drawn = re.search(r"(?s)```markdown\n(.*?)```\s+```text\n(.*?)\nFile", page).groups()
    shown = repo.run("plan", "-", "--yes", stdin=text).stdout
    assert shown.startswith(drawn.replace("app-k3f9", shown.split()[0]))


@pytest.mark.slow
def test_an_issue_becomes_an_epic(repo, tmp_path):
    with GitHub(tmp_path / "github") as github:
        github.host(repo)
        github.issues[7] = {"title": "Shop", "body": "- [x] API\r\n- [ ] View\r\n  After: API"}
        url = f"https://{HOST}/acme/app/issues/7"

        filed = repo.gemba("plan", url, "--yes")

        assert open_beads(repo) == {"View": ["API"]} and repo.bead(filed["epic"])["title"] == "Shop"
        assert repo.gemba("plan", f"{url}#issuecomment-1") == filed


@pytest.mark.slow
def test_claude_code_drafts_a_plan_and_cannot_write(claude, repo, model):
    def hand_in(after):
        text = f"# Shop\n## API\nAcceptance: $(ls)\n## View\nAfter: {after}\nAcceptance: shown"
        return Shell(f"touch graffiti; bd create Mine; gemba-plan <<END\n{text}\nEND")

    model.when("Draft a plan", hand_in("Nowhere"), Say("Drafted."))
    model.when('line 5: no bead is called "Nowhere"', hand_in("API"), Say("Mended."))
    repo.write({"idea.txt": "We need a shop."})
    before = open_store(repo.project).snapshot()

    fix = repo.refused("plan", "idea.txt", "--agent", "claude", "--trust")["fix"]

    assert open_store(repo.project).snapshot() == before and "plan-" not in repo.git(
        "worktree", "list"
    )
    draft = repo.project.state / re.search(r"plans/plan-\w+\.md", fix)[0]
    draft.write_text(draft.read_text().replace("## View", "## Page"))
    api, _ = repo.gemba("plan", "idea.txt", "--agent", "claude", "--yes")["beads"]
    assert repo.bead(api)["acceptance_criteria"] == "README.md"
    assert open_beads(repo)["Page"] == ["API"]
    [session] = repo.gemba("status", "--all")["sessions"]
    assert (session["role"], session["state"]) == ("planner", "completed")


@pytest.mark.slow
def test_a_task_runs_with_no_bead_first_and_a_silent_planner_fails(service, repo):
    repo.add_agent("coder", 'grep -q "In the README" "$GEMBA_PROMPT_FILE" && echo fixed > typo')

    session = repo.gemba("run", "Fix the typo\nIn the README.", "--wait")

    assert repo.git("show", f"{session['branch']}:typo") == "fixed"
    assert (repo.bead(session["bead"])["status"], session["title"]) == ("closed", "Fix the typo")
    error = repo.refused("plan", "-", "--agent", "coder", stdin="A shop", status=1)
    assert error["code"] == "no_draft" and "gemba peek" in error["fix"]
