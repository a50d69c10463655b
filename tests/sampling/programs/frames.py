"""Stops deep in calls of every kind, and prints what a reader of its memory should find."""

import ctypes
import json
import sys
from collections.abc import Iterator
from types import FrameType


def address(symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, symbol))


def stop(_: int) -> int:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        frames.append([getattr(code, "co_qualname", code.co_name), frame.f_lineno])
        frame = frame.f_back
    symbols = [address("_PyRuntime"), address("PyCode_Type")]
    print(json.dumps([sys.version_info.minor, symbols, frames]), flush=True)
    return len(sys.stdin.read())


class Größe:
    def __init__(self, is_last: bool) -> None:
        self.size = self.長さ if is_last else 0

    @property
    def 長さ(self) -> int:
        return max([1], key=stop)


def sizes() -> Iterator[int]:
    # Often enough for the interpreter to specialise these calls.
    for number in range(2000):
        yield Größe(number == 1999).size


async def total() -> None:
    for _ in sizes():
        pass


async def outer() -> None:
    await total()


next(outer().__await__(), None)
