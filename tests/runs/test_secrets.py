"""What a run leaves in Prefect."""

import json

import pytest

from gemba_tasks.runs.patch_page import MOST_IN_ALL, shortened
from tests.support.waiting import wait_for

TOKEN = "made-up-token-0123456789"


@pytest.mark.slow
def test_prefect_is_given_no_prompt_and_no_secret(service, repo):
    words = "The launch is on the ninth of May, and nobody outside may know of it."
    repo.env |= {"DEPLOY_TOKEN": TOKEN}
    repo.configure('[verify]\ncommand = "echo the check saw $DEPLOY_TOKEN; test -e twice"')
    script = 'echo "$1" | fold -w 50; echo "got $DEPLOY_TOKEN"; [ ! -e once ] || touch twice; >once'
    repo.add_agent("echo", binary="sh", args=["-c", script, "sh", "{{prompt}}"])
    repo.add_bead("app-1", description=words)

    run = repo.gemba("dispatch", "app-1", "--wait")["flow_run_id"]

    service.await_state(run, "COMPLETED")
    wait_for(lambda: "is closed" in service.logs(run), "the run's last lines")
    wait_for(lambda: "FAILED" in json.dumps(service.tasks(run)), "the failed check")
    shown = json.dumps([service.artifacts(run), service.logs(run), service.tasks(run)])
    assert "got ***" in shown
    assert [each for each in (TOKEN, "ninth of May", "may know") if each in shown] == []
    assert "ninth of May" in repo.run("peek", "app-1", "--lines", "500").stdout


def test_a_long_patch_is_cut_between_lines_and_one_long_file_hides_no_other():
    def patch(name, lines):
        return f"diff --git a/{name} b/{name}\n" + f"+{TOKEN}\n" * lines

    assert shortened(patch("a", 1)) == ([patch("a", 1).strip()], True)
    (long, short), is_whole = shortened(patch("long", 10_000) + patch("short", 1))
    assert long.endswith(f"{TOKEN}\n…") and short.endswith(TOKEN) and not is_whole
    files, is_whole = shortened("".join(patch(number, 5) for number in range(50_000)))
    assert len("".join(files)) <= MOST_IN_ALL + len("\n…") and not is_whole
