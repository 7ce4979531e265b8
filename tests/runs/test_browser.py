"""What someone who has only the Prefect UI can see and do."""

import os
import shutil
from base64 import b64encode
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import psutil
import pytest

from gemba_tasks.service.calls import start_flow
from gemba_tasks.service.login import login_file
from tests.runs.browser import page_for
from tests.runs.forms import await_form, ending, submit
from tests.support.claude import TASK, ClaudeOnBead, guarded, times_heard
from tests.support.github import HOST, GitHub
from tests.support.model_script import Hang, Shell
from tests.support.model_server import ModelServer
from tests.support.processes import agent_processes
from tests.support.service import Service
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
MARKUP = "<b id=planted>b</b> ![i](/planted.png) [l](/planted) `t` | **s** {{ 7 * 7 }} {x}"


def choose(page, action):
    """From the run's menu. Returns the dialog that opens."""
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action, exact=True).click()
    return page.locator("[role=dialog], [role=alertdialog]")


def answer(page, form, decision, text=""):
    form.get_by_role("button", name="Select Decision").click()
    page.get_by_role("option", name=decision).click()
    if text:
        form.get_by_role("textbox").fill(text)
    form.get_by_role("button", name="Resume").click()


def open_artifact(page, key):
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("heading", name=key).click()
    page.get_by_role("tab", name="Raw").wait_for()


def sees(page, *phrases):
    for words in phrases:
        page.get_by_text(words).locator("visible=true").first.wait_for()


def await_log(service, run_id, words):
    """The page reads a finished run's log once."""
    wait_for(lambda: words in service.logs(run_id), lambda: f"{words!r}:\n{service.logs(run_id)}")


def test_gemba_ui_logs_in_with_the_password_in_no_argument_and_no_address(
    service, repo, page, tmp_path
):
    endpoint, requested = service.endpoint, []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(endpoint.url)
    page.wait_for_url("**/login*")
    repo.add_bead("app-1", "Add tax")
    repo.add_agent("sleeper", "sleep 600")
    session = repo.gemba("dispatch", "app-1")
    wait_for(lambda: service.artifacts(session["flow_run_id"]))
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)

    said = repo.run("ui", "app-1", env={"BROWSER": str(browser)}).stdout
    address = (tmp_path / "opened").read_text().strip()
    page.goto(address)

    sees(page, "dispatch app-1: Add tax", "agent:sleeper", "bead:app-1")
    secrets = endpoint.auth.partition(":")[2], b64encode(endpoint.auth.encode()).decode()[:32]
    assert not any(
        each in text for each in secrets for text in (said, address, page.url, *requested)
    )
    assert Path(url2pathname(urlsplit(address).path)).stat().st_mode & 0o077 == 0
    assert endpoint.auth in repo.run("ui", "--no-browser").stdout
    open_artifact(page, "session-app-1")
    sees(page, f"attach {session['id']}", "has no interrupt of its own")


def test_a_retry_and_its_cause_can_be_seen(service, repo, page, visit, tmp_path):
    repo.add_bead("app-1")
    repo.configure('[verify]\ncommand = "grep -q 20 tax || { echo The tax is wrong; exit 1; }"')
    repo.add_agent("learner", "if [ -e tax ]; then echo 20 > tax; else echo 5 > tax; fi")
    (tmp_path / "tmux").write_text(
        f'#!/bin/sh\ncase "$*" in *new-session*) mkdir {tmp_path}/failed 2> /dev/null &&'
        f' {{ echo out of ptys >&2; exit 1; }}; esac\nexec {shutil.which("tmux")} "$@"\n'
    )
    (tmp_path / "tmux").chmod(0o755)
    flaky = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    run_id = repo.gemba("dispatch", "app-1", "--wait", env=flaky)["flow_run_id"]
    await_log(service, run_id, "app-1 is closed")
    wait_for(lambda: "settle the bead" in [each["name"] for each in service.tasks(run_id)])

    visit(run_id)

    sees(page, "Retry 1 of 3, because: tmux new-session failed: out of ptys")
    sees(page, "Failed: The check", "passed on")
    page.get_by_role("tab", name="Task Runs").click()
    sees(page, "verify, attempt 2")
    page.get_by_role("link", name="verify, attempt 1").click()
    sees(page, "Failed", "The tax is wrong")


def test_cancel_ends_the_agent_and_retry_starts_no_second_one(service, repo, page, visit, tmp_path):
    repo.add_bead("app-1")
    repo.add_agent("sleeper", f"echo work > draft; echo $$ >> {tmp_path}/pids; exec sleep 600")
    session = repo.gemba("dispatch", "app-1")
    run_id = session["flow_run_id"]
    wait_for(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text())
    agent = agent_processes(tmp_path, "app-1")[0]

    # Prefect offers Retry only for a run that has ended, as one has that it takes for crashed.
    service.set_state(run_id, "CRASHED")
    visit(run_id)
    choose(page, "Retry").get_by_role("button", name="Retry").click()
    service.await_state(run_id, "RUNNING")
    assert [each["id"] for each in repo.gemba("status", "--all")["sessions"]] == [session["id"]]
    assert agent.is_running()

    page.reload()
    sees(page, "Running")
    choose(page, "Cancel").get_by_role("button", name="Cancel Flow Run").click()
    service.await_state(run_id, "CANCELLED")
    repo.await_state("app-1", "canceled")
    assert not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE
    assert len((tmp_path / "pids").read_text().split()) == 1
    assert repo.bead("app-1")["status"] == "open"
    assert (Path(session["worktree"]) / "draft").exists()


def test_a_failure_says_what_to_do_and_retry_carries_on(service, repo, page, visit):
    repo.add_bead("app-1", "Add tax")
    repo.add_agent("crasher", "if [ -e half ]; then touch rest; else touch half; exit 7; fi")
    run_id = repo.gemba("dispatch", "app-1", "--wait", status=1)["flow_run_id"]
    service.await_state(run_id, "FAILED")
    await_log(service, run_id, "Carry on")

    visit(run_id)
    sees(page, "Failed: app-1 failed: the agent exited with status 7", "dispatch app-1 --reuse")
    assert "\\n" not in service.logs(run_id)
    choose(page, "Retry").get_by_role("button", name="Retry").click()

    service.await_state(run_id, "COMPLETED")
    assert repo.git("diff", "--name-only", "main", "bead/app-1").split() == ["half", "rest"]


def test_the_resume_form_answers_and_everyones_text_stays_text(service, repo, page, visit):
    text = f"```\n{MARKUP}\n```"
    repo.add_bead("app-1", MARKUP)
    repo.configure('[verify]\ncommand = "cat text"')
    repo.commit({"text": text})
    script = (
        'cat text; gemba-ask --kind blocker --text "$(cat text)";'
        ' grep -m 1 "operator answers" > got; cat text >> got;'
        ' git add got; git commit -qm "$(sed -n 2p text)"'
    )
    repo.add_agent("asker", script, preamble="first_message")
    run_id = repo.gemba("dispatch", "app-1")["flow_run_id"]
    await_form(service, run_id)
    await_log(service, run_id, "Answer it with")

    def stays_text():
        sees(page, "<b id=planted>b</b> ![i](/planted.png)")
        assert not page.locator("#planted, [src*=planted], [href*=planted]").count()

    visit(run_id)
    sees(page, "Paused", "Resume, in this run's menu")
    stays_text()
    form = choose(page, "Resume")
    sees(form, "[l](/planted)", "answer with TEXT")
    stays_text()
    answer(page, form, "modify", "Blue {{ 7 * 7 }}")

    service.await_state(run_id, "COMPLETED")
    assert (
        repo.git("show", "bead/app-1:got") == f"The operator answers: Blue {{{{ 7 * 7 }}}}\n{text}"
    )
    assert any("(Prefect UI)" in (each["asked"] or "") for each in repo.gemba("audit"))
    for name in ("session", "transcript", "evidence", "patch"):
        open_artifact(page, f"{name}-app-1")
        stays_text()
        page.go_back()

    report = start_flow("report", {"project": str(repo.path)})
    report.wait()
    page.goto(report.url)
    open_artifact(page, "report-app")
    stays_text()
    page.get_by_role("link", name="app-1 <b").click()
    page.wait_for_url(f"**/{run_id}*")


def test_claude_codes_request_and_the_reports_question_are_answered(
    service, repo, page, visit, tmp_path
):
    with ModelServer() as model:
        claude = ClaudeOnBead(repo, model, tmp_path / "home")
        later = Hang()
        model.when(TASK, guarded("allowed"), Shell("gemba-ask --kind question --text Tabs"), later)
        session = claude.dispatch()
        claude.escalation("permission_prompt")
        await_form(service, session["flow_run_id"])

        visit(session["flow_run_id"])
        form = choose(page, "Resume")
        sees(form, "echo ran > allowed", "allow it")
        answer(page, form, "approve")

        asked = claude.escalation("question")
        assert (Path(session["worktree"]) / "allowed").exists() and not asked.blocking
        report = start_flow("report", {"project": str(repo.path)})
        report.wait()
        page.goto(report.url)
        open_artifact(page, "report-app")
        page.get_by_role("link", name="app-1").first.click()
        sees(page, f"respond {asked.id}", "Paused")
        answer(page, choose(page, "Resume"), "modify", "Spaces.")

        claude.until(lambda: not claude.waiting("question"), "the answer")
        later.release()
        claude.until(lambda: times_heard(model, "operator answers: Spaces."), "its next turn")


def test_switches_and_limits_outlast_a_restart_and_a_form_publishes(browser, repo, tmp_path):
    """One test, since it needs a service of its own: a form's run has the service's environment."""
    repo.add_bead("app-1", "Add tax")
    repo.add_bead("app-2")
    repo.add_agent("writer", "echo 20 > tax")
    with (
        GitHub(tmp_path / "github") as github,
        Service(tmp_path / "state", **github.environment) as service,
    ):
        github.host(repo)
        repo.env |= service.env
        repo.gemba("dispatch", "app-1", "--wait")
        at = {flow: f"/deployments/{id_}" for flow, id_ in service.endpoint.deployments.items()}

        def schedule_of(flow):
            [schedule] = service.api("GET", f"{at[flow]}/schedules")
            return schedule

        def limit():
            return service.api("POST", "/v2/concurrency_limits/filter", {})[0]

        for automation in service.api("POST", "/automations/filter", {}):
            service.api("PATCH", f"/automations/{automation['id']}", {"enabled": False})
        service.api("PATCH", f"/v2/concurrency_limits/{limit()['id']}", {"limit": 0})
        for flow in ("report", "nightly"):
            changed = {"active": False, "schedule": {"cron": "0 9 * * *"}}
            service.api("PATCH", f"{at[flow]}/schedules/{schedule_of(flow)['id']}", changed)
        service.api("PATCH", at["notify"], {"version": "as before an upgrade"})
        service.stop()
        service.env["GEMBA_CHECKPOINTS__NIGHTLY"] = "03:15"
        service.start()

        waiting = submit(service, "dispatch", project=repo.path, bead_id="app-2")
        await_log(service, waiting, "Waiting for a slot")
        automations = service.api("POST", "/automations/filter", {})
        assert [each["enabled"] for each in automations] == [False, False]
        assert limit()["limit"] == 0
        schedules = [schedule_of("report"), schedule_of("nightly")]
        assert [(each["active"], each["schedule"]["cron"]) for each in schedules] == [
            (False, "0 9 * * *"),
            (False, "15 3 * * *"),
        ]
        assert "automation is switched off" in repo.run("auto", "on").stdout

        endpoint = service.endpoint
        form = f"{endpoint.url}/v2/deployments/deployment/{endpoint.deployments['publish']}/run"
        with page_for(browser, endpoint.url) as page:
            page.goto(login_file(endpoint, form).as_uri())
            page.get_by_label("project", exact=True).fill(f"{repo.path} ")
            page.get_by_label("bead_id").fill("app-1")
            with page.expect_response("**/create_flow_run") as created:
                page.get_by_role("button", name="Submit").click()
            run_id = created.value.json()["id"]
        assert ending(service, run_id)[0] == "publish app-1: Add tax"
        assert f"https://{HOST}/acme/app/pull/1" in service.artifacts(run_id)["published-app-1"]
        assert github.commit_at("acme/app", "bead/app-1") == repo.git("rev-parse", "bead/app-1")
