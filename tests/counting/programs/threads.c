// threads THREADS TURNS AT_ONCE: short threads, each ticking TURNS / 100 times.
#include "tally.h"

static long turns;
static pthread_barrier_t all_alive;

static void *work(void *result) {
    pthread_barrier_wait(&all_alive);
    for (volatile long turn = 0; turn < turns; turn++)
        if (turn % 100 == 0) tick();
    return result;
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    turns = atol(arguments[2]);
    int at_once = atoi(arguments[3]);
    CHECK(pthread_barrier_init(&all_alive, NULL, at_once) == 0);
    pthread_attr_t small;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 64 << 10) == 0);
    for (long left = atol(arguments[1]); left > 0; left -= at_once) {
        pthread_t threads[at_once];
        for (int i = 0; i < at_once; i++) CHECK(pthread_create(&threads[i], &small, work, NULL) == 0);
        for (int i = 0; i < at_once; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    }
    return report();
}
