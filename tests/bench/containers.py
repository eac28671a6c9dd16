"""Shows what the filter adds to `docker run --rm`. It needs an engine that has the image."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from workloads import move_in, output

# It runs both bare and guarded, and prints the seconds that each container took.
LOOP = """
import subprocess, sys, time
for _ in range(11):
    began = time.perf_counter()
    subprocess.run(["docker", "run", "--rm", *sys.argv[1:], "true"], check=True)
    print(time.perf_counter() - began)
"""


def run_containers(guard: list[str], arguments: list[str], project: Path) -> list[float]:
    printed = subprocess.check_output([*guard, sys.executable, "-c", LOOP, *arguments], cwd=project, stderr=subprocess.DEVNULL)
    return [float(word) for word in printed.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="an empty folder, used as the home folder")
    parser.add_argument("image", help="one that has the program `true`")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    project = move_in(options.folder.resolve(), [])
    bare: list[float] = []
    on_network: list[float] = []
    first: list[float] = []
    later: list[float] = []
    # A run's containers are never on the default bridge, and an engine takes longer to join one to any other network.
    network = output("docker", "network", "create", f"bench-{os.getpid()}").strip()
    for _ in range(options.rounds):
        bare += run_containers([], [options.image], project)[1:]
        on_network += run_containers([], ["--network", network, options.image], project)[1:]
        times = run_containers(["warden", "run", "--non-interactive", "--"], [options.image], project)
        first += times[:1]
        later += times[1:]
        # The run's network is removed after it has ended.
        time.sleep(2)
    output("docker", "network", "rm", network)
    unit = statistics.median(bare)
    for name, times in (("bare", bare), ("bare, on a network", on_network), ("guarded", later), ("a run's first", first)):
        print(f"{name}: {statistics.median(times) * 1000:.0f} ms, {statistics.median(times) / unit:.2f}")


if __name__ == "__main__":
    main()
