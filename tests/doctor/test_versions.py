import json
import os
from pathlib import Path

import pytest

from gemba_tasks.doctor.versions import TESTED, check_version
from tests.support import tools


@pytest.mark.parametrize(
    ("program", "printed", "said"),
    [
        ("tmux", "tmux 3.6a", None),
        ("tmux", "tmux next-3.8", "tmux 3.8 is outside the tested range, 3.3 to 3.6."),
        ("bd", "bd version 1.3.0 (abc1234)", None),
        ("bd", "bd version 0.49.6", "bd 0.49.6 is outside the tested range, 0.62 to 1.3."),
        ("claude", "3.0.1 (Claude Code)", "claude 3.0.1 is outside the tested range, 2.1."),
        ("codex", "no idea", "it did not say its version"),
    ],
)
def test_a_release_outside_the_tested_range_is_named(tmp_path, monkeypatch, program, printed, said):
    (tmp_path / program).write_text(f"#!/bin/sh\necho '{printed}'\n")
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [each.detail for each in check_version(program)] == ([said] if said else [])


def test_the_range_has_the_agents_that_the_tests_install():
    pinned = json.loads((tools.CHECKOUT / "tests/support/package.json").read_text())["dependencies"]
    packages = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex"}
    packages |= {"opencode": "opencode-ai", "gemini": "@google/gemini-cli"}
    packages |= {"copilot": "@github/copilot", "qwen": "@qwen-code/qwen-code"}
    for program, package in packages.items():
        assert TESTED[program][2] == tuple(map(int, pinned[package].split(".")[:2]))


@pytest.mark.slow
@pytest.mark.parametrize("program", ["bd", "claude", "codex", "opencode"])
def test_each_real_program_says_its_version(program, tmp_path, monkeypatch):
    folders = [Path(tools.require(each)).parent for each in (program, "node")]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert list(check_version(program)) == []
