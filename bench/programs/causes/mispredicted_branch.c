// Copies the odd ones of some random numbers.
#include "common.h"

enum { VALUES = 1 << 20 };
static uint32_t values[VALUES], kept[VALUES];

APART long keep_odd(void) {
    long count = 0;
    for (int i = 0; i < VALUES; i++) {
#ifdef MENDED
        kept[count] = values[i];
        count += values[i] % 2;
#else
        if (values[i] % 2) // planted
            kept[count++] = values[i];
#endif
    }
    return count;
}

int main(void) {
    uint64_t state = 1, sum = 0;
    for (int i = 0; i < VALUES; i++) values[i] = draw(&state);
    for (int round = 0; round < 100; round++) sum += keep_odd() + kept[round];
    printf("%lu\n", sum);
}
