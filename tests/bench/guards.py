"""The command that puts each guard around a workload, with settings as near to warden's default as it has."""

import json
import os
import subprocess
from pathlib import Path

from workloads import REPOSITORY


def own(home: Path) -> dict[str, list[str]]:
    for name, flags in [("trap", []), ("broker", ["-DBROKER"])]:
        subprocess.run(["cc", "-O2", "-pthread", *flags, "-o", home / name, REPOSITORY / "tests/bench/trap.c"], check=True)
    return {
        "default": ["warden", "run", "--"],
        "isolated": ["warden", "run", "--isolated", "--"],
        "kernel": ["warden", "run", "--files", "kernel", "--"],
        "trap": [str(home / "trap")],
        "broker": [str(home / "broker")],
    }


def each(flag: str, paths: list[str], times: int = 1) -> list[str]:
    return [word for path in paths if Path(path).exists() for word in [flag, *[path] * times]]


def peers(installed: Path, project: Path) -> dict[str, list[str]]:
    """Each may change the project, /tmp and the caches; may read the system; and has no network. All but nono hide `.env`."""
    home, secret = project.parent, str(project / ".env")
    changed = [str(project), "/tmp", str(home / ".npm"), str(home / ".cargo")]
    tools = [folder for folder in [os.environ.get("RUSTUP_HOME")] if folder]
    identity = [str(home / ".gitconfig")]
    system = ["/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/sys", "/dev"]
    os.environ["NONO_NO_UPDATE_CHECK"] = "1"
    settings = home / "srt.json"
    files = {"denyRead": [str(home), secret], "allowRead": changed + identity, "allowWrite": changed, "denyWrite": []}
    settings.write_text(json.dumps({"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": files}))
    return {
        "bubblewrap": [
            *["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", str(home)],
            *each("--bind", changed, 2),
            *each("--ro-bind", identity, 2),
            *["--ro-bind", "/dev/null", secret, "--"],
        ],
        "sandlock": [
            *[str(installed / "bin/sandlock"), "run", "--fs-deny", secret],
            *each("-r", system + tools + identity),
            *each("-w", [*changed, "/dev/null"]),
            "--",
        ],
        "nono": [
            *[str(installed / "bin/nono"), "run", "--silent", "--block-net"],
            *each("--allow", changed),
            *each("--read", ["/usr", *tools]),
            *each("--read-file", [*identity, "/etc/gitconfig"]),
            "--",
        ],
        "srt": [str(installed / "bin/srt"), "--settings", str(settings), "--"],
    }
