"""Seeded programs whose every line has a known cost, for `accuracy.py`.

Each loop is one dependent chain, an instruction a line, with independent instructions between. A
link costs its latency, which the program measures on a chain of that instruction alone, without a
profiler. An independent instruction costs nothing, since the loop is no faster without it.

In a `called` loop the chain is in a function of its own, so no loop's total can place its cost.
"""

from __future__ import annotations

import random
from dataclasses import dataclass

# `x` stays 0 and `y` stays 1, so that loads stay in their table and no value is special.
INTEGER = {
    "add": "add %[zero], %[x]",
    "xor": "xor %[zero], %[x]",
    "rol": "rol $7, %[x]",
    "neg": "neg %[x]",
    "imul": "imul %[x], %[x]",
    "imul3": "imul $77, %[x], %[x]",
    "crc32": "crc32q %[zero], %[x]",
    "popcnt": "popcnt %[x], %[x]",
}
FLOAT = {
    "addsd": "addsd %[nought], %[y]",
    "mulsd": "mulsd %[y], %[y]",
    "maxsd": "maxsd %[nought], %[y]",
    "divsd": "divsd %[y], %[y]",
    "sqrtsd": "sqrtsd %[y], %[y]",
}
LOAD = {"load": "mov (%[table], %[x], 8), %[x]"}
LINKS = INTEGER | FLOAT | LOAD
INDEPENDENT = {
    "other_add": "add %[zero], %[a]",
    "other_xor": "xor %[table], %[b]",
    "other_lea": "lea 8(%[table]), %[a]",
    "other_imul": "imul $5, %[table], %[b]",
    "other_load": "mov 64(%[table]), %[a]",
    "nop": "nop",
}
FAMILIES = {
    "integer": [*INTEGER],
    "float": [*FLOAT, "addsd", "mulsd", "addsd", "mulsd"],
    "load": [*INTEGER, "load", "load", "load"],
    "called": [*INTEGER, "load", "load"],
}
# Only to give the loops about equal times.
ROUGH_CYCLES = {"imul": 3, "imul3": 3, "crc32": 3, "load": 5, "divsd": 11, "sqrtsd": 15}
ROUGH_CYCLES |= {"addsd": 3, "mulsd": 4, "maxsd": 2}

HEAD = r"""#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static long table[64];
#define DO(text) asm volatile(text : [x] "+r"(x), [y] "+x"(y), [a] "+r"(a), [b] "+r"(b), \
    [nought] "+x"(nought) : [zero] "r"(zero), [table] "r"(table) : "cc")
#define KEPT __attribute__((noipa, aligned(64))) static
#define CALLEE(name) KEPT long name(long x, long zero, long *table, double y, double nought) { \
    register long a asm("r10"), b asm("r11"); asm("" : "=r"(a), "=r"(b));
#define LOOP(name) KEPT void name(long n, long zero) { \
    long x = 0, a = 0, b = 0; double y = 1, nought = 0; asm("" : "+r"(x), "+x"(y)); do {
#define END } while (--n); }
static double ns(void (*loop)(long, long)) {
    struct timespec from, to;
    clock_gettime(CLOCK_MONOTONIC, &from), loop(1000, 0), clock_gettime(CLOCK_MONOTONIC, &to);
    return (to.tv_sec - from.tv_sec) * 1e9 + (to.tv_nsec - from.tv_nsec);
}
// A constant that an interrupt restored takes a cycle longer to read on some cores.
#define FRESH DO("movsd (%[table]), %[nought]");
"""
TIMER = r"""static void print_cycles(const char *name, void (*loop)(long, long), int links) {
    double own = 1e18, unit = 1e18;
    for (int round = 0; round < 100; round++) {
        double this = ns(loop), that = ns(only_imul);
        own = this < own ? this : own, unit = that < unit ? that : unit;
    }
    printf("%s %.3f\n", name, own / links / (unit / 16 / 3));
}
"""


@dataclass(frozen=True)
class Line:
    loop: str
    family: str
    instruction: str


def generate(seed: int, loops: int, cycles: float) -> tuple[str, dict[int, Line]]:
    """The source, and what is on each line. Each loop runs for about so many cycles.

    With an argument, the program prints the cycles of each link and of each loop's iteration.
    """
    chance, source, lines = random.Random(seed), HEAD.splitlines(), {}
    for name, text in LINKS.items():
        source.append(f'LOOP(only_{name}) FRESH DO(".rept 16; {text}; .endr"); END')
    timings = [f'print_cycles("{name}", only_{name}, 16);' for name in LINKS]
    calls = []
    for number in range(loops):
        family, loop = [*FAMILIES][number % len(FAMILIES)], f"chain{number}"
        links = chance.choices(FAMILIES[family], k=chance.randint(5, 12))
        source.append(f"CALLEE({loop}_body)" if family == "called" else f"LOOP({loop})")
        source.append("FRESH" if family == "float" else "")
        for link in links:
            between = chance.choices([*INDEPENDENT], k=chance.choice([0, 0, 0, 1, 1, 2]))
            for name in [link, *between]:
                source.append(f'DO("{(LINKS | INDEPENDENT)[name]}");')
                lines[len(source)] = Line(loop, family, name)
        if family == "called":
            source += ["return x; }", f"LOOP({loop}) x = {loop}_body(x, zero, table, y, nought);"]
        source.append("END")
        calls.append(f"{loop}({cycles // sum(ROUGH_CYCLES.get(it, 1) for it in links):.0f}, 0);")
        timings.append(f'print_cycles("{loop}", {loop}, 1);')
    source += [TIMER, "int main(int count, char **words) {", "if (count > 1) {", *timings]
    source += ["return 0;", "}", *calls, "}"]
    return "\n".join(source) + "\n", lines
