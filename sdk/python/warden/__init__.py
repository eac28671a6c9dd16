"""Ask warden before an agent acts. Every check is journalled, and any failure is a denial."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import os
from dataclasses import dataclass
from typing import Union

__all__ = ["Verdict", "Warden", "check_file_read", "check_file_write", "check_network", "check_shell"]

Text = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]

_STATUSES = {(True, False): 0, (False, True): 10, (False, False): 16}


@dataclass(frozen=True)
class Verdict:
    """It is true only if the action is allowed."""

    allowed: bool
    reason: str
    requires_approval: bool = False
    """Whether the owner's yes would allow it."""
    rule: str = "errors deny"
    advice: str | None = None

    def __bool__(self) -> bool:
        return self.allowed


def _read(status: int | None, output: bytes) -> Verdict:
    said = json.loads(output)
    allowed, asks = said["allowed"] is True, said["requiresApproval"] is True
    if _STATUSES.get((allowed, asks)) != status:
        raise ValueError(f"its status {status} does not fit its answer")
    return Verdict(allowed, str(said["reason"]), asks, str(said["rule"]), said.get("advice"))


@dataclass(frozen=True)
class Warden:
    """A client, which starts nothing until its first check.

    With `wait=True`, a check that the policy asks about raises a card and waits for the owner.
    """

    cwd: str | os.PathLike[str] | None = None
    """The folder that relative paths start from, and whose workspace applies."""
    timeout: float = 15
    """Seconds for a verdict."""
    approval_timeout: float = 600
    """Seconds more for the owner's answer."""
    program: str = "warden"

    async def check_shell(self, command: str | bytes, *, wait: bool = False) -> Verdict:
        return await self._check(["shell", "-"], wait, command)

    async def check_file_read(self, path: Text, *, wait: bool = False) -> Verdict:
        return await self._check(["file", "--", path, "read"], wait)

    async def check_file_write(self, path: Text, *, wait: bool = False) -> Verdict:
        return await self._check(["file", "--", path, "write"], wait)

    async def check_network(self, url: str, *, wait: bool = False) -> Verdict:
        return await self._check(["network", "--", url], wait)

    async def _check(self, words: list[Text], wait: bool, given: str | bytes = b"") -> Verdict:
        try:
            limit = self.timeout + (self.approval_timeout if wait else 0)
            mode = f"--wait={math.ceil(self.approval_timeout)}" if wait else "--record"
            return await asyncio.wait_for(self._run(["check", "--json", mode, *words], os.fsencode(given)), limit)
        except asyncio.TimeoutError:  # noqa: UP041 (before Python 3.11 it is a class of its own)
            return Verdict(False, "warden did not answer in time")
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
            return Verdict(False, f"warden could not be asked: {error}")

    async def _run(self, words: list[Text], given: bytes) -> Verdict:
        pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            self.program, *words, cwd=self.cwd, stdin=pipe, stdout=pipe, stderr=nowhere
        )
        try:
            output, _ = await process.communicate(given)
            return _read(process.returncode, output)
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()


_default = Warden()
check_shell = _default.check_shell
check_file_read = _default.check_file_read
check_file_write = _default.check_file_write
check_network = _default.check_network
