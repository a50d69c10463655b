// Waits in several ways, each as many times as the first argument says, does as much real work as
// the second says, and exits with the third. One thread plays both parts, so every run is the same.
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#define APART __attribute__((noinline))

static volatile long left, word;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

APART static int is_ready(void) { return --left < 0; }

APART static unsigned long work(long steps) {
    unsigned long x = word;
    for (long i = 0; i < steps; i++) x = x * 31 + (x >> 9); // line 17
    return x;
}

APART static void paused(void) {
    while (!is_ready()) __builtin_ia32_pause();
}

APART static void backoff(void) {
    while (--left >= 0)
        for (volatile int i = 0; i < 4; i++) __builtin_ia32_pause();
}

APART static void yielding(void) {
    while (!is_ready()) sched_yield();
}

APART static void trying(void) {
    pthread_mutex_lock(&mutex);
    while (pthread_mutex_trylock(&mutex) && !is_ready()) {}
}

APART static void swapping(void) {
    long expected;
    do expected = word + (--left >= 0);
    while (!__sync_bool_compare_and_swap(&word, expected, 1));
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

APART static void polling(void) {
    for (long end = now() + 3600000000000; now() < end && !is_ready();) {}
}

// Only another thread could end this, so here it must not begin to wait.
APART static void watching(void) {
    while (word % 7 == 5) {}
}

// Real work between its waits, which must stay in the gate.
APART static void resting(long steps) {
    for (volatile int i = 0; i < 10; i++) word += work(steps / 10), sched_yield();
}

int main(int argc, char **argv) {
    void (*ways[])(void) = {paused, backoff, yielding, trying, swapping, polling};
    for (int i = 0; i < 6; i++) left = atol(argv[1]), ways[i]();
    watching();
    resting(atol(argv[2]));
    return argc > 3 ? atoi(argv[3]) : 0;
}
