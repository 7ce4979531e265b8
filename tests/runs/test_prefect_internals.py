"""What Gemba assumes of Prefect beyond its public API. Read this first at an upgrade."""

import asyncio
import inspect
import json
import logging
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from pathlib import Path
from uuid import uuid4

import prefect
import pytest
from prefect import flow_engine
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.events.clients import NullEventsClient
from prefect.events.worker import EventsWorker
from prefect.input.run_input import RunInput
from prefect.settings import temporary_settings
from prefect.states import Failed

from gemba_deployments import server
from gemba_deployments.environment import prefect_environment
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.settings import load_settings
from gemba_tasks.runs import current, prefect_internals
from gemba_tasks.runs.steps import step
from gemba_tasks.service.endpoint import run_url
from tests.support.tools import CHECKOUT

RUN = FlowRun(flow_id=uuid4(), name="dispatch a")


class Agreeable(BaseHTTPRequestHandler):
    """Keeps what Prefect's client sends, and says that all went well."""

    def do_GET(self):
        self.answer(prefect.__version__)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.sent.append((self.path, body))
        accepted = {"status": "ACCEPT", "details": {"type": "accept_details"}, "state": None}
        self.answer(body | accepted | {"id": str(RUN.id)})

    do_PATCH = do_POST

    def answer(self, value):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


@pytest.fixture
def sent():
    with HTTPServer(("127.0.0.1", 0), Agreeable) as api:
        api.sent = []
        threading.Thread(target=api.serve_forever, args=[0.01], daemon=True).start()
        settings = {
            "PREFECT_API_URL": f"http://127.0.0.1:{api.server_port}/api",
            "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": False,
            "PREFECT_LOGGING_TO_API_ENABLED": False,
        }
        EventsWorker.set_client_override(NullEventsClient)
        with temporary_settings(settings):
            yield api.sent
            prefect_internals.flush()
        EventsWorker.set_client_override(None)
        api.shutdown()


@pytest.fixture
def in_a_run(sent):
    flow = prefect.Flow(lambda: None, name="dispatch")
    with (
        prefect.get_client(sync_client=True) as client,
        FlowRunContext.model_construct(flow=flow, flow_run=RUN.model_copy(), client=client),
    ):
        yield client


def test_a_step_is_retried_for_its_error_and_logs_only_causes_and_fixes(sent, caplog):
    errors = [TransientError("busy", "it is busy."), GembaError("bad", "it broke.", "Mend it.")]

    @step("try", retries=3, retry_delay_seconds=0)
    def attempt():
        if errors:
            raise errors.pop(0)

    with (
        caplog.at_level(logging.INFO, "prefect.task_runs"),
        pytest.raises(GembaError, match="broke"),
    ):
        attempt()
    attempt()
    logged = [each.getMessage() for each in caplog.records if each.name == "prefect.task_runs"]
    assert logged == ["Retry 1 of 3, because: it is busy.", "Failed: it broke.\n  Mend it."]


def test_a_flows_ending_is_spelled_out(sent, caplog):
    assert 'f"Finished in state {display_state}"' in inspect.getsource(flow_engine)
    state = Failed(name="Refused", message="it isn't ready.\n  Wait.")
    logging.getLogger("prefect.flow_runs").warning(f"Finished in state {state}")
    assert caplog.messages == ["Refused: it isn't ready.\n  Wait."]


def test_flushing_stops_the_worker_that_holds_events(sent):
    worker = EventsWorker.instance()
    prefect_internals.flush()
    assert EventsWorker.instance() is not worker


def test_the_current_run_can_be_renamed_and_tagged_in_place(in_a_run, sent):
    for _ in range(2):
        current.add_title("Paint")
    current.tag(bead="a")
    current.tag(agent="b")
    changes = [body for _, body in sent]
    assert changes == [
        {"name": "dispatch a: Paint"},
        {"tags": ["bead:a"]},
        {"tags": ["agent:b", "bead:a"]},
    ]


def test_a_child_is_linked_through_a_task_run_of_its_parent(in_a_run, sent):
    assert prefect_internals.link_to_child(in_a_run, RUN.id, "dispatch b") == RUN.id
    [(path, body)] = sent
    assert (path, body["flow_run_id"], body["name"]) == (
        "/api/task_runs/",
        str(RUN.id),
        "dispatch b",
    )


def test_a_paused_state_names_its_form_which_is_saved_after_it(in_a_run, sent):
    class Form(RunInput):
        text: str

    keyset = prefect_internals.pause_with_form(in_a_run, RUN.id, "esc-1", "Why?", Form)
    (_, paused), (_, saved) = sent
    assert paused["state"]["state_details"]["run_input_keyset"] == keyset
    assert saved["key"] == keyset["schema"]


def test_the_patch_makes_a_reading_transaction_take_the_write_lock(tmp_path, monkeypatch):
    from prefect.server.database.configurations import AioSqliteConfiguration
    from sqlalchemy import text

    unpatched = AioSqliteConfiguration.begin_transaction
    monkeypatch.setattr(AioSqliteConfiguration, "begin_transaction", unpatched)
    server.take_write_lock_at_once()

    async def read_while_another_writes():
        database = AioSqliteConfiguration(f"sqlite+aiosqlite:///{tmp_path}/db")
        engine = await database.engine()
        try:
            async with await database.session(engine) as reader, database.begin_transaction(reader):
                await reader.execute(text("SELECT 1"))
                with closing(sqlite3.connect(tmp_path / "db", timeout=0)) as writer:
                    writer.execute("BEGIN IMMEDIATE")
        finally:
            await engine.dispose()

    with pytest.raises(sqlite3.OperationalError, match="locked"):
        asyncio.run(read_while_another_writes())


def test_the_server_is_built_as_an_app_that_can_take_another_route():
    from prefect.server.api.server import create_app

    signature = inspect.signature(create_app, eval_str=True)
    assert "final" in signature.parameters
    assert server.with_pages(signature.return_annotation())


def test_the_lease_storage_is_where_the_settings_say():
    name = "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE"
    module = prefect_environment(load_settings(), 1)[name]
    assert inspect.isclass(import_module(module).ConcurrencyLeaseStorage)
    assert f"{name}: {module}" in (CHECKOUT / "deployments/compose.yaml").read_text()


def test_the_ui_has_the_login_key_and_the_route_of_a_run():
    scripts = (Path(prefect.__file__).parent / "server/ui-v2/assets").glob("*.js")
    source = b"".join(script.read_bytes() for script in scripts)
    assert b"prefect-password" in source
    assert run_url("", "$id").removeprefix("/v2").encode() in source
