"""`make bench` runs every benchmark, each in a process of its own; `ONLY=dispatch` runs one."""

import os
import platform
import subprocess
import sys

NAMES = (
    *("night", "peers", "dispatch", "landing", "sessions", "checkpoints"),
    *("epics", "readiness", "cockpit", "hooks"),
)


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"no benchmark {min(unknown)}; choose from {', '.join(NAMES)}")
    git = subprocess.check_output(["git", "--version"], text=True).strip()
    system = f"{platform.system()} {platform.machine()}"
    print(f"{os.cpu_count()} cores, {system}, Python {platform.python_version()}, {git}")
    for name in sys.argv[1:] or NAMES:
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
