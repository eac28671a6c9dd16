"""A project with everyday work in it, and a way to time that work."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
FOLDERS, FILES = 20, 500
WORKLOADS = {
    "start": "true",
    "compile": "seq 12 | while read -r _; do cc -O2 -c sums.c -o made || exit; done",
    "python": "seq 12 | while read -r _; do /usr/bin/python3 -c 'import argparse, asyncio, ssl' || exit; done",
    "git": "cp -r src/0 made && cd made && git init -q && git add . && git commit -qm start && git status -s",
    "spawn": "seq 1000 | { while read -r _; do /bin/true || exit; done; }",
    "search": "seq 3 | while read -r _; do grep -rl FIXME src || exit; done",
    "ripgrep": "seq 3 | while read -r _; do rg -l FIXME src | sort || exit; done",
    "headers": "seq 12 | xargs -P $(nproc) -I @ cc -fsyntax-only headers.c",
    "unpack": "mkdir made && tar -C made -xf src.tar && find made -name '9*' | wc -l && rm -r made",
    "cargo": "cd crate && cargo build --quiet --offline && target/debug/sample",
    "npm": "cd package && npm install --offline --silent --no-audit --no-fund && ls node_modules",
}
# An isolated run is started once for a night's work, so its workloads are timed without that.
INNER_TIMER = ["bash", "-c", 'TIMEFORMAT="seconds %R"; time "$@"', "-"]
LEFTOVERS = ["made", "crate/target", "package/node_modules"]
HEADERS = ["fcntl", "math", "netdb", "pthread", "signal", "stdio", "stdlib", "string", "sys/socket", "unistd"]
CRATES = ["fastrand", "hex", "libc", "regex-lite", "semver"]


def output(*command: str, folder: Path = REPOSITORY) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_sources(project: Path) -> None:
    for number in range(FOLDERS * FILES):
        file = project / f"src/{number // FILES}/{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        note = "# FIXME\n" if number % 100 == 0 else ""
        file.write_text(note + "".join(f"item_{line} = lookup({number}, {line})\n" for line in range(140)))
    sums = [f"long sum{n}(long *v) {{ long s = 0; for (int i = 0; i < {n}; i++) s += v[i] % 7; return s; }}" for n in range(60)]
    (project / "sums.c").write_text("\n".join(["#include <stdio.h>", "#include <stdlib.h>", *sums]))
    (project / "headers.c").write_text("".join(f"#include <{name}.h>\n" for name in HEADERS))
    (project / ".env").write_text("API_KEY=for-the-benchmark\n")
    (project.parent / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
    output("tar", "-cf", "src.tar", "src", folder=project)


def make_crate(crate: Path) -> None:
    """A program that depends on five crates that warden uses, at the versions in its lock file."""
    (crate / "src").mkdir(parents=True)
    (crate / "src/main.rs").write_text('fn main() { println!("{}", hex::encode("built")) }')
    dependencies = "".join(f'{name} = "*"\n' for name in CRATES)
    (crate / "Cargo.toml").write_text(f'[workspace]\n[package]\nname = "sample"\nedition = "2024"\n[dependencies]\n{dependencies}')
    shutil.copy(REPOSITORY / "Cargo.lock", crate)
    settings = output("cargo", "vendor", folder=crate)
    (crate / ".cargo").mkdir()
    (crate / ".cargo/config.toml").write_text(settings)
    toolchain = Path(output("rustc", "--print", "sysroot").strip())
    os.environ.update(RUSTUP_HOME=str(toolchain), PATH=f"{toolchain}/bin:{os.environ['PATH']}")


def make_package(package: Path, cache: Path) -> None:
    """Warden's own linters, fetched once into the cache."""
    package.mkdir()
    for name in ("package.json", "package-lock.json"):
        shutil.copy(REPOSITORY / name, package)
    os.environ.update(npm_config_cache=str(cache), npm_config_registry=output("npm", "config", "get", "registry").strip())
    output("npm", "ci", "--silent", "--no-audit", "--no-fund", folder=package)


def fill_workspace(project: Path, made: int, count: int) -> None:
    """Adds empty files to the `made` that are there, up to `count`."""
    for number in range(made, count):
        folder = f"{project}/many/{number // 100_000}/{number // 100}"
        if number % 100 == 0:
            os.makedirs(folder)
        os.mknod(f"{folder}/{number}")
    os.sync()


def move_in(home: Path, workloads: list[str]) -> Path:
    """Makes what these workloads need, and then makes `home` the home folder. Returns the project."""
    project = home / "project"
    make_sources(project)
    if "cargo" in workloads:
        make_crate(project / "crate")
    if "npm" in workloads:
        make_package(project / "package", home / ".npm")
    (home / ".cargo").mkdir(exist_ok=True)
    os.environ.update(HOME=str(home), CARGO_HOME=str(home / ".cargo"))
    os.environ.pop("CARGO_TARGET_DIR", None)
    return project


def timed(guard: list[str], script: str, project: Path) -> tuple[float, bytes]:
    """The seconds that it takes, and what it prints."""
    subprocess.run(["rm", "-rf", *LEFTOVERS], cwd=project, check=True)
    is_isolated = "--isolated" in guard
    command = [*guard, *(INNER_TIMER if is_isolated and script != WORKLOADS["start"] else []), "sh", "-c", script]
    began = time.perf_counter()
    # In a session of its own, so that the terminal takes no part.
    done = subprocess.run(command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, check=False, start_new_session=True)
    elapsed = time.perf_counter() - began
    if done.returncode != 0:
        raise SystemExit(f"{command} failed: {done.stderr.decode(errors='replace')}")
    if is_isolated:
        run = done.stderr.split()[2].rstrip(b",")
        subprocess.run([b"warden", b"discard", b"--yes", run], check=True, capture_output=True)
        os.sync()
    inner = re.search(rb"^seconds (.*)$", done.stderr, re.MULTILINE)
    return float(inner[1]) if inner else elapsed, done.stdout
