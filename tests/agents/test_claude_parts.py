"""The parts of the Claude Code provider that need no running agent."""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

import gemba_tasks.sessions
from gemba_tasks.agents.claude.failures import reset_time
from gemba_tasks.agents.claude.launch import as_text, hooks
from gemba_tasks.agents.claude.provider import Claude
from gemba_tasks.agents.claude.requests import describe
from gemba_tasks.agents.claude.screen import CURSOR, Screen
from gemba_tasks.agents.claude.transcript import Transcript
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger.profile import Container, Profile

RULE = "─" * 30


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("You've hit your 5-hour limit · resets 7:58pm (UTC)", "2027-01-02T20:00+00:00"),
        ("You've hit your limit · resets 12am (Asia/Tokyo)", "2027-01-04T00:02+09:00"),
        ("You've hit your weekly limit · resets Jan 5, 3pm (UTC)", "2027-01-03T15:02+00:00"),
        ("resets 3pm (Nowhere/Land)", None),
        ("API Error: Request rejected (429)", None),
    ],
)
def test_a_limit_is_tried_again_just_after_its_reset(message, expected):
    now = datetime.fromisoformat("2027-01-02T18:00+00:00").timestamp()
    assert reset_time(message, now) == (expected and datetime.fromisoformat(expected).timestamp())


@pytest.mark.parametrize("text", ["!rm x", "/clear", "\n /clear", "\u200b!rm x", "\xa0/exit"])
def test_a_leading_command_sign_is_made_text(text):
    assert as_text(text) == f"Message: {text}"


@pytest.mark.parametrize(
    ("top", "footer", "takes_keys"),
    [
        ("─── History 12/12 ───────────", "  accept edits on", True),
        ("─────── a long session name ─", "  accept edits on", True),
        (RULE, f"  {RULE} a status line", True),
        (RULE, f"{RULE}\n Do you want to proceed?", False),
    ],
)
def test_the_input_box_is_found_whatever_frames_it_but_not_above_a_dialog(top, footer, takes_keys):
    screen = Screen.parse(f"● OK.\n{top}\n{CURSOR} draft\n{RULE}\n{footer}")
    assert screen.box == (f"{CURSOR} draft" if takes_keys else None)


def test_a_permission_prompt_hides_no_part_of_the_command():
    prompt = describe("Bash", {"command": "ls \x1b]0; rm -rf x\x07"})["prompt"]
    assert prompt == "Allow Bash?\ncommand: ls \\x1b]0; rm -rf x\\x07"


def test_a_fork_leaves_out_a_later_compaction_and_a_dead_branch(tmp_path):
    entries = [
        {"uuid": "a", "promptId": "one", "sessionId": "old"},
        {"uuid": "b", "parentUuid": "a"},
        {"uuid": "c", "parentUuid": "b", "promptId": "interrupted"},
        {"uuid": "d", "parentUuid": "b", "promptId": "two"},
        {"uuid": "e", "parentUuid": "d"},
        {"uuid": "f", "logicalParentUuid": "e", "subtype": "compact_boundary"},
        {"uuid": "g", "parentUuid": "f", "promptId": "three"},
    ]
    original = tmp_path / "old.jsonl"
    original.write_text("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in entries))

    def kept(prompt):
        fork = Transcript(original).fork_after(prompt)
        copied = [json.loads(line) for line in fork.read_text().splitlines()]
        assert copied[0]["sessionId"] == fork.stem
        return "".join(each["uuid"] for each in copied)

    assert [kept(each) for each in ("interrupted", "two", "three")] == ["ab", "abcde", "abcdefg"]
    with pytest.raises(LookupError):
        Transcript(original).fork_after("unknown")


def test_no_hook_fails_or_speaks_when_the_spool_is_gone(tmp_path):
    (tmp_path / "bin").symlink_to(Path(gemba_tasks.sessions.__file__).with_name("bin"))
    table = hooks(tmp_path)
    env = os.environ | {"GEMBA_SPOOL": str(tmp_path / "gone")}
    for entry in (entry for entries in table.values() for entry in entries):
        command = entry["hooks"][0]["command"]
        done = subprocess.run(command, shell=True, input=b"{}", env=env, capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_arguments_that_switch_hooks_off_are_refused():
    with pytest.raises(Refused, match="--bare"):
        Claude().program(Profile("claude", "claude", args=["--bare"]))


def test_in_a_container_it_says_what_is_missing():
    def traits(**env):
        return Claude().traits(Profile("claude", "claude", env=env, container=Container("image")))

    assert not traits().mcp and not traits().lacks
    assert list(traits(CLAUDE_CONFIG_DIR="/login").lacks) == ["rollback_conversation"]


def test_a_container_cannot_name_a_transcript_outside_its_home(tmp_path):
    home, outside = tmp_path / "home", tmp_path / "outside.jsonl"
    home.mkdir()
    outside.write_text('{"promptId": "one"}\n')
    (home / "link").symlink_to(tmp_path)
    assert Transcript(outside).modified()
    for path in (outside, home / "../outside.jsonl", home / "link/outside.jsonl"):
        with pytest.raises(LookupError):
            Transcript(path, home).fork_after("one")
