"""Threads that share the GIL, beside a library's thread that has no work, and then a tool."""

import queue
import subprocess
import threading
import time


def work() -> None:
    while time.thread_time() < 0.4:
        sum(range(10_000))


jobs: queue.SimpleQueue[None] = queue.SimpleQueue()
threading.Thread(target=jobs.get, daemon=True).start()
threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
start = time.monotonic_ns()
subprocess.run(["sleep", "1.5"], check=True)  # calls
print("calls", time.monotonic_ns() - start)
