"""What one reporting hook costs Claude Code, beside a hook that does nothing and one in Python.

Run it from the checkout:  python -m benchmarks.hooks
"""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gemba_tasks.sessions
from gemba_tasks.agents.claude.launch import hooks

ROUNDS = 200
PAYLOAD_BYTES = (1_000, 100_000)


def median_milliseconds(commands: dict[str, str], payload: bytes, spool: Path) -> dict[str, float]:
    """Each runs as Claude Code runs it, in a shell. They take turns, so noise costs them all."""
    env = {"PATH": os.environ["PATH"], "GEMBA_SPOOL": str(spool)}
    samples: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(command, shell=True, input=payload, env=env, check=True)
            samples[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in samples.items()}


def main() -> None:
    for size in PAYLOAD_BYTES:
        with tempfile.TemporaryDirectory() as folder:
            kit, spool = Path(folder), Path(folder) / "spool"
            spool.mkdir()
            shutil.copytree(Path(gemba_tasks.sessions.__file__).with_name("bin"), kit / "bin")
            commands = {
                "Gemba's hook": hooks(kit)["PreToolUse"][0]["hooks"][0]["command"],
                "a hook that only reads": "cat > /dev/null",
                "the same in Python": shlex.join(
                    [sys.executable, "-c", "import json, sys; json.load(sys.stdin)"]
                ),
            }
            payload = json.dumps({"tool_input": {"content": "x" * size}}).encode()
            medians = median_milliseconds(commands, payload, spool)
            assert len(list(spool.iterdir())) == ROUNDS, "a report was lost"
        print(f"With {size:,} bytes (the aim is 5 ms or less):")
        for name, median in medians.items():
            print(f"  {name:24}{median:6.1f} ms")


if __name__ == "__main__":
    main()
