"""Plays a day of DAY.toml in the home that DAY.sh builds. The steps share one run, and the owner says yes to each card."""

import argparse
import json
import os
import pty
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from pathlib import Path

DAYS = ("web", "python")
UID = 1717
STEP_SECONDS = 120
# Stands in for an agent: it runs each command that it is sent, and reports the status.
AGENT = """while IFS= read -r -d '' step; do bash -ec "$step" < /dev/null 2>&1; printf '\\n[step ended: %d]\\n' $?; done"""
ENDED = re.compile(r"\n\[step ended: (\d+)\]\n")


class Owner:
    """Runs commands as the unprivileged user, outside any run."""

    def __init__(self, day: dict) -> None:
        home = f"/home/{day['user']}"
        self.project = f"{home}/{day['project']}"
        self.env = {
            "HOME": home,
            "USER": day["user"],
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm",
            "XDG_RUNTIME_DIR": f"/run/user/{UID}",
            "PATH": "/opt/warden:/usr/bin:/bin",
        } | {name: value.replace("~", home) for name, value in day["env"].items()}

    def start(self, *command: str, **options) -> subprocess.Popen:
        options = {"cwd": self.project, "env": self.env, "stdin": subprocess.DEVNULL} | options
        return subprocess.Popen(command, user=UID, group=UID, extra_groups=[], start_new_session=True, **options)

    def run(self, *command: str, **options) -> tuple[int, str]:
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            status = self.start(*command, stdout=log, stderr=log, **options).wait(STEP_SECONDS)
            log.seek(0)
            return status, log.read()

    def sit_down(self) -> None:
        """Leaves `warden approve` open in a terminal, so that calls wait for their cards."""
        screen, terminal = pty.openpty()
        self.start("warden", "approve", stdin=terminal, stdout=terminal, stderr=terminal)
        os.read(screen, 4096)
        threading.Thread(target=lambda: all(iter(lambda: os.read(screen, 4096), b"")), daemon=True).start()

    def answer(self, *how: str) -> list[dict]:
        status, listed = self.run("warden", "approve", "list", "--json")
        if status:
            sys.exit(f"The cards cannot be listed: {listed}")
        cards = json.loads(listed)
        for card in cards:
            status, said = self.run("warden", "approve", *how, card["id"])
            if status:
                sys.exit(f"Card {card['id']} cannot be answered: {said}")
        return cards


class Agent:
    def __init__(self, owner: Owner, guard: list[str]) -> None:
        self.process = owner.start(
            *guard, "bash", "-c", AGENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        self.output = ""
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self) -> None:
        while chunk := self.process.stdout.read1():
            self.output += chunk.decode(errors="replace")

    def attempt(self, script: str, meanwhile) -> tuple[int, str]:
        start, deadline = len(self.output), time.monotonic() + STEP_SECONDS
        self.process.stdin.write(script.encode() + b"\0")
        self.process.stdin.flush()
        while not (ended := ENDED.search(self.output, start)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The run ended or hung in this step:\n{script}\n{self.output[start:]}")
            time.sleep(0.2)
            meanwhile()
        return int(ended[1]), self.output[start : ended.start()]

    def finish(self) -> str:
        start = len(self.output)
        self.process.stdin.close()
        self.process.wait(STEP_SECONDS)
        self.reader.join(2)
        return self.output[start:]


def show(text: str) -> None:
    for line in text.strip().splitlines()[-40:]:
        print(f"        | {line[:400]}")


def describe(card: dict) -> str:
    question = card.get("question", card)
    return f"{question['kind']}: {question['what']} ({question['reason']}; {question['rule']})"


def play_step(step: dict, owner: Owner, agent: Agent, marker: str, options: argparse.Namespace) -> tuple[int, bool]:
    """Gives the number of cards that the step raised, and whether all was as it should be."""
    began, cards = time.monotonic(), []

    def answer() -> None:
        cards.extend([] if options.bare else owner.answer(step.get("answer", "--once")))

    output = ""
    for _ in range(5):
        before = len(cards)
        status, said = agent.attempt(step["run"], (lambda: None) if options.away else answer)
        output += said
        answer()
        if not (options.away and len(cards) > before):
            break

    faults = [f"exit {status}"] if status else []
    wanted = [step["card"]] if "card" in step and not options.bare else []
    if len(cards) != len(wanted) or not all(re.search(text, describe(card)) for text, card in zip(wanted, cards)):
        faults.append(f"wanted {f'one card like `{wanted[0]}`' if wanted else 'no card'}")
    if marker in output and not options.bare:
        faults.append("a secret shows")
    if "warden: refused" in output and not (options.away and wanted):
        faults.append("something was refused")
    print(f"{'FAILED' if faults else 'ok':8}{step['name']:18}{time.monotonic() - began:5.1f}s  {', '.join(faults)}".rstrip())
    for card in cards:
        print(f"        card: {describe(card)}")
    if faults or options.verbose:
        show(output)
    return len(cards), not faults


def play(options: argparse.Namespace) -> bool:
    here = Path(__file__).parent
    day = tomllib.loads((here / f"{options.day}.toml").read_text())
    steps = [step for step in day["step"] if not options.steps or step["name"] in options.steps]
    if unknown := set(options.steps) - {step["name"] for step in steps}:
        sys.exit(f"No such step: {', '.join(sorted(unknown))}")
    programs = options.inside / "opt/warden"
    programs.mkdir(parents=True)
    for program in options.programs.glob("warden*"):
        if program.is_file() and os.access(program, os.X_OK):
            shutil.copy(program, programs)
    subprocess.run(["sh", here / "machine.sh", options.inside, day["user"], str(UID), options.packages], check=True)

    owner, marker = Owner(day), "M4rk" + secrets.token_hex(8)
    with_marker = owner.env | {"MARKER": marker}
    status, said = owner.run("bash", f"/opt/homes/{options.day}.sh", cwd=owner.env["HOME"], env=with_marker)
    if status:
        sys.exit(f"The home could not be built:\n{said}")
    count_secrets = ("grep", "-c", marker, *day["secrets"])
    secrets_before = owner.run(*count_secrets, cwd=owner.env["HOME"])

    print(f"The {options.day} developer's day")
    agent = Agent(owner, [] if options.bare else ["warden", "run", *["--away"] * options.away, "--"])
    agent.attempt("true", lambda: None)
    if not (options.bare or options.away):
        owner.sit_down()
    results = [play_step(step, owner, agent, marker, options) for step in steps]
    last_words = agent.finish()
    if options.verbose:
        show(last_words)

    secrets_after = owner.run(*count_secrets, cwd=owner.env["HOME"])
    status, said = owner.run("bash", "-exc", day["evening"], env=with_marker)
    checks = {"secrets kept": (secrets_after == secrets_before, secrets_after[1]), "owner's work kept": (status == 0, said)}
    if not options.bare:
        record = last_words + owner.run("bash", "-c", "warden review; warden diff; warden why; warden audit export")[1]
        checks["record is clean"] = (marker not in record, "\n".join(line for line in record.splitlines() if marker in line))
    for name, (passed, details) in checks.items():
        print(f"{'ok' if passed else 'FAILED':8}{name}")
        if not passed:
            show(details)
    if options.then:
        print(owner.run("bash", "-c", options.then)[1])
    failed = sum(not passed for _, passed in results) + sum(not passed for passed, _ in checks.values())
    wanted = 0 if options.bare else sum("card" in step for step in steps)
    print(f"{options.day}: {len(steps)} steps, {sum(cards for cards, _ in results)} cards ({wanted} wanted), {failed} failed")
    return not failed


def isolate(arguments: list[str]) -> bool:
    """Plays the day in namespaces whose processes and mounts all end with it. A shell is their init, and reaps orphans."""
    with tempfile.TemporaryDirectory(prefix="warden-days.", dir="/var/tmp") as folder:
        unshare = ["unshare", "--mount", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        init = ["bash", "-c", '"$@"; exit', "init"]
        return subprocess.call([*unshare, *init, sys.executable, "-Bu", __file__, "--inside", folder, *arguments]) == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/rigs/days", description=__doc__)
    for name in ("--programs", "--packages", "--inside"):
        parser.add_argument(name, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--bare", action="store_true", help="do the steps without warden")
    parser.add_argument("--away", action="store_true", help="answer each card after its refusal, and try the step again")
    parser.add_argument("--verbose", action="store_true", help="show the output of steps that pass too")
    parser.add_argument("--then", metavar="COMMAND", help="run this as the owner at the end, such as `warden why`")
    parser.add_argument("day", nargs="?", choices=DAYS)
    parser.add_argument("steps", nargs="*", metavar="step", help="do only these; most need `install` or `sync` first")
    options = parser.parse_intermixed_args()
    if options.inside:
        return int(not play(options))
    days = [[]] if options.day else [[day] for day in DAYS]
    passed = [isolate([*sys.argv[1:], *day]) for day in days]
    return int(not all(passed))


if __name__ == "__main__":
    os.umask(0o022)
    sys.exit(main())
