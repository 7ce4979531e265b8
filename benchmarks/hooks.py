"""What one reporting hook costs Claude Code, beside a hook that does nothing and one in Python.

Run it from the checkout:  python -m benchmarks.hooks
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import gemba_tasks.sessions
from benchmarks.harness import medians, report, sandbox
from gemba_tasks.agents.claude.launch import hooks

ROUNDS = 100
PAYLOAD_BYTES = (1_000, 100_000)


def with_payload(size: int, kit: Path) -> None:
    (spool := kit / f"spool-{size}").mkdir()
    commands = {
        "Gemba's hook": hooks(kit)["PreToolUse"][0]["hooks"][0]["command"],
        "a hook that only reads": "cat > /dev/null",
        "the same in Python": shlex.join(
            [sys.executable, "-c", "import json, sys; json.load(sys.stdin)"]
        ),
    }
    payload = json.dumps({"tool_input": {"content": "x" * size}}).encode()
    env = os.environ | {"GEMBA_SPOOL": str(spool)}
    # In a shell, as Claude Code runs them.
    run = partial(subprocess.run, shell=True, input=payload, env=env, check=True)
    took = medians(*(partial(run, command) for command in commands.values()), rounds=ROUNDS)
    # The hook hides its own failures, and the first round warms up.
    assert len(list(spool.iterdir())) == ROUNDS + 1, "a report was lost"
    for position, name in enumerate(commands):
        report(f"{name}, {size:,} bytes", took[position], "" if position else "aim: 5 ms or less")


def main() -> None:
    with sandbox() as kit:
        shutil.copytree(Path(gemba_tasks.sessions.__file__).with_name("bin"), kit / "bin")
        for size in PAYLOAD_BYTES:
            with_payload(size, kit)


if __name__ == "__main__":
    main()
