"""The `gemba` MCP server as a process, called by the SDK's own client."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from gemba_tasks.sessions import spool
from gemba_tasks.sessions.agent_files import MCP_SERVER

SERVER = str(Path(sys.executable).with_name("gemba-mcp"))
HELPERS = Path(spool.__file__).with_name("bin")


def session_env(folder, mode="balanced"):
    folder.mkdir()
    return {"GEMBA_SPOOL": str(folder), "GEMBA_BEAD_ID": "app-1", "GEMBA_INTERACTION_MODE": mode}


def call(env, *calls):
    """The names of the tools, and `(is_error, text)` for each call."""

    async def talk():
        async with Client(StdioServerParameters(command=SERVER, env=env)) as client:
            names = {tool.name for tool in (await client.list_tools()).tools}
            results = [await client.call_tool(*each) for each in calls]
        return names, [(result.is_error, result.content[0].text) for result in results]

    return asyncio.run(talk())


def reports(folder):
    return [(report.channel, report.fields()) for report in spool.pending_reports(folder)]


def test_tools_leave_the_same_reports_as_the_helper_commands(tmp_path):
    text = "Which «store»?\n$(true) 'x'"
    names, results = call(
        session_env(tmp_path / "mcp"),
        ("report_state", {"state": "bead-done", "bead_id": "app-1", "note": text}),
        ("ask_question", {"text": text, "title": "Storage", "role": "coach"}),
        ("raise_blocker", {"text": "No key"}),
        ("emit_skill_output", {"skill_id": "plan", "lines": ["first", {"rank": 1}]}),
    )
    env = os.environ | session_env(tmp_path / "sh")
    question = ["--kind=question", "--text", text, "--title=Storage", "--role=coach"]
    printed = [
        subprocess.check_output([HELPERS / helper, *args], env=env, text=True).strip()
        for helper, args in [
            ("gemba-state", ["bead-done", "--note", text]),
            ("gemba-ask", question),
            ("gemba-ask", ["--kind=blocker", "--text=No key"]),
        ]
    ]

    assert names == {"report_state", "ask_question", "raise_blocker", "emit_skill_output"}
    assert results[1:3] == [(False, words) for words in printed[1:]]
    output = ("output", {"name": "plan", "text": 'first\n{"rank": 1}'})
    assert reports(tmp_path / "mcp") == [*reports(tmp_path / "sh"), output]


def test_bad_calls_and_asking_in_dangerous_mode_are_refused_with_the_cause(tmp_path):
    refusals = {
        "nobody answers": ("ask_question", {"text": "May I?"}),
        "Decide for yourself": ("raise_blocker", {"text": "Stuck"}),
        "'bead-done'": ("report_state", {"state": "finished"}),
        "works on app-1, not app-2": ("report_state", {"state": "bead-done", "bead_id": "app-2"}),
        "at most 8 MiB": ("emit_skill_output", {"skill_id": "log", "lines": ["x" * 2**23]}),
    }
    _, results = call(session_env(tmp_path / "spool", "dangerous"), *refusals.values())

    for cause, (is_error, text) in zip(refusals, results, strict=True):
        assert is_error and cause in text
    assert reports(tmp_path / "spool") == []


def test_it_answers_what_it_cannot_read_and_goes_on(tmp_path):
    calls = [
        {"name": "report_state", "arguments": {"state": "ready", "note": 7}},
        {"name": "ask_question"},
        {"name": "emit_skill_output", "arguments": {"skill_id": "a", "lines": "b"}},
        {"name": "no_such_tool"},
    ]
    lines = ["{", "[]", '{"method": "notifications/initialized"}', '{"id": 0, "method": "x"}']
    lines += [json.dumps({"id": 1, "method": "tools/call", "params": each}) for each in calls]
    lines += ['{"id": 2, "method": "ping"}']
    env = session_env(tmp_path / "spool")
    printed = subprocess.check_output(MCP_SERVER, env=env, input="\n".join(lines), text=True)

    replies = list(map(json.loads, printed.splitlines()))
    outcomes = [
        each.get("error", {}).get("code") or each["result"].get("isError") for each in replies
    ]
    assert outcomes == [-32700, -32600, -32601, True, True, True, -32602, None]
    assert reports(tmp_path / "spool") == []


def test_outside_a_session_it_says_so():
    _, [(is_error, text)] = call({}, ("report_state", {"state": "ready"}))

    assert is_error and "inside a session that Gemba started" in text
