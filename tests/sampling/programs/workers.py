"""Works in a thread, a forked child, another interpreter and a generator, and sleeps between."""

import os
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator

DATA = os.urandom(1 << 15)


def compress() -> None:
    zlib.compress(DATA)  # compresses
    time.sleep(0.0005)


def squares() -> Iterator[int]:
    for number in range(5000):
        yield number * number


def add() -> None:
    for _ in squares():
        pass
    time.sleep(0.0005)


def repeat(*works: Callable[[], None]) -> None:
    """Until a file says that the samples have been seen."""
    while not os.path.exists("enough") and time.monotonic() < deadline:
        for work in works:
            work()


def in_thread() -> None:
    repeat(compress, add)


def in_fork() -> None:
    repeat(compress, add)


def in_exec() -> None:
    repeat(compress, add)


deadline = time.monotonic() + 150
if sys.argv[1:] == ["child"]:
    in_exec()
elif os.fork() == 0:
    in_fork()
else:
    thread = threading.Thread(target=in_thread)
    thread.start()
    subprocess.run([sys.executable, __file__, "child"], check=True)
    thread.join()
    os.wait()
