"""Times everyday work bare and under each guard, and prints how many times longer the guarded run takes.

Each round runs a workload bare and under each guard, in a new order, so that a busy moment favours none.
"""

import argparse
import random
import shlex
import statistics
import subprocess
from pathlib import Path

import guards
from workloads import REPOSITORY, WORKLOADS, move_in, timed


def row(name: str, prefixes: dict[str, list[str]], project: Path, rounds: int) -> list[str]:
    """The bare time and each guard's median. For `start`, that is the milliseconds that it adds."""
    script, everyone = WORKLOADS[name], {"": [], **prefixes}
    _, expected = timed([], script, project)
    times: dict[str, list[float]] = {guard: [] for guard in everyone}
    for number in range(rounds):
        for guard in random.Random(number).sample(list(everyone), len(everyone)):
            seconds, printed = timed(everyone[guard], script, project)
            if printed != expected:
                raise SystemExit(f"{name} prints something else under {guard}")
            times[guard].append(seconds)
    bare = statistics.median(times.pop(""))
    medians = map(statistics.median, times.values())
    figures = [f"+{(median - bare) * 1000:.0f} ms" if name == "start" else f"{median / bare:.2f}" for median in medians]
    return [name, f"{bare * 1000:.0f}", *figures]


def show(cells: list[str]) -> None:
    print("".join(f"{cell:>11}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder outside /tmp, used as the home folder")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", action="store_true", help="add the other guards, which are installed first")
    parser.add_argument("--guard", action="append", default=[], metavar="NAME=COMMAND", help="add one of your own")
    options = parser.parse_args()
    home = options.folder.resolve()
    installed = home.with_name("peers")
    if options.peers:
        subprocess.run([REPOSITORY / "tests/bench/peers", installed], check=True)
    project = move_in(home, options.only)
    prefixes = guards.own(home) | (guards.peers(installed, project) if options.peers else {})
    prefixes |= {name: shlex.split(command) for name, command in (guard.split("=", 1) for guard in options.guard)}
    # This also starts the daemon.
    probe = "if grep -qs for-the-benchmark .env; then echo readable; else echo hidden; fi"
    show(["", "bare ms", *prefixes])
    show([".env", "", *(timed(prefix, probe, project)[1].decode().strip() for prefix in prefixes.values())])
    for name in options.only:
        show(row(name, prefixes, project, options.rounds))


if __name__ == "__main__":
    main()
