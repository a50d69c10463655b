// Two threads add to one total.
#include "common.h"

static long total;

APART void *work(void *seed) {
    uint64_t state = (uintptr_t)seed, own = 0;
    for (int i = 0; i < 20000000; i++)
#ifdef MENDED
        own += draw(&state) % 8;
#else
        __atomic_fetch_add(&total, draw(&state) % 8, __ATOMIC_RELAXED); // planted
#endif
    __atomic_fetch_add(&total, own, __ATOMIC_RELAXED);
    return NULL;
}

int main(void) {
    on_two_threads(work);
    printf("%ld\n", total);
}
