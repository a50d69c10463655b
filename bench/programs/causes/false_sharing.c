// One thread counts its work beside a setting that the other reads.
#include "common.h"

#ifdef MENDED
#define PLACED _Alignas(128)
#else
#define PLACED
#endif
static _Alignas(128) struct { PLACED long done; PLACED volatile long limit; } progress = {0, 1000};
static long small;

APART void *work(void *is_reader) {
    uint64_t state = 1, count = 0;
    if (is_reader) {
        while (count < 20) count += draw(&state) % 1000000000 < progress.limit / 10; // planted
        small = count;
    } else
        for (int i = 0; i < 30000000; i++) __atomic_fetch_add(&progress.done, 1, 0); // planted
    return NULL;
}

int main(void) {
    on_two_threads(work);
    printf("%ld %ld\n", progress.done, small);
}
