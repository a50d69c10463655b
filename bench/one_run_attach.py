"""The parts of one_run.py that use `attach --count`: `redis` and `kills`."""

from __future__ import annotations

import ctypes
import math
import os
import random
import re
import select
import signal
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness import CYCLEMAP, REPOSITORY, Command, result, rows, run, scratch
from kills import PR_SET_CHILD_SUBREAPER, children, everything_ends

SELF_CHECKING = REPOSITORY / "tests/bursts/programs/self_checking.c"
LOOPBACK = "127.0.0.1"
HANDLER = "getCommand"
PATIENCE_S = 10
# How long a program runs on after the kill, for any damage to show.
AFTERMATH_S = 0.2


@contextmanager
def started(command: Command, **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process that is killed at the end, if it still runs."""
    with subprocess.Popen(command, **{"stdin": subprocess.DEVNULL, **streams}) as process:
        try:
            yield process
        finally:
            process.kill()


def attaching(pid: int, seconds: float, profile: Path) -> Command:
    profile.unlink(missing_ok=True)
    return [CYCLEMAP, "attach", "--count", str(pid), "--duration", f"{seconds:g}s", "-o", profile]


def eventually(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds


def get_statistics(connection: socket.socket) -> dict[str, float]:
    """The `calls`, `failed_calls` and `rejected_calls` of GET so far, and the `time`."""
    connection.sendall(b"INFO commandstats\r\n")
    with connection.makefile("rb") as reply:
        text = reply.read(int(reply.readline()[1:]) + 2).decode()
    fields = re.findall(r"(\w+)=([\d.]+)", re.findall("cmdstat_get:(.*)", text)[0])
    return {name: float(value) for name, value in fields} | {"time": time.monotonic()}


def serve(connection: socket.socket, seconds: float) -> tuple[float, float]:
    """Waits, and gives the GETs served meanwhile, in all and per second."""
    first = get_statistics(connection)
    time.sleep(seconds)
    last = get_statistics(connection)
    served = last["calls"] - first["calls"]
    return served, served / (last["time"] - first["time"])


@contextmanager
def redis_under_load(folder: Path) -> Iterator[tuple[int, socket.socket]]:
    """The server's pid, and a connection to it."""
    with socket.create_server((LOOPBACK, 0)) as free:
        port = str(free.getsockname()[1])
    log = folder / "redis.log"
    log.write_text("")
    server: Command = ["redis-server", "--bind", LOOPBACK, "--port", port, "--logfile", log]
    with started([*server, "--save", "", "--appendonly", "no"], cwd=folder) as process:
        if not eventually(lambda: "Ready to accept connections" in log.read_text()):
            raise RuntimeError(f"redis-server did not start:\n{log.read_text()}")
        client = ["redis-benchmark", "-h", LOOPBACK, "-p", port, "-q"]
        run([*client, "-t", "set,get", "-n", "1000"])
        with (
            started([*client, "-t", "get", "-n", "2000000000"], stdout=subprocess.DEVNULL) as load,
            socket.create_connection((LOOPBACK, int(port)), PATIENCE_S) as connection,
        ):
            time.sleep(1)
            yield process.pid, connection
            totals = get_statistics(connection)
            # redis-benchmark ends at the first error, or when it loses a connection.
            failed = totals["failed_calls"] + totals["rejected_calls"] + (load.poll() is not None)
            result(
                "redis: failed requests", f"{failed:.0f} of {totals['calls']:.0f}", "0", not failed
            )


def redis(folder: Path, count: int, seconds: float) -> None:
    errors, losses = [], []
    with redis_under_load(folder) as (pid, connection):
        _, before = serve(connection, seconds / 2)
        for number in range(count):
            profile = folder / f"redis.{number}.cyclemap"
            attach = attaching(pid, seconds, profile)
            with started(attach, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as cyclemap:
                assert cyclemap.stderr
                said = b""
                while b"timing process" not in said and (line := cyclemap.stderr.readline()):
                    said += line
                served, during = serve(connection, seconds)
                said += cyclemap.stderr.read()
                if cyclemap.wait() != 0:
                    raise RuntimeError(f"attach failed:\n{said.decode()}")
            _, after = serve(connection, seconds / 2)
            found = rows(profile, "function", "--filter", f"^{HANDLER}$")
            calls = found[0]["executions"] if found else None
            errors.append(abs(calls / served - 1) if calls else math.inf)
            losses.append(1 - during / statistics.fmean([before, after]))
            rates = f"{before:.0f}, {during:.0f} and {after:.0f} a second before, during and after"
            result(f"redis, profile {number}", f"{calls} calls for {served:.0f} requests; {rates}")
            before = after
    figure = f"median error {statistics.median(errors):.1%}, worst {max(errors):.1%}"
    result(f"redis: calls of `{HANDLER}`", figure, "within 5%", max(errors) <= 0.05)
    loss = statistics.median(losses)
    result("redis: throughput lost while attached", f"{loss:.1%}", "10%", loss <= 0.1)


def thread_fields(pid: int, field: str) -> set[str]:
    """The values that a field of /proc's `status` has in a process's threads."""
    values = set()
    for status in Path(f"/proc/{pid}/task").glob("*/status"):
        with suppress(OSError):
            values.update(re.findall(rf"^{field}:\s*(\S+)", status.read_text(), re.MULTILINE))
    return values


def progress(program: subprocess.Popen[bytes]) -> list[int]:
    """The rounds of each thread, or nothing if the program does not answer."""
    assert program.stdin and program.stdout
    with suppress(BrokenPipeError):
        program.stdin.write(b"?")
        if select.select([program.stdout], [], [], PATIENCE_S)[0]:
            return [int(rounds) for rounds in program.stdout.readline().split()]
    return []


def harm(program: subprocess.Popen[bytes]) -> str | None:
    """Watches the program for a while, and ends it."""
    is_released = eventually(lambda: thread_fields(program.pid, "TracerPid") <= {"0"})
    time.sleep(AFTERMATH_S)
    if "T" in thread_fields(program.pid, "State"):
        return "stopped"
    first = progress(program)

    def advances() -> bool:
        return all(new > old for old, new in zip(first, progress(program), strict=False))

    is_advancing = eventually(advances)
    try:
        _, said = program.communicate(timeout=PATIENCE_S)
    except subprocess.TimeoutExpired:
        return "hung"
    if program.returncode != 0:
        return f"status {program.returncode} {said.decode().strip()}".strip()
    return "still traced" if not is_released else None if is_advancing else "a thread is stuck"


def kill_once(command: Command, delay_s: float, with_helper: bool) -> tuple[bool, str | None]:
    """Whether the program was traced at the kill, and the harm that it came to."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with scratch() as folder, started(command, bufsize=0, **pipes) as program:
        if not progress(program):
            raise RuntimeError(f"{command} failed by itself")
        attach = attaching(program.pid, 60, folder / "killed.cyclemap")
        environment = {**os.environ, "TMPDIR": str(folder)}
        with started(attach, stderr=subprocess.DEVNULL, env=environment) as cyclemap:
            time.sleep(delay_s)
            was_traced = bool(thread_fields(program.pid, "TracerPid") - {"0"})
            # The helper goes first, so that it has no time to tidy up.
            for helper in children(cyclemap.pid) if with_helper else []:
                os.kill(helper, signal.SIGKILL)
        fault = harm(program)
    if cyclemap.returncode != -signal.SIGKILL:
        fault = fault or f"cyclemap had exited with {cyclemap.returncode}"
    return was_traced, fault if everything_ends() else fault or "a process was left"


def kills(folder: Path, count: int) -> None:
    program, generator = folder / "self_checking", random.Random(1)
    run(["gcc", "-O2", "-g", "-pthread", SELF_CHECKING, "-o", program])
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    for name, with_helper in [("cyclemap", False), ("cyclemap and its helper", True)]:
        # Without the helper, nobody is left to hide the addresses of copied code.
        command: Command = [program, "--any-address"] if with_helper else [program]
        traced = harmed = 0
        for _ in range(count):
            delay_s = generator.uniform(0, 0.3)
            was_traced, fault = kill_once(command, delay_s, with_helper)
            traced, harmed = traced + was_traced, harmed + bool(fault)
            if fault:
                result(f"Killing {name} after {delay_s * 1e3:.0f} ms", fault)
        figure = f"{harmed} of {count} harmed; {traced} were being traced"
        result(
            f"Killing {name}", figure, "no crash, stop or wrong result", not harmed and traced > 0
        )
