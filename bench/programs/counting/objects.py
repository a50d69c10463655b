"""Calls, objects, dictionaries and strings. An argument says how many times."""

import sys


class Point:
    def __init__(self, x: int, y: int) -> None:
        self.x, self.y = x, y

    def distance(self, other: "Point") -> int:
        return abs(self.x - other.x) + abs(self.y - other.y)


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


for _ in range(int(sys.argv[1]) if sys.argv[1:] else 1):
    seen: dict[str, int] = {}
    for i in range(1_200_000):
        key = f"k{i * 7919 % 5003}"
        seen[key] = seen.get(key, 0) + Point(i % 97, i % 89).distance(Point(3, 4))
    print(fibonacci(32), sum(sorted(seen.values())[:100]))
