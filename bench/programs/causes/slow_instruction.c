// Finds buckets by a division, though their number is a power of two.
#include "common.h"

enum { KEYS = 2048 };
static uint64_t keys[KEYS];

APART uint64_t add_buckets(uint64_t buckets) {
    uint64_t sum = 0;
    for (int i = 0; i < KEYS; i++)
#ifdef MENDED
        sum += keys[i] & (buckets - 1);
#else
        sum += keys[i] % buckets; // planted
#endif
    return sum;
}

int main(void) {
    uint64_t state = 1, sum = 0;
    for (int i = 0; i < KEYS; i++) keys[i] = draw(&state) * 0x9e3779b97f4a7c15u;
    for (int round = 0; round < 50000; round++) sum += add_buckets(16 << round % 4);
    printf("%lu\n", sum);
}
