"""Times the start of an isolated run, a checkpoint in it and an apply, with 10,000 sources beside a million built files."""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

from workloads import fill_workspace, move_in, output

EDIT = "for file in src/0/*; do echo edited >> $file; done"
# Prints when the command has begun, and then how long a checkpoint takes.
SCRIPT = f"date +%s.%N; {EDIT}; TIMEFORMAT=%R; {{ time warden checkpoint 2> /dev/null; }} 2>&1"


def one_round(project: Path) -> list[float]:
    began = time.time()
    started, checkpoint = map(float, output("warden", "run", "--isolated", "--", "bash", "-c", SCRIPT, folder=project).split())
    subprocess.run(["sync"], check=True)
    applying = time.time()
    output("warden", "apply", "--yes", folder=project)
    applied = time.time()
    return [started - began, checkpoint, applied - applying]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder outside /tmp, used as the home folder")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    project = move_in(options.folder.resolve(), [])
    (project / "src.tar").unlink()
    (project / "package.json").write_text("{}")
    (project / ".gitignore").write_text("node_modules\nbuild\n")
    output("sh", "-c", "git init -q && git add src && git -c gc.auto=0 commit -qm sources && git gc -q", folder=project)
    fill_workspace(project, 0, 1_000_000)
    built = project / "many"
    print(f"{'':14}{'start':>12}{'checkpoint':>12}{'apply':>12}")
    for name in ["node_modules", "build"]:
        built = built.rename(project / name)
        figures = zip(*(one_round(project) for _ in range(options.rounds)), strict=True)
        print(f"{name:14}" + "".join(f"{statistics.median(times) * 1000:9.0f} ms" for times in figures), flush=True)


if __name__ == "__main__":
    main()
