"""Times everyday work bare and under `warden run`, and prints how many times longer the guarded run takes.

Each round runs a workload both ways, one straight after the other, so that a busy moment hits both.
"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

GUARDS = {files: ["warden", "run", "--files", files, "--"] for files in ("brokered", "kernel")}
FOLDERS, FILES = 25, 400
WORKLOADS = {
    "compile": "seq 12 | while read -r _; do cc -O2 -c sums.c || exit; done",
    "python": "seq 12 | while read -r _; do /usr/bin/python3 -c 'import argparse, asyncio, ssl' || exit; done",
    "git": "cp -r src/0 made && cd made && git init -q && git add . && git commit -qm start && git status -s",
    "spawn": "seq 1000 | while read -r _; do /bin/true || exit; done",
    "search": "seq 3 | while read -r _; do grep -rl FIXME src || exit; done",
    "unpack": "mkdir made && tar -C made -xf src.tar && rm -r made",
}


def make_project(project: Path) -> None:
    for number in range(FOLDERS * FILES):
        file = project / f"src/{number // FILES}/{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        note = "# FIXME\n" if number % 100 == 0 else ""
        file.write_text(note + "".join(f"item_{line} = lookup({number}, {line})\n" for line in range(140)))
    sums = [f"long sum{n}(long *v) {{ long s = 0; for (int i = 0; i < {n}; i++) s += v[i] % 7; return s; }}" for n in range(60)]
    (project / "sums.c").write_text("\n".join(["#include <stdio.h>", "#include <stdlib.h>", *sums]))
    subprocess.run(["tar", "-cf", "src.tar", "src"], cwd=project, check=True)


def seconds(command: list[str], project: Path) -> float:
    quiet = subprocess.DEVNULL
    began = time.perf_counter()
    # In a session of its own, so that the terminal takes no part.
    subprocess.run(command, cwd=project, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, check=True, start_new_session=True)
    elapsed = time.perf_counter() - began
    subprocess.run(["rm", "-rf", "made"], cwd=project, check=True)
    return elapsed


def pairs(guard: list[str], script: str, project: Path, rounds: int) -> list[tuple[float, float]]:
    """Bare and guarded times. A first round warms the caches and starts the daemon, and is left out."""
    shell = ["sh", "-c", script]
    return [(seconds(shell, project), seconds(guard + shell, project)) for _ in range(rounds + 1)][1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder outside /tmp, used as the home folder")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    project = options.folder.resolve() / "project"
    os.environ["HOME"] = str(project.parent)
    make_project(project)
    (project.parent / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")

    for files, guard in GUARDS.items():
        start = statistics.median(guarded - bare for bare, guarded in pairs(guard, "true", project, options.rounds))
        print(f"\n--files {files}: start adds {start * 1000:.1f} ms\nworkload  bare ms  median  quartiles")
        for name, script in WORKLOADS.items():
            times = pairs(guard, script, project, options.rounds)
            low, middle, high = statistics.quantiles([guarded / bare for bare, guarded in times], n=4)
            usual = statistics.median(bare for bare, _ in times) * 1000
            print(f"{name:8} {usual:8.0f} {middle:7.2f}  {low:.2f} to {high:.2f}", flush=True)


if __name__ == "__main__":
    main()
