"""Shows how the guard's cost grows: with the rules, the runs at once, the workspace, temporary files and the journal."""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import time
from pathlib import Path

from workloads import WORKLOADS, fill_workspace, move_in, output, timed

RUN = ["warden", "run", "--"]
JOURNAL = '[journal]\nmax_size = "8GB"\n'


def milliseconds(guard: list[str], script: str, project: Path, rounds: int) -> str:
    times = [timed(guard, script, project)[0] for _ in range(rounds + 1)]
    return f"{statistics.median(times[1:]) * 1000:.0f} ms"


def set_policy(project: Path, text: str) -> None:
    file = project.parent / ".config/warden/policy.toml"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def daemon() -> int:
    return int(json.loads(output("wardend", "status", "--json"))["pid"])


def stop_daemon() -> None:
    pid = daemon()
    os.kill(pid, signal.SIGTERM)
    while Path(f"/proc/{pid}/exe").exists():
        time.sleep(0.01)


def field(file: Path, name: str) -> int:
    return sum(int(line.split()[1]) for line in file.read_text().splitlines() if line.startswith(name))


def megabytes(pid: int, *kinds: str) -> float:
    return sum(field(Path(f"/proc/{pid}/status"), f"{kind}:") for kind in kinds) * 1024 / 1e6


def family(pid: int) -> list[int]:
    children = (int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split())
    return [pid, *(member for child in children for member in family(child))]


def rules(project: Path, rounds: int) -> None:
    """A fifth each of denied paths, granted paths, secret patterns, commands and hosts."""
    for count in (0, 1000, 10_000):
        numbers = range(count // 5)
        lists = {
            "files.deny": [f"$WORKDIR/private/area{n}/**" for n in numbers],
            "files.read": [f"~/shared/team{n}/**" for n in numbers],
            "files.secret": [f"**/*.vault{n}" for n in numbers],
            "network.tcp": [f"host{n}.example.com:443" for n in numbers],
        }
        commands = (f'[[command]]\nmatch = "tool{n} deploy **"\nverdict = "deny"\n' for n in numbers)
        set_policy(project, "".join([*(f"{key} = {json.dumps(items)}\n" for key, items in lists.items()), *commands]))
        times = (f"{name} {milliseconds(RUN, WORKLOADS[name], project, rounds)}" for name in ("start", "spawn", "search", "unpack"))
        print(f"{count} rules: {', '.join(times)}", flush=True)
    set_policy(project, "")


def runs(project: Path, _rounds: int) -> None:
    """A run's memory is that of all its helpers, without the pages of the program, which all runs share."""
    for count in (1, 10, 100):
        command = [*RUN, "sh", "-c", "grep -rl FIXME src/0 > /dev/null; echo ready; exec cat"]
        began, pipe = time.perf_counter(), subprocess.PIPE
        jobs = [
            subprocess.Popen(command, cwd=project, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True)
            for _ in range(count)
        ]
        ready = sum(job.stdout is not None and job.stdout.readline() == b"ready\n" for job in jobs)
        elapsed = time.perf_counter() - began
        guards = [pid for job in jobs for pid in family(job.pid) if Path(f"/proc/{pid}/comm").read_text() != "cat\n"]
        each = sum(megabytes(pid, "RssAnon", "RssShmem", "VmPTE") for pid in guards) / count
        print(f"{ready} of {count} runs at work in {elapsed * 1000:.0f} ms: {each:.1f} MB each, ", end="")
        print(f"daemon {megabytes(daemon(), 'VmRSS'):.1f} MB", flush=True)
        for job in jobs:
            job.communicate()

    def wakings() -> int:
        return sum(field(file, "voluntary_ctxt") for file in Path(f"/proc/{pid}/task").glob("*/status"))

    pid = daemon()
    time.sleep(3)
    before = wakings()
    time.sleep(20)
    print(f"idle daemon, after those: {megabytes(pid, 'VmRSS'):.1f} MB, woken {wakings() - before} times in 20 s", flush=True)


def workspace(project: Path, rounds: int) -> None:
    made = 0
    for count in (10_000, 1_000_000):
        fill_workspace(project, made, count)
        made = count
        start, edit = (milliseconds(RUN, script, project, rounds) for script in ("true", "echo >> sums.c"))
        print(f"{count} files: start {start}, a run that edits one {edit}", flush=True)


CHURN = """
import os, sys
made = 0
for line in sys.stdin:
    for number in range(made, made := int(line)):
        os.close(os.open(f"{number}.tmp", os.O_WRONLY | os.O_CREAT))
        os.unlink(f"{number}.tmp")
    print(flush=True)
"""


def temporaries(project: Path, _rounds: int) -> None:
    """Files that one run makes in the workspace, and deletes again."""
    pipe = subprocess.PIPE
    command = [*RUN, "/usr/bin/python3", "-c", CHURN]
    with subprocess.Popen(command, cwd=project, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0, start_new_session=True) as job:
        assert job.stdin is not None and job.stdout is not None
        for count in (1000, 20_000, 200_000):
            job.stdin.write(b"%d\n" % count)
            job.stdout.readline()
            run = json.loads(output("warden", "runs", "--json"))[0]
            record = project.parent / ".local/state/warden/undo" / run["id"]
            size = sum(file.lstat().st_size for file in record.iterdir()) / 1e6
            print(f"{count} temporary files: gate {megabytes(run['gate_pid'], 'RssAnon'):.1f} MB, record {size:.1f} MB", flush=True)


def journal(project: Path, rounds: int) -> None:
    set_policy(project, JOURNAL)
    for count in (0, 1_000_000, 9_000_000):
        timed(RUN, "true", project)
        stop_daemon()
        entries = output("fill", str(project.parent / ".local/state/warden/journal/journal.jsonl"), str(count)).strip()
        os.sync()
        first = timed(RUN, "echo >> sums.c", project)[0] * 1000
        why, diff = (milliseconds([], f"warden {command}", project, rounds) for command in ("why", "diff"))
        start = milliseconds(RUN, "true", project, rounds)
        print(f"{entries} entries: start {start}, or {first:.0f} ms with the daemon's; why {why}; diff {diff}", flush=True)


def summary(project: Path, _rounds: int) -> None:
    set_policy(project, JOURNAL)
    timed(RUN, "true", project)
    stop_daemon()
    file = project.parent / ".local/state/warden/journal/journal.jsonl"
    # With the daemon's record of the old journal, whose loss it would report.
    shutil.rmtree(file.parent.parent)
    entries = output("fill", str(file), "1000000").strip()
    for place in ("from the file", "through the daemon"):
        began = time.perf_counter()
        with subprocess.Popen(["warden", "audit", "summary"], stdout=subprocess.DEVNULL) as command:
            _, status, usage = os.wait4(command.pid, 0)
        if status != 0:
            raise SystemExit("the summary failed")
        print(f"{entries} entries {place}: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1000:.0f} MB", flush=True)
        timed(RUN, "true", project)
    print(f"the daemon's peak: {megabytes(daemon(), 'VmHWM'):.0f} MB")
    stop_daemon()


def main() -> None:
    parts = {part.__name__: part for part in (rules, runs, workspace, temporaries, journal, summary)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder outside /tmp, with 5 GB free, used as the home folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    project = move_in(options.folder.resolve(), [])
    for name in options.only:
        parts[name](project, options.rounds)


if __name__ == "__main__":
    main()
