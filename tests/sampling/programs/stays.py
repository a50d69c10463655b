"""Lines that read and sleep, directly and through a library, with their ns by its own clock."""

import os
import threading
import time


def main() -> None:
    zeros, start = os.open("/dev/zero", os.O_RDONLY), time.thread_time_ns()
    buffers = [bytearray(1 << 20)]
    while time.thread_time_ns() - start < 1e9:
        for _ in range(500):
            os.readv(zeros, buffers)  # reads
    print("reads", time.thread_time_ns() - start)
    start = time.monotonic_ns()
    time.sleep(0.6)  # sleeps
    print("sleeps", time.monotonic_ns() - start)
    event, start = threading.Event(), time.monotonic_ns()
    event.wait(0.6)  # waits
    print("waits", time.monotonic_ns() - start)


main()
