"""Own lines' whole costs against a program's own clock, and servers' system calls against perf's.

- `lines`: a line that formats, one that reads and one that sleeps, and what watching them costs.
- `redis`, `nginx`: run these as root, for perf. The server and cyclemap run as `nobody`. They need
  Debian's redis-server, nginx-light and wrk.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

from harness import CYCLEMAP, REPOSITORY, Command, result, rows, run, scratch, side_by_side
from one_run_attach import LOOPBACK, eventually, started

PROGRAM = REPOSITORY / "tests/sampling/programs/stays.c"
TARGETS = ("formats", "reads", "sleeps")
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
TOP_CALLS = 4
NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/errors;
events {{}}
http {{
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    access_log {folder}/access; sendfile on;
    server {{ listen {address}; root {folder}; }}
}}
"""


def lines(folder: Path, rounds: int) -> None:
    program, profile = folder / "stays", folder / "lines.cyclemap"
    run(["gcc", "-O2", "-g", "-pthread", PROGRAM, "-o", program])
    command: Command = [program, "3", "1"]
    profiled: Command = [CYCLEMAP, "run", "--once", "-o", profile, "--", *command]
    source = PROGRAM.read_text().splitlines()
    errors: dict[str, list[str]] = {}
    worst: dict[str, float] = {}
    for _ in range(rounds):
        clocks = re.findall(r"^(\w+) (\d+)$", run(profiled).stdout.decode(), re.M)
        found = rows(profile, "own-line")
        for word, ns in clocks:
            row = next(it for it in found if it["line"] and source[it["line"] - 1].endswith(word))
            # The lines that keep the CPU busy are timed by their thread's CPU time.
            parts = ["time_ns", "system_ns"] + ["waiting_ns"] * (word in ("sleeps", "locks"))
            error = 100 * (sum(row[it]["value"] for it in parts) / int(ns) - 1)
            errors.setdefault(word, []).append(f"{error:+.1f}%")
            worst[word] = max(worst.get(word, 0), abs(error))
    for word, each in errors.items():
        target = word in TARGETS
        met = worst[word] <= 10 if target else None
        result(f"The line that {word}, against its clock", ", ".join(each), "10%" * target, met)

    def reading_ns(command: Command) -> float:
        found = re.search(r"^reads (\d+)$", run(command).stdout.decode(), re.M)
        return float(found[1]) if found else float("nan")

    ratio = side_by_side(lambda: reading_ns(command), lambda: reading_ns(profiled), rounds)
    result("The line that reads, profiled over native", f"{ratio:.2f}")


def by_perf(data: Path) -> dict[str, float]:
    """Each system call's share of all samples."""
    stacks = run(["perf", "script", "-i", data, "-F", "ip,sym"]).stdout.decode().split("\n\n")
    stacks = [it for it in stacks if it.strip()]
    calls = (re.search(r"(?:__x64_sys|__do_sys|ksys)_(\w+)", it) for it in stacks)
    counts = Counter(it[1].removesuffix("64") for it in calls if it)
    return {call: count / len(stacks) for call, count in counts.items()}


def by_cyclemap(profile: Path) -> dict[str, float]:
    report = run([CYCLEMAP, "report", profile, "--format", "json", "--top", "0"])
    cpu: dict[str, Any] = json.loads(report.stdout)["cpu"]
    whole_ns = cpu["user_ns"] + cpu["system_ns"]
    return {
        str(it["call"]).removesuffix("64"): it["time_ns"]["value"] / whole_ns
        for it in cpu["system_calls"]
    }


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


def server(name: str, folder: Path, seconds: float) -> None:
    """perf samples the same load just before cyclemap and just after."""
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    folder.chmod(0o777)
    cyclemap, profile = shutil.copy(CYCLEMAP, folder), folder / f"{name}.cyclemap"
    serve: Command
    if name == "redis":
        serve = ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", ""]
        load = ["redis-benchmark", "-h", LOOPBACK, "-p", str(port), "-t", "get", "-n", "2000000000"]
    else:
        (folder / "index.html").write_text("x" * 4096)
        (folder / "conf").write_text(NGINX.format(folder=folder, address=f"{LOOPBACK}:{port}"))
        serve = ["nginx", "-e", folder / "errors", "-c", folder / "conf"]
        load = ["wrk", "-t1", "-c32", "-d1h", f"http://{LOOPBACK}:{port}/index.html"]
    with started([*AS_NOBODY, *serve], cwd=folder, stdout=subprocess.DEVNULL) as process:
        if not eventually(lambda: is_listening(port)):
            raise RuntimeError(f"{name} did not start")
        pid = str(process.pid)

        def perf() -> dict[str, float]:
            flags = ["-e", "cpu-clock", "-F", "1999", "-g", "-p", pid, "-o", str(folder / "data")]
            run(["perf", "record", "-N", *flags, "--", "sleep", str(seconds / 2)])
            return by_perf(folder / "data")

        with started(load, stdout=subprocess.DEVNULL):
            time.sleep(1)
            before = perf()
            attach = [cyclemap, "attach", pid, "--duration", f"{seconds:.0f}s", "-o", str(profile)]
            run([*AS_NOBODY, *attach], cwd=folder, env={"HOME": str(folder)})
            after = perf()
    truth = Counter({it: (before.get(it, 0) + after.get(it, 0)) / 2 for it in before | after})
    ours = by_cyclemap(profile)
    for call, share in truth.most_common(TOP_CALLS):
        own = ours.get(call, 0)
        figures = f"{f'{own:.1%}' if call in ours else 'not found'}, and {share:.1%} by perf"
        result(f"{name}: {call}", figures, "5 points", abs(own - share) <= 0.05)


def main() -> None:
    parts = ["lines", "redis", "nginx"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=8, help="for which a server is profiled")
    options = parser.parse_args()
    for part in options.only or parts:
        with scratch() as folder:
            if part == "lines":
                lines(folder, options.rounds)
            elif os.geteuid() == 0:
                server(part, folder, options.seconds)
            else:
                result(part, "skipped: perf needs root")


if __name__ == "__main__":
    main()
