// Each program here has the fault that its name says, on the line marked "planted", unless it is
// built with -DMENDED. Both builds print the same.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noipa))

static inline uint32_t draw(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 32;
}

static inline void on_two_threads(void *(*work)(void *)) {
    pthread_t other;
    if (pthread_create(&other, NULL, work, (void *)1)) abort();
    work(NULL);
    pthread_join(other, NULL);
}
