"""Work in a pool of processes, whose parent and its helper threads only wait."""

import multiprocessing
import time


def work(_: int) -> None:
    while time.process_time() < 1:
        sum(range(10_000))


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        pool.map(work, range(2))
