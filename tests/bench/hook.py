"""Times `warden hook claude` from its start to its exit, outside a run and inside one."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

CALLS = {"Bash": {"command": "git status && cargo test | tail -5"}, "Edit": {"file_path": "src/main.rs"}}


def milliseconds(tool: str) -> float:
    call = {"hook_event_name": "PreToolUse", "cwd": str(Path.cwd()), "tool_name": tool, "tool_input": CALLS[tool]}
    began = time.perf_counter()
    subprocess.run(["warden", "hook", "claude"], input=json.dumps(call).encode(), check=True)
    return (time.perf_counter() - began) * 1000


def measure(place: str, rounds: int) -> None:
    for tool in CALLS:
        times = [milliseconds(tool) for _ in range(rounds)]
        print(f"{place}, {tool}: median {statistics.median(times):.1f} ms, 95% {statistics.quantiles(times, n=20)[-1]:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder outside /tmp, used as the home folder")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return measure("inside a run", options.rounds)
    project = options.folder.resolve() / "project"
    project.mkdir()
    (project / "hook.py").write_bytes(Path(__file__).read_bytes())
    os.environ["HOME"] = str(project.parent)
    os.chdir(project)
    measure("outside a run", options.rounds)
    sys.stdout.flush()
    subprocess.run(["warden", "run", "--", sys.executable, "hook.py", ".", "--inside", f"--rounds={options.rounds}"], check=True)


if __name__ == "__main__":
    main()
