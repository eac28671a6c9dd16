"""Times a checkpoint in a workspace of any size, and the review of a long night."""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workloads import fill_workspace, move_in

# Makes its calls as a hook does, but over one connection. A new process for each would take many minutes.
NIGHT = """
import json, os, socket, sys
gate = socket.socket(socket.AF_UNIX)
gate.connect(os.path.expanduser("~/.local/state/warden/wardend.sock"))
replies = gate.makefile()
replies.readline()
for number in range(int(sys.argv[1])):
    command = f"cargo test --package part{number} -- --nocapture" if number % 100 else f"sudo make install{number}"
    checks = [{"shell": {"text": command, "folder": os.getcwd()}}]
    gate.sendall(json.dumps({"consult": {"checks": checks, "tool": "Bash", "asker": "claude's hook"}}).encode() + b"\\n")
    assert "checked" in replies.readline()
    if number % 500 == 0:
        open(f"part{number}.rs", "w").write("fn main() {}\\n" * 100)
"""


def measured(project: Path, *command: str) -> tuple[float, float]:
    """The milliseconds and the most megabytes that a command takes."""
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(command, cwd=project, stdin=quiet, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    elapsed = time.perf_counter() - began
    if status != 0:
        raise SystemExit(f"{command} failed")
    return elapsed * 1000, usage.ru_maxrss * 1024 / 1e6


@contextmanager
def live_run(project: Path, script: str) -> Iterator[None]:
    command = ["warden", "run", "--", "bash", "-c", f"{script}; echo; exec cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=project, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True) as job:
        assert job.stdout is not None
        job.stdout.readline()
        yield


def checkpoint_time(project: Path, script: str, rounds: int) -> str:
    with live_run(project, script):
        times = [measured(project, "warden", "checkpoint")[0] for _ in range(rounds)]
    return f"median {statistics.median(times):.1f} ms, most {max(times):.1f} ms"


def checkpoints(project: Path, rounds: int) -> None:
    edits = "for n in $(seq 1000); do echo $n > edit$n; done"
    made = 0
    for count in (10_000, 1_000_000):
        fill_workspace(project, made, count)
        made = count
        print(f"checkpoint with {count} files: {checkpoint_time(project, edits, rounds)}", flush=True)
    for megabytes in (1, 100):
        script = f"exec 3> open; head -c {megabytes}MB /dev/urandom >&3"
        print(f"checkpoint with {megabytes} MB open for writing: {checkpoint_time(project, script, 5)}", flush=True)


def review(project: Path, rounds: int) -> None:
    night = ["warden", "run", "--", "/usr/bin/python3", "-c", NIGHT, "100000"]
    subprocess.run(night, cwd=project, stdin=subprocess.DEVNULL, check=True, start_new_session=True)
    for options in ([], ["--json"], ["--html", "../night.html"]):
        times, sizes = zip(*(measured(project, "warden", "review", *options) for _ in range(rounds // 4)), strict=True)
        print(f"review {' '.join(options[:1])}: median {statistics.median(times):.0f} ms, {max(sizes):.0f} MB", flush=True)
    account = json.loads(subprocess.run(["warden", "review", "--json"], cwd=project, capture_output=True, check=True).stdout)
    print(f"It has {sum(len(prompt['calls']) for prompt in account['prompts'])} calls.")


def main() -> None:
    parts = {part.__name__: part for part in (review, checkpoints)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder outside /tmp, with 2 GB free, used as the home folder")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    project = move_in(options.folder.resolve(), [])
    for name in options.only:
        parts[name](project, options.rounds)


if __name__ == "__main__":
    main()
