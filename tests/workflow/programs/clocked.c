// A loop of fixed length that can be made to read the clock, and other work.
#include <time.h>

static volatile long sink;

__attribute__((noipa)) void step(long x) { sink += x * x + (x >> 3); }

__attribute__((noipa)) void steps(void) {
    for (long i = 0; i < 100000; i++) {
#ifdef CLOCKED
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
#endif
        step(i);
    }
}

// Named like a part of glibc's locks.
__attribute__((noipa)) void lll_reduce(void) {
    for (long i = 0; i < REST; i++) sink ^= i;
}

int main(void) {
    steps();
    lll_reduce();
}
