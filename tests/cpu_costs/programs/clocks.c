// Loops that read the clock: one to time its work, and one to wait.
#include <stdint.h>
#include <time.h>

#define CALLED __attribute__((noinline))
#define CHAIN(n)                                                                                   \
    for (uint64_t i = 0, x = 3; i < (n); i++)                                                      \
    __asm__ volatile("imul %0, %0" : "+r"(x))

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

CALLED void lap(void) { CHAIN(100000); }

CALLED double times_its_laps(int laps) {
    double best = 1e9;
    for (int i = 0; i < laps; i++) {
        double start = now();
        lap();
        double took = now() - start;
        best = took < best ? took : best;
    }
    return best;
}

CALLED void spins_until_deadline(void) {
    for (double end = now() + 0.1; now() < end;)
        __builtin_ia32_pause();
}

int main(int argc, char **argv) {
    double best = times_its_laps(100 * argc);
    spins_until_deadline();
    return best < 0;
}
