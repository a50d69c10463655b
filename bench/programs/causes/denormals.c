// A bank of filters fades out, and never reaches zero. Not every processor is slow at that.
#include <xmmintrin.h>

#include "common.h"

enum { FILTERS = 512 };
static float levels[FILTERS];

APART void fade(int filters) {
    for (int i = 0; i < filters; i++) levels[i] *= 0.9f; // planted
}

int main(void) {
#ifdef MENDED
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    for (int i = 0; i < FILTERS; i++) levels[i] = i;
    for (int round = 0; round < 30000; round++) fade(FILTERS);
    printf("%.6f\n", levels[FILTERS - 1]);
}
