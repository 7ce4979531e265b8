"""What is typed into a form of the Prefect UI, and the advice that comes back."""

import pytest

from gemba_tasks.runs.forms import in_form_words, trimmed
from tests.runs.forms import ending, runs_tagged, submit

DISPATCH = ("project", "bead_id", "base", "reuse")
ROLLBACK = ("project", "target", "worktree", "session", "whole_project", "paths", "turns")


@pytest.mark.parametrize(
    ("advice", "reworded"),
    [
        ("Check --base.", "Check `base`."),
        ("Mend what git names, then use --reuse.", "Mend what git names, then use `reuse`."),
        (
            "Go on:  gemba dispatch a-1 --reuse  (or Retry)",
            "Go on:  run dispatch with `bead_id` set to a-1 and `reuse` switched on  (or Retry)",
        ),
        ("See:  gemba dispatch a-1 --dry-run", None),
        ("See:  gemba status --base", None),
        ("Put it back:  git -C /a rebase --base", None),
        ("Leave out --limit.", None),
        ("Try:  gemba dispatch 'half", None),
    ],
)
def test_flags_become_fields_but_other_commands_stay_whole(advice, reworded):
    assert in_form_words(advice, "dispatch", DISPATCH) == (reworded or advice)


def test_a_flag_may_have_a_field_of_another_name():
    advice = "--turns takes no --path.\nRestore that:  gemba rollback yesterday 14:00 -C '/a b'"
    assert in_form_words(advice, "rollback", ROLLBACK) == (
        "`turns` takes no `paths`.\n"
        "Restore that:  run rollback with `target` set to yesterday 14:00"
        " and `worktree` set to /a b"
    )


def test_space_is_trimmed_unless_a_folder_is_named_with_it(tmp_path):
    (odd := tmp_path / "odd ").mkdir()
    typed = {"project": str(odd), "worktree": f"{tmp_path} ", "target": " ", "bead_id": " "}
    assert trimmed(typed | {"paths": [" a", ""], "turns": 0}, ["bead_id"]) == {
        "project": str(odd),
        "worktree": str(tmp_path),
        "bead_id": "",
        "paths": ["a"],
        "turns": 0,
    }


@pytest.mark.slow
def test_every_form_refuses_a_relative_path_in_its_own_words(service):
    runs = []
    for flow, id_ in service.endpoint.deployments.items():
        schema = service.api("GET", f"/deployments/{id_}")["parameter_openapi_schema"]
        if "project" in schema["properties"]:
            fields = dict.fromkeys(schema.get("required", ()), "x") | {"project": "app"}
            runs.append(submit(service, flow, **fields))

    assert len(runs) > 8
    for run_id in runs:
        said = ending(service, run_id)[1]
        assert said.startswith('Refused: `project` is "app", which is not an absolute path.')
        assert "Set `project` to the absolute path of a repository" in said


@pytest.mark.slow
def test_a_refused_run_has_a_fix_for_its_form_and_is_found_by_its_project(service, repo, tmp_path):
    repo.add_bead("e", "Checkout", issue_type="epic")
    repo.add_bead("a", "Add tax", parent="e")
    repo.add_agent("idle", "true")

    def refusal(flow, **fields):
        said = ending(service, submit(service, flow, **{"project": repo.path} | fields))[1]
        assert said.startswith("Refused: ") and " -" not in said
        return said

    assert "run cascade with `epic_id` set to e" in refusal("dispatch", bead_id="e")
    assert "run dispatch with `bead_id` set to a" in refusal("cascade", epic_id="a")
    assert "e is an epic" in refusal("checkpoint", session="e")
    assert "Set `worktree` to a path" in refusal("checkpoint", worktree="src")
    assert "in no git checkout" in refusal("readiness", project=tmp_path / "none")
    assert "`turns` needs `session`" in refusal("rollback", turns=1, confirm="")
    spaced = {"project": f"{repo.path} ", "bead_id": "a ", "agent": ""}
    assert "Check `base`." in refusal("dispatch", **spaced, base="nowhere")
    assert "Check --base." in repo.run("dispatch", "a", "--base", "nowhere", status=3).stderr

    listed = runs_tagged(service, repo)
    assert {"dispatch e: Checkout", "cascade a: Add tax", "rollback app"} <= listed.keys()
    assert listed["dispatch a: Add tax"]["tags"] == ["bead:a", "project:app"]
