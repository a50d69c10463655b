// Two threads wait for a slow device, each while it holds the lock of a total.
#include <unistd.h>

#include "common.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;

APART void *work(void *seed) {
    uint64_t state = (uintptr_t)seed;
    for (int i = 0; i < 100; i++) {
        usleep(200);
#ifdef MENDED
        usleep(2000);
#endif
        pthread_mutex_lock(&lock); // planted
#ifndef MENDED
        usleep(2000);
#endif
        total += draw(&state) % 8;
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(void) {
    on_two_threads(work);
    printf("%ld\n", total);
}
