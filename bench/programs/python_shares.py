"""Times its own lines, each of a kind that could mislead a sampler, and prints their seconds."""

import asyncio
import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

spent: dict[int, float] = defaultdict(float)
last = [time.thread_time()]


def lap() -> None:
    """Gives the CPU time since the last call to the line above the calling one."""
    now = time.thread_time()
    spent[sys._getframe(1).f_lineno - 1] += now - last[0]
    last[0] = now


def spin(count: int) -> int:
    total = 0
    for number in range(count):
        total += number * number % 7
        if total < 0:
            total = 0
    return total


def tiny(number: int) -> int:
    return number + 1


def calls(count: int) -> None:
    for number in range(count):
        tiny(number)


def numbers(count: int) -> Iterator[int]:
    for number in range(count):
        yield tiny(number)


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


async def waits(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)


def main(rounds: int) -> None:
    loop = asyncio.new_event_loop()
    last[0] = time.thread_time()
    for _ in range(rounds):
        spin(10_000)
        lap()
        spin(30_000)
        lap()
        time.sleep(0.003)
        lap()
        sum(range(60_000))
        lap()
        calls(20_000)
        lap()
        sum(numbers(10_000))
        lap()
        sorted(range(10_000), key=tiny)
        lap()
        fibonacci(19)
        lap()
        loop.run_until_complete(waits(40))
        lap()
    loop.close()
    print(json.dumps(spent))


main(int(sys.argv[1]))
